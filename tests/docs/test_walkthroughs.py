"""The commands of the two walkthroughs, with known boxes instead of manual annotation."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyproj
import pytest
from support.docs import find_command_arguments
from support.helpers import OLD_CLASSES, REPOSITORY_ROOT
from support.toy_onnx import write_test_video

import yolore
from yolore import cli
from yolore.datasets.crops import clip_boxes
from yolore.datasets.reading import read_dataset
from yolore.datasets.synthetic import generate_scene
from yolore.structures.box_arrays import compute_ioa, compute_iou, to_xywh


def run_walkthrough(page_name, annotate, extra_flags):
    """Run the commands of `page_name`, with the `extra_flags` for each command name.

    After `label`, `annotate` is called with each sample.
    """
    for arguments in find_command_arguments(REPOSITORY_ROOT / "docs" / page_name):
        assert cli.main([*arguments, *extra_flags.get(arguments[0], [])]) == 0, arguments
        if arguments[0] == "label":
            for sample in read_dataset(arguments[-1]).get_split("all"):
                annotate(sample)


def add_boxes(sample, class_id, boxes):
    label_path = Path(str(sample.path).replace("/images/", "/labels/")).with_suffix(".txt")
    with label_path.open("a") as file:
        for box in to_xywh(boxes) / np.tile(sample.size, 2):
            print(class_id, *box, file=file)


def test_video_walkthrough_detects_old_and_new_class(yolov8_run):
    """Discs are labelled as `person`, and stars as `forklift`."""
    yolore.load(yolov8_run.model.path, names=["person", *OLD_CLASSES[1:]]).save("best.pt")
    rng = np.random.default_rng(0)
    scenes = [generate_scene(rng, ["disc", "star"], 64) for _ in range(40)]
    write_test_video("yard.mp4", [pixels for pixels, _ in scenes for _ in range(5)])

    def annotate(sample):
        _, objects = scenes[int(sample.path.stem[-6:]) // 5]
        add_boxes(sample, 1, objects["box"][1:])

    run_walkthrough("walkthrough-video.md", annotate, {"extend": ["--epochs", "16", "--batch", "8"]})
    assert Path("runs/label-errors/findings.csv").exists() and Path("runs/yard/annotated/yard.mp4").exists()
    frames = [json.loads(line) for line in Path("runs/yard/detections.jsonl").read_text().splitlines()]
    for object_index, name in enumerate(["person", "forklift"]):
        is_detected = [
            any(
                box["name"] == name and compute_iou(np.array(box["xyxy"]), objects["box"][object_index]) > 0.5
                for box in frame["detections"]
            )
            for frame, (_, objects) in zip(frames[::5], scenes, strict=True)
        ]
        assert np.mean(is_detected) >= 0.7, name


def test_sonar_walkthrough_locates_the_wreck(unpack_dataset, oracle_directory):
    shutil.copy(oracle_directory / "yolov8n-voc.pt", "best.pt")
    shutil.copy(unpack_dataset("side-scan") / "wreck.xtf", "wreck.xtf")
    wreck_boxes = np.array([[1024 + 150, 165, 1024 + 570, 400]], float)

    def annotate(sample):
        _, top, left = (int(part.lstrip("xywreck") or 0) for part in sample.path.stem.split("_"))
        boxes, visible_fractions = clip_boxes(wreck_boxes - [left, top, left, top], *sample.size)
        add_boxes(sample, 0, boxes[visible_fractions > 0.05])

    run_walkthrough("walkthrough-sonar.md", annotate, {"train": ["--epochs", "24"]})
    top_feature, *_ = json.loads(Path("runs/contacts/contacts.geojson").read_text())["features"]
    contact = top_feature["properties"]
    box = np.array([contact[key] for key in ("x1", "y1", "x2", "y2")])
    assert compute_ioa(box, wreck_boxes[0]) > 0.7 and compute_ioa(wreck_boxes[0], box) > 0.25
    # At ping 281 the sensor is at this position and heads 345 degrees, with the wreck to starboard.
    bearing, _, distance_metres = pyproj.Geod(ellps="WGS84").inv(
        -68.82817, 48.44571, *top_feature["geometry"]["coordinates"]
    )
    assert distance_metres < 15 and bearing == pytest.approx(75, abs=45)
