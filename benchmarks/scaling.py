"""How time and memory scale with the input, and the cost of teachers, branches and the disk image cache.

python benchmarks/scaling.py [--cases check video startup ocdm branch steps]
"""

import os
import shutil
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import torch
from common import (
    WORK_DIRECTORY,
    extract_dataset,
    get_voc_checkpoint,
    make_parser,
    print_header,
    print_row,
    run_process,
    run_yolore,
)

import yolore
from yolore.continual.replay.ocdm import select_balanced_indices
from yolore.datasets.reading import read_dataset
from yolore.datasets.synthetic import SHAPES, write_synthetic_dataset
from yolore.distillation.methods import DenseMethod, build_distillation_data
from yolore.models.detector import Detector
from yolore.models.runtime import TorchRuntime
from yolore.structures.preprocessing import Preprocessing
from yolore.training.config import TrainConfig
from yolore.training.data import image_cache
from yolore.training.data.training_data import TrainingData
from yolore.training.stage import Stage
from yolore.training.trainer import Trainer
from yolore.utils.devices import select_device
from yolore.utils.process import tune_process

DEVICE = select_device(None)
HAS_GPU = DEVICE.type == "cuda"
IMAGE_COUNTS = 10_000, 100_000
STARTUP_SCRIPT = """
import sys, yolore
from yolore.training import trainer
from yolore.training.data import image_cache
image_cache.get_host_memory = lambda: 2**28
trainer.Trainer.train_epoch = lambda self: sys.exit()
yolore.train(model="yolov8n", data=sys.argv[1], imgsz=96)
"""


def _print_ratio(case: str, first: float, second: float, target: str) -> None:
    print_row(case, first, second, second / first, target)


def _print_value(case: str, value: float, target: str = "") -> None:
    print_row(case, value, "", "", target)


@cache
def write_large_dataset(image_count: int) -> Path:
    """Write a data set of `image_count` training images, as hard links to 1,000 generated ones."""
    directory = WORK_DIRECTORY / f"scenes{image_count}"
    write_synthetic_dataset(directory, ["disc", "star"], 1000, 10, 64, 0)
    for path in list(directory.glob("*/train/*")):
        for copy_index in range(1, image_count // 1000):
            os.link(path, path.with_stem(f"{path.stem}-{copy_index}"))
    return directory


def measure_median_seconds(*functions: Callable[[], object]) -> list[float]:
    """Return the median time of each of `functions`. Calls are interleaved, to equalise the system load."""
    rounds = ([timeit.timeit(function, number=1) for function in functions] for _ in range(9))
    return list(map(statistics.median, zip(*rounds, strict=True)))


def benchmark_check() -> None:
    seconds = (run_yolore("check", data=write_large_dataset(count)).wall_seconds for count in IMAGE_COUNTS)
    _print_ratio("`check` on 10,000 and 100,000 images, seconds", *seconds, "at most 12")


def benchmark_startup() -> None:
    """Measure up to the first step, with the host memory patched to be smaller than the decoded images."""
    small, large = (
        run_process([sys.executable, "-c", STARTUP_SCRIPT, write_large_dataset(count)])
        for count in IMAGE_COUNTS
    )
    _print_ratio(
        "Start-up on 10,000 and 100,000 images, seconds", small.wall_seconds, large.wall_seconds, "at most 10"
    )
    _print_ratio("Its peak memory, MB", small.peak_megabytes, large.peak_megabytes, "")
    kilobytes_per_image = (
        1000 * (large.peak_megabytes - small.peak_megabytes) / (IMAGE_COUNTS[1] - IMAGE_COUNTS[0])
    )
    _print_value("Memory for each added image, KB", kilobytes_per_image, "at most 2")


def benchmark_video() -> None:
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8), (320, 240))
    peak_megabytes = []
    for frame_count in 1000, 10_000:
        path, output_directory = WORK_DIRECTORY / f"{frame_count}.mp4", WORK_DIRECTORY / f"video{frame_count}"
        writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (320, 240))
        for frame_index in range(frame_count):
            writer.write(np.roll(image, frame_index, 1))
        writer.release()
        options = {"model": get_voc_checkpoint(), "imgsz": 64, "batch": 16, "save": True}
        peak_megabytes.append(
            run_yolore("predict", source=path, out=output_directory, **options).peak_megabytes
        )
        capture = cv2.VideoCapture(output_directory / "annotated" / path.name)
        assert (capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)) == (frame_count, 25)
    _print_ratio("Peak memory on 1,000 and 10,000 frames, MB", *peak_megabytes, "1")


def benchmark_ocdm() -> None:
    """Select from class sets with a long-tailed distribution like COCO's, and with a uniform one."""
    generator = np.random.default_rng(0)
    for name, probabilities in ("long-tailed", 0.55 / np.arange(1, 81)), ("uniform", np.full(80, 0.04)):
        class_sets = [
            np.flatnonzero(mask).astype(str) for mask in generator.random((118_000, 80)) < probabilities
        ]
        start_time = time.perf_counter()
        select_balanced_indices(class_sets, 6000)
        _print_value(
            f"OCDM, 6,000 of 118,000 images, {name}, seconds", time.perf_counter() - start_time, "under 30"
        )


def benchmark_branch() -> None:
    """Time `predict` after five extensions, each with one generated class and the previous replay memory."""
    original_model = extended_model = yolore.load(get_voc_checkpoint())
    image_paths = sorted(extract_dataset("coco-tiny").glob("*/*.??g"))
    old_data = shutil.copytree(extract_dataset("coco-tiny") / "train2017", WORK_DIRECTORY / "unlabelled")
    for seed, name in enumerate(SHAPES):
        data = write_synthetic_dataset(WORK_DIRECTORY / name, [name], 32, 12, 320, seed)
        result = extended_model.extend(
            data, old_data=old_data, epochs=15, out=WORK_DIRECTORY / f"extend-{name}"
        )
        extended_model, old_data = yolore.load(result.folder), result.folder / "memory"
    _print_value("Branches after five extensions", len(extended_model.detector.branches), "1")

    def run_prediction(model: yolore.Model, image_count: int) -> int:
        return len(model.predict(image_paths[:image_count]))

    for image_count in 1, 40:
        before, after = measure_median_seconds(
            *(partial(run_prediction, model, image_count) for model in (original_model, extended_model))
        )
        _print_ratio(
            f"`predict` on {image_count} before and after them, ms",
            1000 * before,
            1000 * after,
            "at most 1.35",
        )


def benchmark_steps() -> None:
    imgsz, batch_size = (640, 16) if HAS_GPU else (256, 8)
    dataset = read_dataset(extract_dataset("aquarium"))
    samples = dataset.get_split("train")[: 448 if HAS_GPU else 32]

    def create_detector(name: str) -> Detector:
        detector = Detector.from_name(name, dataset.classes)
        detector.preprocessing = Preprocessing(imgsz)
        return detector

    def measure_step_seconds(name: str, teacher: Detector | None = None) -> float:
        student = create_detector(name)
        data, loss_terms = (
            build_distillation_data(student, [teacher], samples, DenseMethod(), True, DEVICE)
            if teacher
            else (TrainingData(samples), ())
        )
        config = TrainConfig(3 if HAS_GPU or name != "yolox-l" else 1, batch_size, lr0=1e-4, close_mosaic=0)
        trainer = Trainer(Stage(student, data, config, loss_terms=loss_terms), DEVICE)
        for _ in range(config.epochs):
            trainer.record_epoch(trainer.train_epoch())
        return min(epoch.seconds for epoch in trainer.history) / data.count_steps_per_epoch(batch_size)

    step_seconds = {name: measure_step_seconds(name) for name in ("yolov8n", "yolox-nano", "yolox-l")}
    for name, seconds in step_seconds.items():
        _print_value(f"Training {name} at {imgsz} px, batch {batch_size}, images/s", batch_size / seconds)
    teacher = create_detector("yolox-s").eval()
    runtime, images = TorchRuntime(teacher, DEVICE), np.zeros((batch_size, imgsz, imgsz, 3), np.uint8)
    (inference_seconds,) = measure_median_seconds(
        lambda: runtime(images, torch.get_num_threads()).sum().item()
    )
    _print_ratio(
        "A Nano step plus YOLOX-S's inference, and an online step, ms",
        1000 * (step_seconds["yolox-nano"] + inference_seconds),
        1000 * measure_step_seconds("yolox-nano", teacher),
        "at most 1.1",
    )
    with patch.object(image_cache, "select_tier", lambda byte_count, device: "disk"):
        rates = batch_size / step_seconds["yolov8n"], batch_size / measure_step_seconds("yolov8n")
    _print_ratio("Training from the device cache and from the disk cache, images/s", *rates, "at least 0.8")


CASES = {
    "check": benchmark_check,
    "startup": benchmark_startup,
    "video": benchmark_video,
    "ocdm": benchmark_ocdm,
    "branch": benchmark_branch,
    "steps": benchmark_steps,
}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    cases = parser.parse_args().cases
    tune_process()
    print_header("Case", "First", "Second", "Ratio", "Target")
    for case in cases:
        CASES[case]()
