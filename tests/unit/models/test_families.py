"""The parameter counts of the built-in models."""

import pytest
import torch
from support.helpers import (
    build_test_detector,
)


def count_parameters(name):
    with torch.device("meta"):
        return build_test_detector(name, list(map(str, range(80)))).parameter_count


def test_yolov8n_has_the_published_parameter_count():
    assert count_parameters("yolov8n") + 16 == 3_157_200  # The published count includes 16 constant weights.


@pytest.mark.parametrize(
    ("name", "millions"),
    {
        **{"yolov8s": "11.2", "yolov8m": "25.9", "yolov8l": "43.7", "yolov8x": "68.2"},
        **{"yolo11l": "25.4", "yolo11x": "57.0"},
        **{"yolox-nano": "0.91", "yolox-tiny": "5.06", "yolox-s": "9.0"},
        **{"yolox-m": "25.3", "yolox-l": "54.2", "yolox-x": "99.1"},
    }.items(),
)
def test_parameter_count_matches_the_published_millions(name, millions):
    assert f"{count_parameters(name) / 1e6:.{len(millions.partition('.')[2])}f}" == millions
