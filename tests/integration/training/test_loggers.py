"""The loggers, against local stores and servers on the loopback interface."""

import csv
import json
import os
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.helpers import QUICK_TRAIN_OPTIONS

import yolore
from yolore import YoloreError
from yolore.api.options.training import TrainOptions
from yolore.api.runs.job import Job
from yolore.training import loggers
from yolore.training.checkpoint import EpochRecord


@pytest.fixture(autouse=True)
def isolate_logger_settings(monkeypatch, tmp_path):
    """Hide the user's logins and server addresses. MLflow sends no usage reports under pytest."""
    for name in list(os.environ):
        if name.startswith(("MLFLOW_", "WANDB_", "DATABRICKS_", "XDG_", "NETRC")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))


def make_epoch(number):
    return EpochRecord(number, {"box": 1 / number}, lr=0.1, images=8, seconds=1.0, waiting=0.0)


def log_epochs(name, epoch_numbers, **options):
    """Log as a training command does, without training."""
    with Job(TrainOptions(data="data", log=name, out="run", device="cpu", **options)) as job:
        (logger,) = job._loggers
        for number in epoch_numbers:
            logger(make_epoch(number))


@contextmanager
def serve_json(create_response):
    """Yield a local server's URL. `create_response(path, body)` returns each response's status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def send_json(self):
            status, content = create_response(
                self.path, self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST = send_json

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_tensorboard_receives_the_losses_of_each_epoch(tiny_dataset):
    from tensorboardX.proto.event_pb2 import Event

    run = yolore.train(data=tiny_dataset, epochs=2, fraction=0.5, log="tensorboard", **QUICK_TRAIN_OPTIONS)
    rows = csv.DictReader((run.folder / "results.csv").read_text().splitlines())
    (file,) = (run.folder / "tensorboard").iterdir()
    content, values = file.read_bytes(), []
    while content:  # A record is a length, its checksum, the event and its checksum.
        (length,) = struct.unpack_from("<Q", content)
        event = Event.FromString(content[12 : 12 + length])
        values += [
            (event.step, value.simple_value) for value in event.summary.value if value.tag == "train/box"
        ]
        content = content[16 + length :]
    assert values == [(int(row["epoch"]), pytest.approx(float(row["box"]))) for row in rows]


def test_mlflow_uses_its_default_store_and_resumes_the_same_run():
    import mlflow

    assert mlflow.telemetry.get_telemetry_client() is None
    log_epochs("mlflow", [1])
    log_epochs("mlflow", [2], resume=True)
    client = mlflow.MlflowClient()
    (run,) = client.search_runs(["0"])
    history = client.get_metric_history(run.info.run_id, "train/box")
    assert [(entry.step, entry.value) for entry in history] == [(1, 1.0), (2, 0.5)]
    assert (run.info.status, run.data.params["data"]) == ("FINISHED", "['data']")
    assert Path("mlflow.db").exists()


def test_mlflow_503_responses_cause_a_warning(monkeypatch, capfd):
    steps = []
    is_down = True

    def create_response(path, body):
        metrics = json.loads(body or "{}").get("metrics", [])
        if is_down and any(int(metric["step"]) > 1 for metric in metrics):
            return 503, {}
        steps.extend(int(metric["step"]) for metric in metrics if metric["key"] == "train/box")
        info = {"run_id": "a" * 32, "experiment_id": "0", "status": "RUNNING", "lifecycle_stage": "active"}
        return 200, {"run": {"info": info, "data": {}}, "run_info": info}

    monkeypatch.setattr(loggers, "CLOSE_TIMEOUT", 2)
    with serve_json(create_response) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        log_epochs("mlflow", [1, 2, 3])
        assert steps == [1] and "log='mlflow': epochs not sent: 2" in capfd.readouterr().err
        is_down = False
        for thread in threading.enumerate():
            if thread.name == "yolore-mlflow":
                thread.join()


@pytest.fixture
def wandb(monkeypatch):
    """The client, with a server that rejects every key, and without error reports to its vendor."""
    with serve_json(lambda *_: (401, {"errors": [{"message": "invalid key"}]})) as url:
        monkeypatch.setenv("WANDB_BASE_URL", url)
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        import wandb

        yield wandb
        wandb.teardown()


@pytest.mark.parametrize("key", [None, "0" * 40])
def test_wandb_without_a_valid_login_is_rejected_before_training(key, wandb, tiny_dataset, monkeypatch):
    if key:
        monkeypatch.setenv("WANDB_API_KEY", key)
    with pytest.raises(YoloreError, match=r"log='wandb': .*Run `wandb login`"):
        yolore.train(data=tiny_dataset, log="wandb", **QUICK_TRAIN_OPTIONS)
    assert not Path("runs").exists()


def test_wandb_resumes_the_same_run(wandb, monkeypatch):
    from wandb.proto.wandb_internal_pb2 import Record

    monkeypatch.setenv("WANDB_MODE", "offline")
    log_epochs("wandb", [1])
    log_epochs("wandb", [2], resume=True)
    wandb.teardown()
    files, items = sorted(Path("run").glob("wandb/offline-*/*.wandb")), []
    for file in files:
        content = file.read_bytes()[7:]
        while content:  # After the file's header, a record is a checksum, a length, a type and the message.
            (length,) = struct.unpack_from("<H", content, 4)
            items += Record.FromString(content[7 : 7 + length]).history.item
            content = content[7 + length :]
    losses = [json.loads(item.value_json) for item in items if "train/box" in (item.key, *item.nested_key)]
    assert losses == [1.0, 0.5] and len({file.name for file in files}) == 1


def test_unknown_logger_is_rejected_before_training(tiny_dataset):
    with pytest.raises(YoloreError, match="unknown logger 'comet'"):
        yolore.train(data=tiny_dataset, log="comet", **QUICK_TRAIN_OPTIONS)
    assert not Path("runs").exists()
