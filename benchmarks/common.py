"""Shared by the benchmarks: reference data, timed subprocesses and Markdown table output."""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import psutil

from yolore.datasets.reading import read_dataset

YOLORE_COMMAND = [sys.executable, "-m", "yolore"]
_temporary_directory = tempfile.TemporaryDirectory(prefix="yolore-benchmark-")
WORK_DIRECTORY = Path(_temporary_directory.name)
ULTRALYTICS_ENVIRONMENT = {
    "YOLO_OFFLINE": "True",
    "YOLO_AUTOINSTALL": "False",
    "YOLO_CONFIG_DIR": str(WORK_DIRECTORY),
}
VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}


class ProcessResult(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float
    """Peak resident memory, excluding shared pages."""
    stdout: str


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """Create an argument parser whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def parse_absolute_path(text: str) -> Path:
    """Convert the argument `text` to an absolute path, since subprocesses run in `WORK_DIRECTORY`."""
    return Path(text).absolute()


def get_reference_directory() -> Path:
    """Return the directory in `YOLORE_REFERENCE`, or exit if that variable is not set."""
    if "YOLORE_REFERENCE" not in os.environ:
        sys.exit("Skipped: set YOLORE_REFERENCE to the directory of the reference data")
    return Path(os.environ["YOLORE_REFERENCE"]).absolute()


def get_voc_checkpoint() -> Path:
    """Return the path of the reference YOLOv8n that was trained on VOC."""
    return get_reference_directory() / "oracles" / "yolov8n-voc.pt"


def extract_dataset(name: str) -> Path:
    """Extract the reference data set `name` on first use, and return its directory."""
    if not (WORK_DIRECTORY / name).exists():
        with tarfile.open(get_reference_directory() / "data" / f"{name}.tar.gz") as archive:
            archive.extractall(WORK_DIRECTORY, filter="data")
    return WORK_DIRECTORY / name


def read_voc_ids(split: str) -> list[str]:
    """Return the image IDs of VOC's `split`, which is `trainval` or `test`."""
    return (extract_dataset("voc07-320") / "ImageSets" / "Main" / f"{split}.txt").read_text().split()


def copy_voc_images(image_ids: Sequence[str], directory: Path, with_labels: bool = False) -> None:
    """Copy VOC's `image_ids` into the new `directory`, and their XML files if `with_labels`."""
    root = extract_dataset("voc07-320")
    directory.mkdir(parents=True)
    for image_id in image_ids:
        shutil.copy(root / "JPEGImages" / f"{image_id}.webp", directory)
        if with_labels:
            shutil.copy(root / "Annotations" / f"{image_id}.xml", directory)


@cache
def convert_to_yolo(name: str, train_count: int | None = None, val_count: int | None = None) -> Path:
    """Write the reference data set `name` as JPEG files with YOLO labels, and return its `data.yaml`.

    `train_count` and `val_count` limit each split to its first images. Ultralytics also reads the result.
    """
    dataset = read_dataset(extract_dataset(name))
    root = WORK_DIRECTORY / f"{name}-{train_count}-{val_count}"
    for split, image_count in ("train", train_count), ("val", val_count):
        for subdirectory in "images", "labels":
            (root / subdirectory / split).mkdir(parents=True)
        for sample in dataset.get_split(split)[:image_count]:
            cv2.imwrite(root / "images" / split / f"{sample.path.stem}.jpg", cv2.imread(sample.path))
            rows = [
                [
                    dataset.classes.index(class_name),
                    *((box[:2] + box[2:]) / 2 / sample.size),
                    *((box[2:] - box[:2]) / sample.size),
                ]
                for box, class_name, *_ in sample.targets
            ]
            text = "\n".join(" ".join(map(str, row)) for row in rows)
            (root / "labels" / split / f"{sample.path.stem}.txt").write_text(text)
    config = {"path": str(root), "train": "images/train", "val": "images/val", "names": dataset.classes}
    (root / "data.yaml").write_text(json.dumps(config))
    return root / "data.yaml"


def format_flags(**options: object) -> list[str]:
    """Convert `options` to yolore's command-line arguments. `True` gives a flag with no value."""
    arguments = []
    for name, value in options.items():
        arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return arguments


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of the subprocesses that have been waited for."""
    times = os.times()
    return times.children_user + times.children_system


def run_process(
    arguments: Sequence[object], core_count: int | None = None, **environment: str
) -> ProcessResult:
    """Run `arguments` in `WORK_DIRECTORY`, with the extra variables `environment`.

    `core_count` limits the CPU affinity. Raises `SubprocessError` if the exit status is not 0.
    """
    # Without cached bytecode, every run would include the time to compile the installed packages.
    environment["PYTHONDONTWRITEBYTECODE"] = ""
    start_time, start_cpu_seconds, peak_megabytes = time.perf_counter(), get_child_cpu_seconds(), 0.0
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        process = psutil.Popen(
            list(map(str, arguments)),
            stdout=stdout,
            stderr=stderr,
            cwd=WORK_DIRECTORY,
            env=os.environ | environment,
        )
        if core_count:
            process.cpu_affinity(process.cpu_affinity()[:core_count])
        while process.poll() is None:
            memory = process.memory_info()
            peak_megabytes = max(peak_megabytes, (memory.rss - getattr(memory, "shared", 0)) / 1e6)
            time.sleep(0.02)
        wall_seconds = time.perf_counter() - start_time
        cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{arguments} failed:\n{stderr.read()[-3000:]}")
        return ProcessResult(wall_seconds, cpu_seconds, peak_megabytes, stdout.read())


def run_yolore(command: str, *arguments: object, **options: object) -> ProcessResult:
    """Run `yolore command` as a subprocess, with the raw `arguments` and with `options` as flags."""
    return run_process([*YOLORE_COMMAND, command, *arguments, *format_flags(**options)])


def read_epoch_rows(run_directory: Path) -> list[dict[str, str]]:
    """Read `results.csv` in `run_directory`, which has one row for each epoch."""
    return list(csv.DictReader((run_directory / "results.csv").read_text().splitlines()))


def print_row(*cells: object) -> None:
    """Print `cells` as a Markdown table row. It is flushed, so an interrupted run keeps its results."""
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*titles: str) -> None:
    """Print the column `titles` of a Markdown table, and the delimiter row."""
    print_row(*titles)
    print_row(*["---"] * len(titles))
