"""The metrics of `val`, against reference implementations and against `predict`."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support.helpers import mark_thorough, write_file, write_test_image
from support.toy_onnx import write_constant_model

import yolore

COCO_METRIC_KEYS = ["map", "map50", "map75", "map_small", "map_medium", "map_large", "ar1", "ar10", "ar100"]


def test_coco_metrics_match_the_reference_example(oracle_directory):
    metrics = yolore.val(
        data=oracle_directory / "coco-truth.json", predictions=oracle_directory / "coco-detections.json"
    )
    expected = [0.504581, 0.696973, 0.572982, 0.585626, 0.519400, 0.501398, 0.386813, 0.593680, 0.595353]
    assert [metrics[key] for key in COCO_METRIC_KEYS] == pytest.approx(expected, abs=5e-6)
    assert metrics.protocol == "coco"


@pytest.mark.parametrize(("image_count", "tolerance"), [(100, 0.06), mark_thorough(2000, 0.015)])
def test_reference_checkpoint_has_its_known_voc_map(image_count, tolerance, oracle_directory, unpack_dataset):
    model = yolore.load(oracle_directory / "yolov8n-voc.pt")
    metrics = model.val(unpack_dataset("voc07-320"), fraction=image_count / 2000)
    assert metrics.protocol == "voc" and metrics.images == image_count
    assert metrics.map50 == pytest.approx(0.445, abs=tolerance)


@given(seed=st.integers(0, 2**31))
def test_coco_metrics_match_pycocotools(seed):
    rng, annotations, results = np.random.default_rng(seed), [], []
    for annotation_id in range(1, 40):
        box = [*rng.uniform(20, 200, 2), *rng.uniform(10, 150, 2)]
        ids = {"image_id": int(rng.integers(4)), "category_id": int(rng.choice([3, 7]))}
        is_crowd = int(annotation_id % 9 == 0)
        annotations.append(
            ids | {"id": annotation_id, "bbox": box, "area": box[2] * box[3], "iscrowd": is_crowd}
        )
        results += [
            ids | {"bbox": list(box * rng.uniform(0.85, 1.15, 4)), "score": rng.random()}
            for _ in range(rng.integers(3))
        ]
    images = [{"id": index, "file_name": f"{index}.jpg", "width": 400, "height": 400} for index in range(4)]
    categories = [{"id": 3, "name": "a"}, {"id": 7, "name": "b"}]
    labels_path = write_file(
        "val.json", {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    )
    metrics = yolore.val(data=labels_path, predictions=write_file("results.json", results))
    reference = COCOeval(coco := COCO(str(labels_path)), coco.loadRes("results.json"), "bbox")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    actual = [-1 if metrics[key] is None else metrics[key] for key in COCO_METRIC_KEYS]
    assert actual == pytest.approx(reference.stats[:9], abs=1e-9)


def test_classes_are_matched_by_name(yolov8_run, old_data):
    detector = yolov8_run.model.detector.with_classes(["triangle", "extra", "disc"])
    classes = yolore.Model("reordered", detector).val(old_data).classes
    assert classes == {name: yolov8_run.metrics.classes[name] for name in ("triangle", "disc")}


def test_data_without_any_model_class_is_rejected(new_data):
    model = yolore.load(write_constant_model(np.zeros((5, 84)), {"names": "['disc']"}))
    with pytest.raises(yolore.YoloreError, match="matched by name"):
        model.val(new_data)


def test_saved_predictions_give_the_same_map_as_the_model(yolov8_run, old_data):
    metrics = yolov8_run.model.val(old_data, out="scored")
    assert json.loads(Path("scored/metrics.json").read_text())["map"] == metrics.map
    assert yolore.val(data=old_data, predictions="scored/predictions.json").map == pytest.approx(metrics.map)


def test_counts_match_predict_and_unscored_classes_are_reported(capfd):
    output = np.zeros((7, 84))
    output[:, 0] = 32, 32, 32, 32, 0.9, 0.8, 0
    model = yolore.load(write_constant_model(output, {"names": "['square', 'crate', 'disc']"}))
    write_test_image("data/a.png", (64, 64))
    write_file("data/classes.txt", "Square\ncrate\ndrum")
    write_file("data/a.txt", "0 0.5 0.5 0.5 0.5\n1 0.5 0.5 0.5 0.5\n2 0.1 0.1 0.1 0.1")
    metrics = model.val("data", split="all")
    assert list(model("data")[0].detections.names) == ["square"]
    assert (metrics.map50, metrics.tp, metrics.recall) == (1, 1, 0.5)
    assert metrics.not_in_model == ["drum"]
    stderr = capfd.readouterr().err
    assert "rename=): drum" in stderr and "no label of them: disc" in stderr


def test_counts_on_tiles_match_predict():
    # Each tile has a high-score box that its right edge truncates, and a wide low-score one at its left edge.
    output = np.zeros((5, 84))
    output[:, :2] = np.transpose([[56, 30, 16, 20, 0.9], [20, 30, 40, 20, 0.1]])
    model = yolore.load(write_constant_model(output, {"names": "['wall']"}))
    write_test_image("data/a.png", (112, 64))
    write_file("data/classes.txt", "wall")
    boxes = model("data", tile=64)[0].boxes.xywhn.tolist()
    write_file("data/a.txt", "".join(f"0 {x} {y} {width} {height}\n" for x, y, width, height in boxes))
    metrics = model.val("data", split="all", tile=64)
    assert (len(boxes), metrics.tp, metrics.fp) == (2, 2, 0) and metrics.map50 < 1
