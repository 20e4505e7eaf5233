"""A resumed run ends with the same weights as an uninterrupted run."""

import json
import random
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest
from support.helpers import (
    CLI_COMMAND,
    NEW_CLASSES,
    OLD_CLASSES,
    QUICK_TRAIN_OPTIONS,
    format_flags,
    have_same_weights,
    run_cli,
    start_process_until,
)

import yolore
from yolore import YoloreError
from yolore.api.runs import job
from yolore.datasets.synthetic import write_synthetic_dataset
from yolore.training import step


@pytest.fixture(autouse=True)
def skip_report_plots(monkeypatch):
    """Plotting takes longer than these runs train, and does not affect the weights."""
    monkeypatch.setattr(job, "make_evaluation_sections", lambda *_: [])
    monkeypatch.setattr(job, "make_training_sections", lambda *_: [])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_synthetic_dataset(
        tmp_path_factory.mktemp("data"), [*OLD_CLASSES, *NEW_CLASSES], 8, 5, 64, seed=2
    )


def interrupt_at_step(monkeypatch, step_index):
    """Raise `KeyboardInterrupt` in place of the step `step_index`. Returns the list of started steps."""
    run_step, step_indices = step.TrainStep.__call__, []

    def run_or_interrupt(*arguments):
        step_indices.append(len(step_indices))
        if step_indices[-1] == step_index:
            raise KeyboardInterrupt
        return run_step(*arguments)

    monkeypatch.setattr(step.TrainStep, "__call__", run_or_interrupt)
    return step_indices


@pytest.mark.parametrize("case", ["hybrid", "update and branch", "frozen", "distill"])
def test_extend_and_distill_resume_exactly(case, yolov8_run, dataset, monkeypatch):
    model = yolov8_run.model
    old_data = write_synthetic_dataset(Path("old"), OLD_CLASSES, 8, 4, 64, seed=0)
    command, options = {
        "hybrid": (model.extend, {"old_data": old_data, "memory": 8, "method": "hybrid"}),
        "update and branch": (model.extend, {"old_data": dataset / "images/val"}),
        "frozen": (model.extend, {}),
        "distill": (model.distill, {"model": "yolov8n", "noise": 0.1}),
    }[case]
    # Replayed images fill part of each batch, so either size gives several steps per epoch.
    options |= {"data": dataset, "epochs": 2, "batch": 8 if "old_data" in options else 4, "device": "cpu"}
    step_indices = interrupt_at_step(monkeypatch, None)
    uninterrupted = command(**options)
    interrupt_at_step(monkeypatch, step_indices[-1])
    with pytest.raises(KeyboardInterrupt):
        command(**options)
    resume = partial(getattr(yolore, command.__name__), resume=True)
    with pytest.raises(YoloreError, match="epochs= is 4, but was 2"):
        resume(epochs=4)
    resumed = resume()
    assert resumed.folder != uninterrupted.folder and have_same_weights(uninterrupted.model, resumed.model)


def test_scenario_resumes_exactly(dataset, monkeypatch):
    options = {"data": dataset, "tasks": "3p1", "methods": "rclpod", "memory": 4, "epochs": 2}
    options |= QUICK_TRAIN_OPTIONS
    step_indices = interrupt_at_step(monkeypatch, None)
    uninterrupted = yolore.scenario(out="uninterrupted", **options)
    interrupt_at_step(monkeypatch, step_indices[-1])
    with pytest.raises(KeyboardInterrupt):
        yolore.scenario(out="resumed", **options)
    first_task_path = Path("resumed/seed0/first-3/model.safetensors")
    modification_time = first_task_path.stat().st_mtime_ns
    assert yolore.scenario(out="resumed", resume=True).results == uninterrupted.results
    assert first_task_path.stat().st_mtime_ns == modification_time
    models = [yolore.load(f"{out}/seed0/3p1/rclpod/task3") for out in ("uninterrupted", "resumed")]
    assert have_same_weights(*models)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.thorough
def test_train_resumes_exactly_after_twenty_kills(tiny_dataset):
    arguments = ["train", *format_flags(data=tiny_dataset, epochs=60, **QUICK_TRAIN_OPTIONS)]
    uninterrupted = json.loads(run_cli(*arguments, "--out", "uninterrupted", "--json").stdout)
    mean_lifetime_seconds, rng = 60 * 16 / uninterrupted["images_per_second"] / 12, random.Random(0)
    for signal_number in [signal.SIGTERM, signal.SIGINT, *[signal.SIGKILL] * 20]:
        with start_process_until(
            [*CLI_COMMAND, *arguments, "--out", "resumed", "--resume"], stderr_text="Training yolov8n"
        ) as process:
            time.sleep(rng.uniform(0, 2 * mean_lifetime_seconds))
            process.send_signal(signal_number)
            stderr = process.stderr.read()
        if signal_number == signal.SIGKILL:
            assert process.returncode == -signal_number
        else:
            assert "--resume" in stderr and "Traceback" not in stderr
    assert "Resuming after epoch" in run_cli("train", "--out", "resumed", "--resume").stderr
    assert have_same_weights(yolore.load("uninterrupted"), yolore.load("resumed"))
    assert not list(Path("resumed").glob(".*"))
