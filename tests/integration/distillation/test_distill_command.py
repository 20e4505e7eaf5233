"""The options and the files of `distill`."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.helpers import NEW_CLASSES, build_test_detector, have_same_weights
from support.toy_onnx import write_constant_model

import yolore
from yolore import YoloreError
from yolore.training.trainer import Trainer


@pytest.mark.parametrize(
    ("teacher_name", "options", "message"),
    [
        ("yolov8n", {"method": "yolox-kd"}, "needs YOLOX's outputs"),
        ("yolox-nano", {"method": "yolox-kd", "classes": "disc"}, "always zero for one class"),
        ("yolov8n", {"offline": True, "mosaic": 1}, "cannot be combined with mosaic="),
        ("yolov8n", {"classes": "star"}, "would teach nothing"),
    ],
)
def test_invalid_options_are_rejected_before_any_file_is_written(
    teacher_name, options, message, tiny_dataset
):
    teacher = yolore.Model("teacher", build_test_detector(teacher_name).eval())
    with pytest.raises(YoloreError, match=message):
        teacher.distill(tiny_dataset, **options)
    assert not Path("runs").exists()


def test_speedup_rejects_an_onnx_teacher(tiny_dataset):
    teacher = write_constant_model(np.zeros((5, 84)), {"names": "['disc']"})
    with pytest.raises(YoloreError, match="must be a checkpoint"):
        yolore.distill(teacher=teacher, data=tiny_dataset, speedup=2)


def test_method_file_has_the_resolved_settings(tiny_dataset):
    teacher = yolore.Model("teacher", build_test_detector("yolov8n").eval())
    run = teacher.distill(tiny_dataset, model="yolov8n", method="dense:feature_gain=0", conf=0.4, epochs=1)
    saved = json.loads((run.folder / "method.json").read_text())
    assert saved["method"] == "dense" and saved["pseudo_labels"]["conf"] == 0.4
    assert saved["settings"] == {"cls_gain": 1, "box_gain": 4, "feature_gain": 0, "object_share": 0.3}


def test_control_has_the_initial_weights_and_step_count_of_the_student(
    yolov8_run, tiny_dataset, old_data, monkeypatch
):
    initial_models, initialize_trainer = [], Trainer.__init__

    def record_initial_model(self, stage, *arguments, **options):
        initial_models.append(yolore.Model("initial", copy.deepcopy(stage.student)))
        initialize_trainer(self, stage, *arguments, **options)

    monkeypatch.setattr(Trainer, "__init__", record_initial_model)
    unlabelled_directory = Path("unlabelled/train")
    unlabelled_directory.mkdir(parents=True)
    for path in sorted(old_data.glob("images/train/*"))[:20]:
        shutil.copy(path, unlabelled_directory)
    epochs = []
    options = {"model": "yolox-nano", "epochs": 1, "batch": 8, "on_epoch": epochs.append}
    run = yolov8_run.model.distill([tiny_dataset, unlabelled_directory], control=True, **options)
    assert len(initial_models) == 2 and have_same_weights(*initial_models)
    assert [(epoch.stage, epoch.images) for epoch in epochs] == [("", 32), ("control", 16), ("control", 16)]
    assert not have_same_weights(yolore.load(run.folder / "control"), run.model)
    assert (run.folder / "control/results.csv").read_text().startswith("epoch,iou,obj,cls,l1,lr")
    # The comparison excludes the student's two additional classes. No validation image has a square.
    scored_classes = ["disc", "triangle"]
    assert [(row.role, row.classes) for row in run.comparison] == [
        (role, scored_classes) for role in ("teacher", "student", "control")
    ]
    assert run.comparison[0].map50 == yolov8_run.model.val(tiny_dataset).map50
    assert list(run.metrics.classes) == scored_classes + NEW_CLASSES
