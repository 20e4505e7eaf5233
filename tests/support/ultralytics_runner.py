"""Runs Ultralytics as a separate program, and lists the checkpoints that it creates for the tests."""

import os
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from support.helpers import (
    REPOSITORY_ROOT,
)

ENVIRONMENT = Path(os.environ.get("YOLORE_ULTRALYTICS", REPOSITORY_ROOT / ".venv-ultralytics"))
ORACLE_PATH = Path(__file__).with_name("ultralytics_oracle.py")
requires_ultralytics = pytest.mark.skipif(
    not ENVIRONMENT.is_dir(), reason="scripts/setup-ultralytics has not been run"
)

NANO_CASES = ["yolov5n", "yolov8n+loss", "yolo11n+loss", "yolo12n", "yolo26n+loss"]
SUPPORTED_CASES = [
    *NANO_CASES,
    *("yolo11m", "yolo12l"),  # These scales have block variants that the nano models lack.
    *("yolov8n-p2", "yolov8n-p6", "yolo26n-p2+loss", "yolo26n-p6"),
    *("yolo11n+fused", "yolo26n+fused", "yolo11n+grey"),
    *("yolo11n-seg", "yolo26n-seg", "yolo11n-pose", "yolo26n-pose"),
    "custom",  # Last, because its activation becomes the default of its process.
]
SPECIAL_CASES = ["yolo26n+nmsfree+fused", "yolo11n-cls", "yolo11n-obb", "yolov10n", "yolov9t"]
COUNT_CASES = [f"yolo{version}{scale}+count" for version in (11, 26) for scale in "ns"]
THOROUGH_CASES = ["yolov5m", "yolov8m", "yolo12m", "yolo26m", "yolov5n-p6"]
THOROUGH_COUNT_CASES = [f"yolo{version}{scale}+count" for version in (11, 26) for scale in "mlx"]
# Image index, class index and corners. Boxes overlap, so they compete for anchors; some are narrower than a
# cell.
LABELS = [
    [0, 0, 10, 12, 70, 90],
    [0, 1, 20, 20, 80, 100],
    [0, 2, 100, 5, 125, 30],
    [1, 1, 3, 40, 120, 75],
    [1, 2, 61, 90, 66, 125],
    [1, 0, 97, 101, 102, 107],
    [2, 0, 30, 30, 43, 41],
    [2, 1, 70, 9, 73, 12],
    *([3, i % 3, 5 * i, 7 * (i % 5), 5 * i + 30 + 2 * i, 60 + 4 * i] for i in range(14)),
]


def run_ultralytics(directory, *arguments, release=None):
    """Run Ultralytics' Python with `arguments` in `directory`, offline. `release` selects an old version."""
    environment = os.environ | {
        "PYTHONPATH": str(ENVIRONMENT / "releases" / release) if release else "",
        "YOLO_CONFIG_DIR": str(directory),
        "YOLO_OFFLINE": "True",
        "YOLO_AUTOINSTALL": "False",
        "CI": "true",  # Disables OpenVINO's telemetry.
    }
    command = [ENVIRONMENT / "bin" / "python", *arguments]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]


def create_checkpoints(directory, images, cases, release=None):
    """Write `oracle-CASE.pt` for each of `cases`, and `oracle-CASE.npz` with its outputs for `images`."""
    grey = np.stack([cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) for rgb in images.permute(0, 2, 3, 1).numpy()])
    np.savez(directory / "inputs.npz", rgb=images, grey=grey[:, None], labels=np.float32(LABELS))
    run_ultralytics(directory, ORACLE_PATH, "create", *cases, release=release)
