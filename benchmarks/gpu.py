"""GPU training throughput relative to Ultralytics: YOLOv8n on VOC at 640 px, with SGD in both programs.

    python benchmarks/gpu.py --ultralytics /tmp/ultralytics/bin/python

Compilation takes minutes, so all runs train their first epoch concurrently and then pause. One at a time,
each trains a second epoch, which consumes its prefetched batches, and a third, which is timed. Paused runs
keep their GPU memory: on a GPU smaller than an H200, select rows with --only.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil
from common import (
    ULTRALYTICS_ENVIRONMENT,
    WORK_DIRECTORY,
    convert_to_yolo,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
)
from gpu_check.runner import FALLBACK_MARKER

from yolore.formats.loading import load_detector
from yolore.formats.saving import save_detector
from yolore.utils.hardware import count_available_cores

YOLORE_SCRIPT = """
import json, pathlib, sys, yolore
from yolore.training.data import image_cache
options = json.loads(sys.argv[1])
if tier := options.pop("tier", None):
    image_cache.select_tier = lambda byte_count, device: tier
def on_epoch(epoch):
    if epoch.number == 1:
        pathlib.Path("paused").touch()
        input()
    if epoch.number == 3:
        pathlib.Path("seconds").write_text(str(epoch.seconds))
command = yolore.distill if "teacher" in options else yolore.train
command(model="yolov8n", optimizer="sgd", val_every=0, out="run", on_epoch=on_epoch, **options)
"""

# Ultralytics is AGPL, so it runs only as a separate program.
ULTRALYTICS_SCRIPT = """
import json, pathlib, sys, time
from ultralytics import YOLO
model, start_times = YOLO("yolov8n.yaml"), []
def on_start(trainer):
    if len(start_times) == 1:
        pathlib.Path("paused").touch()
        input()
    start_times.append(time.perf_counter())
def on_end(trainer):
    if len(start_times) == 3:
        pathlib.Path("seconds").write_text(str(time.perf_counter() - start_times[-1]))
model.add_callback("on_train_epoch_start", on_start)
model.add_callback("on_train_epoch_end", on_end)
model.train(optimizer="SGD", val=False, plots=False, project=pathlib.Path.cwd(), **json.loads(sys.argv[1]))
"""


@dataclass(frozen=True)
class RunSpec:
    """The settings of one training run. It is hashable, so that equal runs are measured once."""

    script: str
    batch_size: int
    options: tuple[tuple[str, object], ...]
    core_count: int | None = None
    """Limits the CPU affinity during the measurement."""


def _make_yolore_spec(batch_size: int, core_count: int | None = None, **options: object) -> RunSpec:
    options = {"compile": ARGUMENTS.compile} | options
    return RunSpec(YOLORE_SCRIPT, batch_size, tuple(options.items()), core_count)


def _make_ultralytics_spec(batch_size: int, core_count: int | None = None, **options: object) -> RunSpec:
    return RunSpec(ULTRALYTICS_SCRIPT, batch_size, tuple(options.items()), core_count)


def list_comparisons() -> dict[str, tuple[RunSpec, RunSpec, float]]:
    """Return each row's run, its baseline, and the target ratio of their throughputs."""
    teacher = load_detector(get_voc_checkpoint())
    teacher.preprocessing = replace(teacher.preprocessing, imgsz=ARGUMENTS.imgsz)
    save_detector(teacher, teacher_path := WORK_DIRECTORY / "teacher.safetensors")
    tuned_options = {"cache": "ram", "workers": count_available_cores(), "deterministic": False}
    compile_options = {} if ARGUMENTS.compile == "none" else {"compile": "reduce-overhead"}
    yolore, ultralytics = _make_yolore_spec, _make_ultralytics_spec
    return {
        "Batch 8, against Ultralytics' defaults": (yolore(8), ultralytics(8), 5),
        "Batch 8, against Ultralytics compiled": (yolore(8), ultralytics(8, **compile_options), 3),
        "Batch 64, against Ultralytics tuned": (yolore(64), ultralytics(64, **tuned_options), 2),
        "Batch 16, both on two cores": (yolore(16, core_count=2), ultralytics(16, core_count=2), 8),
        "Batch 8, with a teacher against without": (yolore(8, teacher=teacher_path), yolore(8), 0.8),
        "Batch 64, with a teacher against without": (yolore(64, teacher=teacher_path), yolore(64), 0.8),
        "Batch 16, not compiled, the disk cache against memory": (
            yolore(16, compile="none", tier="disk"),
            yolore(16, compile="none"),
            0.8,
        ),
    }


class TrainingProcess:
    """A training subprocess, which pauses after its first epoch."""

    def __init__(self, spec: RunSpec, directory: Path) -> None:
        """Start the run `spec` in the new working `directory`."""
        self._spec, self._directory = spec, directory
        directory.mkdir()
        options = {"data": convert_to_yolo("voc07-320", ARGUMENTS.images, 8), "imgsz": ARGUMENTS.imgsz}
        options |= {"batch": spec.batch_size, "epochs": 4, "close_mosaic": 0, "device": ARGUMENTS.device}
        python = sys.executable if spec.script == YOLORE_SCRIPT else ARGUMENTS.ultralytics
        with (directory / "log").open("w") as log_file:
            self._process = psutil.Popen(
                [python, "-c", spec.script, json.dumps(options | dict(spec.options), default=str)],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=directory,
                env=os.environ | ULTRALYTICS_ENVIRONMENT,
            )

    def _list_process_tree(self) -> list[psutil.Process]:
        return (
            [*self._process.children(recursive=True), self._process] if self._process.poll() is None else []
        )

    def _kill_process_tree(self) -> None:
        for process in self._list_process_tree():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()

    def _read_log(self) -> str:
        return (self._directory / "log").read_text(errors="replace")

    def wait_for_file(self, file_name: str, deadline: float) -> bool:
        """Return whether `file_name` appears by `deadline`. If not, kill the run and print its log's end."""
        while not (self._directory / file_name).exists():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._kill_process_tree()
                print(self._read_log()[-1500:], file=sys.stderr)
                return False
            time.sleep(0.1)
        return True

    def measure_throughput(self) -> float:
        """Resume the paused run. Returns the images per second of its third epoch, or NaN if it fails."""
        if self._process.poll() is not None:
            return float("nan")
        if self._spec.core_count:
            cores = self._process.cpu_affinity()[: self._spec.core_count]
            for thread in (thread for process in self._list_process_tree() for thread in process.threads()):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        if not self.wait_for_file("seconds", time.monotonic() + ARGUMENTS.seconds):
            return float("nan")
        time.sleep(0.1)  # The file may still be empty.
        self._kill_process_tree()
        for line in self._read_log().splitlines():
            if FALLBACK_MARKER in line:
                print(line, file=sys.stderr)
        return ARGUMENTS.images / float((self._directory / "seconds").read_text())


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--ultralytics", type=parse_absolute_path, required=True, help="a Python that has Ultralytics"
    )
    parser.add_argument("--only", default="", help="a regular expression for the rows to measure")
    parser.add_argument("--seconds", type=float, default=400, help="the timeout for the first epochs")
    parser.add_argument("--device", default="0")
    parser.add_argument("--images", type=int, default=2048, help="a multiple of 64")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--compile", choices=["none", "losses", "all"], default="all")
    ARGUMENTS = parser.parse_args()

    comparisons = {name: row for name, row in list_comparisons().items() if re.search(ARGUMENTS.only, name)}
    specs = dict.fromkeys(spec for row in comparisons.values() for spec in row[:2])
    processes = {
        spec: TrainingProcess(spec, WORK_DIRECTORY / f"run{index}") for index, spec in enumerate(specs)
    }
    deadline = time.monotonic() + ARGUMENTS.seconds
    for process in processes.values():
        process.wait_for_file("paused", deadline)
    rates: dict[RunSpec, float] = {}
    print_header("Training", "Images/s", "Baseline", "Ratio", "Target")
    for name, (run, baseline, target) in comparisons.items():
        rates |= {spec: processes[spec].measure_throughput() for spec in (run, baseline) if spec not in rates}
        print_row(name, rates[run], rates[baseline], rates[run] / rates[baseline], target)
