"""yolore's commands and methods on imported Ultralytics checkpoints."""

import csv
from pathlib import Path

import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    calibrate_batch_norm,
    have_same_weights,
    mark_thorough,
)
from support.ultralytics_runner import requires_ultralytics

import yolore
from yolore.datasets.synthetic import write_synthetic_dataset

pytestmark = requires_ultralytics


def read_last_losses(run):
    return list(csv.DictReader((run.folder / "results.csv").read_text().splitlines()))[-1]


@pytest.mark.parametrize(
    "case",
    ["yolo26n+fused", mark_thorough("yolo11n+grey"), mark_thorough("yolo12n"), mark_thorough("yolo26n-p6")],
)
def test_imported_model_works_in_every_command(case, get_checkpoint, dataset):
    model = yolore.load(get_checkpoint(case), OLD_CLASSES)
    options = {"epochs": 1, "imgsz": 64, "device": "cpu"}
    assert model.val(dataset).classes.keys() & OLD_CLASSES
    assert not have_same_weights(model, model.train(dataset, classes=OLD_CLASSES, batch=4, **options).model)
    extended = model.extend(dataset, old_data=dataset, method="frozen", **options)
    assert (
        extended.classes == [*OLD_CLASSES, *NEW_CLASSES]
        and len(extended.model.predict(dataset / "grey")) == 4
    )
    assert float(read_last_losses(model.distill(dataset, model="yolo11n", **options))["pkd"]) > 0


@pytest.mark.thorough
def test_attention_and_greyscale_models_export_with_dynamic_axes(get_checkpoint):
    """`export` itself compares the file with PyTorch."""
    for case in "yolo12n", "yolo11n+grey":
        model = yolore.Model(case, calibrate_batch_norm(yolore.load(get_checkpoint(case)).detector))
        file = model.export(out=f"{case}.onnx").model
        assert yolore.load(file).get_runtime("cpu").input_size is None


@pytest.mark.parametrize(
    ("method", "loss_key"),
    [
        ("erd", "erd_reg"),
        ("hybrid", "lwf_reg"),
        mark_thorough("finetune", "l1"),
        mark_thorough("lwf", "lwf"),
        mark_thorough("rclpod", "features"),
        mark_thorough("yolo-lwf", "lwf_reg"),
    ],
)
def test_every_extend_method_works_on_yolo26(method, loss_key, get_checkpoint, dataset):
    model = yolore.load(get_checkpoint("yolo26n+loss"), OLD_CLASSES)
    new_dataset = write_synthetic_dataset(Path("new"), NEW_CLASSES, 8, 2, 64, seed=4)
    run = model.extend(
        new_dataset, old_data=dataset, method=method, epochs=1, batch=4, imgsz=64, device="cpu"
    )
    assert float(read_last_losses(run)[loss_key]) > 0
    initial_weight, trained_weight = (
        version.detector.heads[0].one_to_one.regressors[0].weight for version in (model, run.model)
    )
    assert not torch.equal(initial_weight, trained_weight)


@pytest.mark.parametrize(
    ("teacher", "offline"),
    [("yolov8n-p2", False), mark_thorough("yolo26n+loss", False), ("yolo26n-p6", True)],
)
def test_yolo26_student_distils_from_every_teacher(teacher, offline, get_checkpoint, dataset):
    model = yolore.load(get_checkpoint(teacher), OLD_CLASSES)
    run = model.distill(dataset, model="yolo26n", offline=offline, epochs=1, imgsz=64, device="cpu")
    assert float(read_last_losses(run)["kd_box"]) > 0
