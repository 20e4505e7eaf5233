"""Checks that measure the training throughput of yolore and of Ultralytics."""

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

import cv2

import yolore
from gpu_check.config import Config
from gpu_check.correctness import OLD_CLASSES, make_options, read_last_epoch
from gpu_check.runner import NotApplicableError, get_check_path
from yolore.datasets.synthetic import write_synthetic_dataset

_DATA_DIRECTORY = Path("timing")
# Ultralytics is AGPL, so it runs only as a separate program.
_ULTRALYTICS_SCRIPT = """
import json, sys, time
from ultralytics import YOLO
model, times = YOLO("yolov8n.yaml"), []
for event in "on_train_epoch_start", "on_train_epoch_end":
    model.add_callback(event, lambda _: times.append(time.perf_counter()))
model.train(**json.loads(sys.argv[1]))
print(times[-1] - times[-2])
"""


def write_timing_dataset(config: Config) -> str:
    """Generate the data set of the throughput checks, at the size of `config`."""
    count, imgsz = config.workload.timing_image_count, config.workload.timing_imgsz
    write_synthetic_dataset(_DATA_DIRECTORY, OLD_CLASSES, count, 8, imgsz, seed=3)
    # Ultralytics decodes the images in every epoch, and PNG decoding is slower than that of typical data.
    for path in list(_DATA_DIRECTORY.rglob("*.png")):
        cv2.imwrite(path.with_suffix(".jpg"), cv2.imread(path))
        path.unlink()
    return f"{count} generated JPEG scenes of {imgsz} px"


def _record_rate(rate: float, baselines: Mapping[str, str]) -> str:
    """Store `rate` for later checks, and format it with its ratio to each of `baselines` that has passed."""
    get_check_path(suffix=".rate").write_text(str(rate))
    details = f"{rate:,.0f} images/s"
    for label, check_name in baselines.items():
        if (path := get_check_path(check_name, ".rate")).exists():
            details += f", {rate / float(path.read_text()):.2f} x {label}"
    return details


def time_yolore(config: Config, baselines: Mapping[str, str], **overrides: object) -> str:
    """Time the last of three epochs under `config`, by default with SGD as in `time_ultralytics`.

    `baselines` maps a label to the name of a check to compare with. `overrides` are training options; with
    a `teacher` among them, the command is `distill`.
    """
    options = {"model": "yolov8n", "data": _DATA_DIRECTORY, "imgsz": config.workload.timing_imgsz}
    options |= {"epochs": 3, "close_mosaic": 0, "optimizer": "sgd", **overrides}
    command = yolore.distill if "teacher" in options else yolore.train
    command(**make_options(config, **options))
    return _record_rate(read_last_epoch(get_check_path())["images_per_second"], baselines)


def check_compilation(config: Config, **overrides: object) -> str:
    """Train under `config` with `overrides`. The trainer falls back if the compiled step's result differs."""
    time_yolore(config, {}, **overrides)
    return "matches the eager step"


def time_ultralytics(config: Config, **overrides: object) -> str:
    """Time the second of two epochs under `config`. `overrides` are Ultralytics' training options."""
    if config.ultralytics_python is None:
        raise NotApplicableError("Ultralytics is not installed")
    options = {"data": str((_DATA_DIRECTORY / "data.yaml").resolve()), "imgsz": config.workload.timing_imgsz}
    options |= {"epochs": 2, "close_mosaic": 0, "val": False, "plots": False, "optimizer": "SGD", **overrides}
    options |= {"device": config.device.replace("cuda", "0").removeprefix("0:"), "project": str(Path.cwd())}
    environment = {"YOLO_OFFLINE": "True", "YOLO_AUTOINSTALL": "False", "YOLO_CONFIG_DIR": str(Path.cwd())}
    command = [config.ultralytics_python, "-c", _ULTRALYTICS_SCRIPT, json.dumps(options)]
    process = subprocess.run(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True
    )
    return _record_rate(config.workload.timing_image_count / float(process.stdout.split()[-1]), {})
