"""Importing checkpoints, initialising models from them, and saving in each format."""

import sys
from pathlib import Path

import pytest
import torch
from support.helpers import (
    build_test_detector,
    have_same_weights,
    list_file_names,
    write_file,
)
from torch import nn

import yolore
from yolore import YoloreError
from yolore.formats import initialization, saving
from yolore.formats.pickle_writer import create_module_stub, serialize_with_stubs
from yolore.formats.ultralytics import writing


def test_imported_model_keeps_its_names_imgsz_and_licence(oracle_directory):
    model = yolore.load(oracle_directory / "yolov8n-voc.pt")
    model.save("copy.safetensors")
    reloaded = yolore.load("copy.safetensors")
    assert have_same_weights(model, reloaded)
    assert (reloaded.names[14], reloaded.detector.preprocessing.imgsz) == ("person", 320)
    assert reloaded.detector.origins[0].licence.startswith("AGPL") and "ultralytics" not in sys.modules


def test_yolox_checkpoint_needs_class_names_to_be_extended(oracle_directory, tiny_dataset):
    path = oracle_directory / "yolox-nano-swdd.pth"
    assert yolore.load(path, ["wall", "noWall"]).names == {0: "wall", 1: "noWall"}
    with pytest.raises(YoloreError, match="needs 2 names"):
        yolore.load(path, "wall")
    with pytest.raises(YoloreError, match="names="):
        yolore.extend(model=path, data=tiny_dataset)


def test_plain_yolox_initializes_a_vit_model():
    plain = build_test_detector("yolox-nano")
    vit_state = initialization.initialize_from_detector("yolox-nano-vit", plain, "plain").state_dict()
    plain_state = plain.state_dict()
    assert all("trunk.blocks.9.inner." in key for key in plain_state.keys() ^ vit_state.keys())
    assert all(torch.equal(vit_state[key], plain_state[key]) for key in plain_state.keys() & vit_state.keys())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda layers: layers[2].m[0].add_module("gate", nn.Sigmoid()),
            "layer 2: .*Bottleneck with the members cv1, cv2, gate",
        ),
        (lambda layers: setattr(layers[1], "act", nn.Tanh()), "layer 1: unknown activation 'Tanh'"),
        (lambda layers: setattr(layers[1], "bn", nn.GroupNorm(2, 32)), "layer 1: .*GroupNorm"),
        (
            lambda layers: setattr(layers[11], "f", [-1, 4]),
            "layer 11: .*concatenates feature maps of different strides",
        ),
        (lambda layers: setattr(layers[11], "f", [-1, 15]), "layer 11 has the inputs .*only earlier layers"),
        (
            lambda layers: layers.__setitem__(4, create_module_stub("elsewhere.Ghost")),
            "layer 4: unsupported block Ghost",
        ),
    ],
)
def test_modified_block_is_rejected(change, message):
    model = writing._build_model_stub(build_test_detector("yolov8n"), {})
    change(model.model)
    write_file("changed.pt", serialize_with_stubs({"model": model}))
    with pytest.raises(YoloreError, match=rf"changed\.pt: {message}"):
        yolore.load("changed.pt")


def test_imported_weights_initialize_a_named_model():
    parent = build_test_detector("yolo11n")
    yolore.Model("parent", parent).save("parent.pt")
    imported = yolore.load("parent.pt").detector
    yolo11, yolo26 = (
        initialization.initialize_from_detector(name, imported, "parent.pt")
        for name in ("yolo11n", "yolo26n")
    )
    torch.testing.assert_close(yolo11.state_dict(), parent.state_dict())
    torch.testing.assert_close(yolo26.trunk.blocks[:9].state_dict(), parent.trunk.blocks[:9].state_dict())
    assert yolo26.heads[0].one_to_one is not None
    with pytest.raises(YoloreError, match="is a yolo11n, not a yolo11s"):
        initialization.initialize_from_detector("yolo11s", imported, "parent.pt")


def test_file_suffix_selects_the_format():
    model = yolore.Model("m", build_test_detector("yolo11n"))
    model.save("m.pt")
    assert "ultralytics.nn.tasks.DetectionModel" in torch.serialization.get_unsafe_globals_in_checkpoint(
        "m.pt"
    )
    assert saving.save_ultralytics_copy(model.detector, Path("a.safetensors")) is None
    assert saving.save_ultralytics_copy(yolore.load("m.pt").detector, Path("b.safetensors")) == Path("b.pt")
    assert yolore.export(model="b.pt", out="c.pt", imgsz=96).model == Path("c.pt")
    assert yolore.load("c.pt").detector.preprocessing.imgsz == 96
    for options in {"out": "c.pt"}, {"out": "d.pth"}, {"out": "d.pt", "shape": 64}, {"shape": (64, 50)}:
        with pytest.raises(YoloreError, match=r"out=|shape="):
            yolore.export(model="m.pt", **options)
    assert list_file_names(".") == ["b.pt", "c.pt", "m.pt"]


@pytest.mark.parametrize(
    ("name", "backbone", "reason"),
    [("yolox-nano", None, "objectness"), ("yolov8n", "resnet10t", "timm backbone")],
)
def test_model_that_ultralytics_cannot_represent_is_rejected_with_the_reason(name, backbone, reason):
    with pytest.raises(YoloreError, match=rf"m\.pt: not written, because .*{reason}"):
        yolore.Model("m", build_test_detector(name, backbone=backbone)).save("m.pt")
    assert not list_file_names(".")
