"""Distributed training with two processes under torchrun."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from support.helpers import REPOSITORY_ROOT, list_file_names, start_process_until, write_file

import yolore

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
COMMANDS_SCRIPT = """
import os, sys, yolore
old_data, new_data = sys.argv[1:]
def save_rank_model(name, run):
    run.model.save(f"{name}{os.environ['RANK']}.safetensors")
    return run.model
train_options = dict(model="yolov8n", data=old_data, imgsz=64, epochs=30, batch=16, device="cpu")
model = save_rank_model("train", yolore.train(out="run", resume=True, **train_options))
options = dict(data=new_data, epochs=1, batch=8, device="cpu")
save_rank_model("extend", model.extend(old_data=old_data, memory=8, **options))
save_rank_model("distill", model.distill(offline=True, **options))
yolore.scenario(model="yolov8n", imgsz=64, tasks="1p1", methods="frozen", fraction=0.4, **options)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.thorough
def test_two_ranks_resume_after_a_kill_and_converge_to_identical_weights(yolov8_run, old_data, new_data):
    arguments = [*TORCHRUN, "--master-port=29617", write_file("job.py", COMMANDS_SCRIPT), old_data, new_data]
    with start_process_until(arguments, stderr_text=" 4/30") as process:
        psutil.Process(process.pid).children()[-1].kill()
        process.communicate(timeout=60)
    assert process.returncode != 0
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0 and "Resuming after epoch" in result.stderr, result.stderr
    for command in "train", "extend", "distill":
        torch.testing.assert_close(
            *(load_file(f"{command}{rank}.safetensors") for rank in (0, 1)), rtol=0, atol=0
        )
    assert yolore.val(model="run", data=old_data).map50 > yolov8_run.metrics.map50 - 0.05
    assert list_file_names("runs") == ["distill", "extend", "scenario"]


GRAPH_CAPTURE_SCRIPT = """
import json, sys, time
from dataclasses import replace
from datetime import timedelta
import numpy as np, torch
dataset, tests_directory = sys.argv[1:]
sys.path.append(tests_directory)
from support.stages import FakeCaptureStream, build_loader_and_step, build_tiny_stage
from yolore.training.config import TrainConfig
from yolore.training.data.augment import NO_AUGMENTATION
from yolore.training.data.training_data import TrainingData
from yolore.training.execution import step_executor
from yolore.training.optim.schedule import compute_schedule
from yolore.utils import distributed

torch.distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(0)
stage = build_tiny_stage("yolov8n", "train", dataset)
# Only the images of rank 0 have many boxes, and their counts vary.
box_counts = [1, 1, 130, 1, 1, 1, 520, 1]
samples = [
    replace(sample, objects=np.tile(sample.objects[:1], count))
    for sample, count in zip(stage.data.samples, box_counts)
]
config = TrainConfig(1, 2, augmentation=NO_AUGMENTATION)
loader, step = build_loader_and_step(replace(stage, data=TrainingData(samples), config=config))
loader.uses_fixed_shapes = True
loader.sampler.sample_epoch_order = lambda epoch_index, step_count: np.arange(step_count)[:, None]
record = {"box_counts": [], "capture_steps": [], "has_graph": []}

class RecordingStream(FakeCaptureStream):
    def capture_graph(self, function):
        record["capture_steps"].append(len(record["box_counts"]))
        if rank == 1 and len(record["capture_steps"]) == 3:
            raise RuntimeError("only rank 1 fails")
        return super().capture_graph(function)

step_executor.CaptureStream = RecordingStream
executor = step_executor.StepExecutor(step, use_graph=True)
for update_number, (spec, _) in enumerate(loader.iterate_epoch(0), 1):
    executor(spec, compute_schedule(config, 0.5, update_number))
    record["box_counts"].append(int(spec.is_valid.sum()))
    record["has_graph"].append(executor.has_graph)
record["weight_sum"] = step.updater.optimizer.weights.double().sum().item()

torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2))
record["main_rank_result"] = distributed.run_on_main_rank(lambda: time.sleep(1) or "slow result")
with open(f"{rank}.json", "w") as file:
    json.dump(record, file)
"""


def test_ranks_recapture_together_and_wait_for_the_main_rank_beyond_the_timeout(tiny_dataset):
    script = write_file("job.py", GRAPH_CAPTURE_SCRIPT)
    arguments = [*TORCHRUN, "--master-port=29618", script, tiny_dataset, REPOSITORY_ROOT / "tests"]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in (0, 1))
    assert (first.pop("box_counts"), second.pop("box_counts")) == ([1, 130, 1, 520], [1, 1, 1, 1])
    assert first == second and first["main_rank_result"] == "slow result"
    assert first["capture_steps"] == [0, 1, 3] and first["has_graph"] == [True, True, True, False]
    assert "only rank 1 fails), so training continues eagerly" in result.stderr
