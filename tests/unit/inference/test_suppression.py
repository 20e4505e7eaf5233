"""Non-maximum suppression and the selection of classes."""

import json

import numpy as np
import pytest
import torch
import torchvision.ops as ops
from hypothesis import given
from hypothesis import strategies as st
from support.toy_onnx import (
    draw_color_cells,
    write_constant_model,
)

import yolore
from yolore.inference import suppression

BLANK_IMAGE = draw_color_cells()


@given(seed=st.integers(0, 2**31), max_detections=st.sampled_from([2, 300]))
def test_batched_nms_matches_torchvision(seed, max_detections):
    rng = np.random.default_rng(seed)
    rectangles = rng.uniform(10, 60, (200, 4))
    scores = rng.random(200, np.float32)
    labels = rng.integers(3, size=200)
    corners = ops.box_convert(torch.tensor(rectangles), "xywh", "xyxy")
    expected = ops.batched_nms(corners, torch.tensor(scores).double(), torch.tensor(labels), 0.3)[
        :max_detections
    ]
    assert (
        suppression.batched_nms(corners.numpy(), scores, labels, 0.3, max_detections).tolist()
        == expected.tolist()
    )


@pytest.mark.parametrize(
    ("heads", "options", "expected"),
    [
        ([3], {}, ["square"]),
        ([3], {"multi_label": True}, ["square", "crate", "disc"]),
        ([1, 2], {}, ["square", "disc"]),
        ([1, 2], {"classes": ["Square", 0], "multi_label": True}, ["square", "disc"]),
    ],
)
def test_each_head_selects_its_classes_independently(heads, options, expected):
    output = np.zeros((7, 84))
    output[:, 0] = 32, 32, 20, 20, 0.3, 0.9, 0.8
    metadata = {"names": "['disc', 'square', 'crate']", "yolore": json.dumps({"heads": heads})}
    (result,) = yolore.predict(model=write_constant_model(output, metadata), source=BLANK_IMAGE, **options)
    assert list(result.detections.names) == expected
