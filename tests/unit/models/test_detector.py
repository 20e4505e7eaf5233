"""Class changes, branches and preprocessing of `Detector`."""

from dataclasses import replace

import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
)

from yolore.models.blocks import Conv
from yolore.models.graph import LayerGraph

MODEL_NAMES = ["yolov8n", "yolo26n", "yolox-nano"]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_with_classes_keeps_the_weights_of_each_name(name):
    model, images = build_test_detector(name).eval(), torch.rand(1, 3, 64, 96)
    remapped = model.with_classes(["new", OLD_CLASSES[2], OLD_CLASSES[0]]).eval()
    torch.testing.assert_close(remapped(images)[:, [0, 1, 2, 3, 6, 5]], model(images)[:, [0, 1, 2, 3, 4, 6]])


def test_imgsz_is_rounded_up_to_the_largest_stride():
    model = build_test_detector("yolov8n")
    branch = LayerGraph(model.trunk)
    branch.set_levels(neck=[branch.add(Conv(256, 8, 3, 2))])
    model = model.add_branch(NEW_CLASSES, branch)
    model.preprocessing = replace(model.preprocessing, imgsz=96, stride=32)
    assert (model.preprocessing.imgsz, model.preprocessing.stride) == (128, 64)
