"""Outputs, losses and IoU variants, compared with those of reference implementations."""

import numpy as np
import pytest
import torch
import torchvision.ops as ops
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import (
    make_test_batch,
)

import yolore
from yolore.models.fusion import fuse_conv_bn
from yolore.structures import boxes


def test_yolov8_matches_the_reference(oracle_directory):
    expected = np.load(oracle_directory / "yolov8n-voc.npz")
    model = yolore.load(oracle_directory / "yolov8n-voc.pt").detector
    images = torch.tensor(expected["images_rgb"]).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        for network in model, fuse_conv_bn(model):
            np.testing.assert_allclose(network(images), expected["output0"], rtol=1e-3, atol=1e-7)
        losses = model.build_network().compute_loss(
            model.build_network()(images), make_test_batch(images, expected["labels"], 20)
        )
    np.testing.assert_allclose(list(losses.values()), expected["loss_box_cls_dfl"], rtol=1e-4)


def test_yolox_matches_the_reference(oracle_directory):
    expected = np.load(oracle_directory / "yolox-nano-swdd.npz")
    network = yolore.load(oracle_directory / "yolox-nano-swdd.pth").detector.build_network()
    images = torch.tensor(expected["images_bgr"]).flip(-1).permute(0, 3, 1, 2) / 255
    with torch.no_grad():
        outputs = network(images)
        losses = network.compute_loss(outputs, make_test_batch(images, expected["labels"], 2))
    actual = torch.cat([outputs.regression, outputs.objectness.sigmoid(), outputs.logits.sigmoid()], -1)
    np.testing.assert_allclose(actual, expected["output"], rtol=1e-3, atol=1e-5)
    np.testing.assert_allclose(list(losses.values()), [*expected["loss_iou_obj_cls"], 0], rtol=1e-4)


BOX_STRATEGY = st.tuples(*[st.floats(0, 100)] * 2, *[st.floats(1, 100)] * 2).map(
    lambda xywh: torch.tensor([[xywh[0], xywh[1], xywh[0] + xywh[2], xywh[1] + xywh[3]]], dtype=torch.float64)
)


@given(BOX_STRATEGY, BOX_STRATEGY)
def test_iou_variants_match_torchvision(first, second):
    pairs = (
        (boxes.compute_iou, ops.box_iou),
        (boxes.compute_diou, ops.distance_box_iou),
        (boxes.compute_ciou, ops.complete_box_iou),
    )
    for compute_actual, compute_expected in pairs:
        assert compute_actual(first, second).item() == pytest.approx(
            compute_expected(first, second).item(), abs=1e-5
        )
