"""ONNX export: its verification against PyTorch, fixed shapes and INT8."""

import copy
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support.helpers import (
    OLD_CLASSES,
    build_test_detector,
    calibrate_batch_norm,
    write_file,
    write_test_image,
)
from support.tiny_checkpoints import create_tiny_detector
from support.toy_onnx import METADATA, write_constant_model

import yolore
from yolore import YoloreError
from yolore.formats import onnx as onnx_format
from yolore.models.detector import Detector
from yolore.models.graph import LayerGraph
from yolore.structures.preprocessing import Preprocessing


@pytest.mark.parametrize(("gain", "error", "expected"), [(0, 0, True), (0, 0.007, False), (1e3, 0.007, True)])
def test_tolerance_grows_with_the_rounding_error_of_the_network(gain, error, expected):
    output = np.zeros((6, 84), np.float32)
    output[:4] = 5000

    def run_network(inputs):
        """Return boxes that change by `gain` times the relative change of the mean of `inputs`."""
        brightness = inputs.double().mean()
        brightness_history.append(brightness)
        return torch.tensor(output[None]) * (1 + gain * (brightness / brightness_history[0] - 1)).float()

    brightness_history = []
    exported = copy.copy(output)
    exported[2, :4] *= 1 + error
    file = Path(write_constant_model(exported, METADATA))
    assert onnx_format._matches_pytorch(run_network, file, 1, 64, 64) == expected


@pytest.mark.thorough
def test_yolox_exports_after_one_epoch(tiny_dataset):
    run = yolore.train(model="yolox-nano", data=tiny_dataset, epochs=1, imgsz=64, batch=4, device="cpu")
    assert yolore.load(run.model.export().model).names == run.model.names


def test_int8_reports_the_classes_that_the_data_does_not_label(capfd):
    """The model detects a disc and a square in each image, and never a triangle."""
    first, second = (
        create_tiny_detector(OLD_CLASSES[:1], bin_count=1),
        create_tiny_detector(OLD_CLASSES[1:], bin_count=1),
    )
    heads = [*first.heads, *second.heads]
    for head in heads:
        head.classifiers[0].bias.data[0] = 3
    graphs = [first.trunk, LayerGraph(first.trunk).set_levels(neck=first.trunk.neck)]
    model = Detector(first.architecture, graphs, heads, OLD_CLASSES, Preprocessing(32)).eval()
    write_test_image("set/images/a.png", (32, 32))
    write_file("set/labels/a.txt", "0 0.5 0.5 1 1\n")
    data = write_file("set/data.yaml", "train: images\nval: images\nnames: [disc]\n")
    run = yolore.Model("m", model).export(out="m.onnx", int8=True, data=data, shape=32)
    assert [row["map50"] for row in run.comparison] == [1, 1]
    assert {name: list(counts) for name, counts in run.agreement.items()} == {"square": [1, 1]}
    assert run.unchecked_classes == ["triangle"] and "only the 1 of 3 classes" in capfd.readouterr().err


def test_fixed_shape_export_runs_in_opencv():
    model = calibrate_batch_norm(build_test_detector("yolo26n"))
    file = yolore.Model("m", model).export(out="m.onnx", shape=(64, 96)).model
    images, network = torch.rand(1, 3, 64, 96), cv2.dnn.readNetFromONNX(str(file))
    network.setInput(images.numpy())
    np.testing.assert_allclose(network.forward(), model(images).detach(), rtol=1e-2, atol=1e-3)
    assert yolore.load(file).get_runtime("cpu").input_size == (96, 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"int8": True, "out": "a.onnx"}, "must be given together"),
        ({"int8": True, "data": ".", "out": "a.pt"}, "writes an .onnx file"),
    ],
)
def test_int8_requires_data_and_an_onnx_path(options, message):
    with pytest.raises(YoloreError, match=message):
        yolore.Model("m", create_tiny_detector()).export(**options)
