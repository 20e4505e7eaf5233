"""Constants, input builders and measurements that several test modules share."""

import json
import lzma
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from yolore.datasets.reading import read_dataset
from yolore.models.detector import Detector
from yolore.structures.box_arrays import compute_iou
from yolore.structures.samples import Sample, make_objects
from yolore.structures.tensors import Batch

OLD_CLASSES, NEW_CLASSES = ["disc", "square", "triangle"], ["star", "diamond"]
CPU = torch.device("cpu")
REPOSITORY_ROOT = Path(__file__).parents[2]
QUICK_TRAIN_OPTIONS = {"model": "yolov8n", "imgsz": 64, "batch": 8, "device": "cpu"}
CLI_COMMAND = [sys.executable, "-m", "yolore"]


def mark_thorough(*values):
    """Return `values` as a pytest parameter that only `-m thorough` runs."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def run_cli(*arguments, **options):
    return subprocess.run([*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def format_flags(**options):
    return [text for name, value in options.items() for text in (f"--{name}", str(value))]


def start_process_until(arguments, stderr_text):
    """Start the command `arguments`, and return its process once it has printed `stderr_text`."""
    process = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    assert any(stderr_text in line for line in process.stderr)
    return process


def build_test_detector(name, names=OLD_CLASSES, backbone=None):
    """Return the architecture `name` with random weights, the classes `names` and an image size of 64."""
    model = Detector.from_name(name, names, backbone)
    model.preprocessing = replace(model.preprocessing, imgsz=64)
    return model


@torch.no_grad()
def calibrate_batch_norm(model):
    """Return `model` in eval mode, with BatchNorm statistics of noise so that outputs depend on inputs."""
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.weight.fill_(0.3)  # With larger weights, a random network amplifies rounding errors.
    smooth_images = torch.nn.functional.interpolate(torch.rand(4, 3, 8, 8), size=160, mode="bicubic")
    model.train()(torch.cat([smooth_images, torch.rand(2, 3, 160, 160)]))
    for norm in norms:
        norm.momentum = 0.03
    return model.eval()


def unpack_format_1_file(name, directory=Path()):
    compressed_path = REPOSITORY_ROOT / "tests" / "formats" / "1" / f"{name}.safetensors.xz"
    return write_file(directory / f"{name}.safetensors", lzma.decompress(compressed_path.read_bytes()))


def make_test_batch(images, rows, class_count, annotated=True):
    """Return a `Batch` of `images`. Each of `rows` is (image index, class index, x1, y1, x2, y2)."""
    rows, image_count = torch.as_tensor(rows, dtype=torch.float32).reshape(-1, 6), len(images)
    return Batch(
        images=images,
        boxes=rows[:, 2:],
        labels=rows[:, 1].long(),
        image_indices=rows[:, 0].long(),
        is_valid=torch.ones(len(rows), dtype=torch.bool),
        is_ignored=torch.zeros(len(rows), dtype=torch.bool),
        mosaic_center=torch.zeros(image_count, 2),
        annotated=torch.as_tensor(annotated).expand(image_count, 4, class_count),
        is_replayed=torch.zeros(image_count, 4, dtype=torch.bool),
        is_mosaic_off=torch.tensor(0.0),
        progress=torch.tensor(0.0),
        sample_data=torch.empty(0),
    )


def make_test_sample(boxes, names, kinds=0, annotated=None, path="a.jpg", size=(640, 640)):
    return Sample(Path(path), size, make_objects(boxes, names, kinds), frozenset(annotated or names))


def write_file(path, content):
    """Write `content` to `path`, as JSON if it is a dictionary or a list, and return the path."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    content = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_test_image(path, size=(100, 50), **options):
    """Write an image of `size` with one color, seeded by `path`. `options` go to `Image.save`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    color = np.random.default_rng(list(str(path).encode())).integers(0, 256, 3).tolist()
    Image.new("RGB", size, tuple(color)).save(path, **options)
    return path


def make_voc_xml(objects, size=(100, 50)):
    """Return the VOC annotation of an image of `size`. Each of `objects` is (name, box, *extra XML)."""
    parts = [f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, box, *extra in objects:
        corners = "".join(
            f"<{tag}>{value}</{tag}>"
            for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        parts.append(f"<object>{''.join(extra)}<name>{name}</name><bndbox>{corners}</bndbox></object>")
    return "<annotation>\n" + "\n".join(parts) + "\n</annotation>\n"


def list_objects_by_stem(samples):
    """Return the (class name, box) pairs of each of `samples`, by its file's stem."""
    return {
        sample.path.stem: [(name, box.round(2).tolist()) for box, name, *_ in sample.objects]
        for sample in samples
    }


def have_same_weights(first_model, second_model):
    first, second = (model.detector.state_dict() for model in (first_model, second_model))
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def snapshot_directory(directory):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in Path(directory).rglob("*")}


def list_file_names(directory):
    return sorted(path.name for path in Path(directory).iterdir())


def list_detections(model, source, classes, **options):
    """Return the detections of `classes` by `model`, as a list of records for each image of `source`."""
    results = model.predict(source, **options)
    return [
        [detection for detection in result.to_record()["detections"] if detection["name"] in classes]
        for result in results
    ]


def measure_recall(model, directory, name, conf=0.5):
    """Return the recall of `model` at `conf` and IoU 0.5, on class `name` of `directory`'s val split."""
    samples = read_dataset(directory).get_split("val")
    detections_by_image = list_detections(model, [sample.path for sample in samples], [name], conf=conf)
    is_detected = []
    for sample, detections in zip(samples, detections_by_image, strict=True):
        predicted_boxes = np.reshape([detection["xyxy"] for detection in detections], (-1, 4))
        label_boxes = sample.filter_classes([name]).objects["box"]
        is_detected += [(compute_iou(box, predicted_boxes) >= 0.5).any() for box in label_boxes]
    assert len(is_detected) >= 15
    return np.mean(is_detected)
