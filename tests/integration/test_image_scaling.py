"""The scaling of high-bit-depth images in training, prediction and model files."""

import json
import lzma
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.helpers import (
    CPU,
    REPOSITORY_ROOT,
    build_test_detector,
    make_test_sample,
    mark_thorough,
    write_file,
)
from support.images import GREY_IMAGE, THERMAL_IMAGE
from support.toy_onnx import METADATA, write_color_detector

import yolore
from yolore import YoloreError
from yolore.distillation.scaling import match_scaling
from yolore.training.data.image_cache import ImageCache

THERMAL_LEVELS = {"adaptive": (0, 255), "bit-depth": (114, 120)}


@pytest.fixture
def thermal_path():
    cv2.imwrite("thermal.png", THERMAL_IMAGE)
    return Path("thermal.png")


def build_detector(scaling):
    model = build_test_detector("yolov8n").eval()
    model.preprocessing = replace(model.preprocessing, scaling=scaling)
    return model


@pytest.mark.parametrize("scaling", THERMAL_LEVELS)
def test_training_and_prediction_use_equal_pixels(scaling, thermal_path):
    model = build_detector(scaling)
    cached_pixels = ImageCache(
        [make_test_sample([], [], path=thermal_path, size=(64, 32))], model.preprocessing, CPU
    ).get_pixels(0)
    assert (cached_pixels.min(), cached_pixels.max()) == THERMAL_LEVELS[scaling]
    for result in yolore.Model("toy", model).predict([thermal_path, THERMAL_IMAGE], out="out"):
        assert np.array_equal(result.orig_img.reshape(-1, 3), cached_pixels)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt", mark_thorough(".onnx")])
@pytest.mark.parametrize("scaling", THERMAL_LEVELS)
def test_model_files_store_their_scaling(scaling, suffix):
    yolore.Model("toy", build_detector(scaling)).save(f"m{suffix}")
    assert yolore.load(f"m{suffix}").get_runtime("cpu").preprocessing.scaling == scaling


@pytest.mark.parametrize(
    ("metadata", "scaling"),
    [({}, "adaptive"), ({"yolore": json.dumps({"centred": True, "tile": None})}, "bit-depth")],
)
def test_legacy_onnx_export_uses_bit_depth_and_third_party_uses_adaptive(metadata, scaling):
    pixels = (
        yolore.load(write_color_detector(metadata=METADATA | metadata)).predict(THERMAL_IMAGE)[0].orig_img
    )
    assert (pixels.min(), pixels.max()) == THERMAL_LEVELS[scaling]


def test_legacy_model_preserves_its_scaling_with_new_classes():
    content = lzma.decompress((REPOSITORY_ROOT / "tests/formats/2/every-block.safetensors.xz").read_bytes())
    model = yolore.load(write_file("old.safetensors", content)).detector
    assert model.with_classes(["crate"]).preprocessing.scaling == "bit-depth"


def test_student_adopts_teacher_scaling_only_for_high_bit_depth_images(thermal_path):
    cv2.imwrite("uint8.png", GREY_IMAGE)
    uint8_images, thermal_images = (
        [make_test_sample([], [], path=path)] for path in (Path("uint8.png"), thermal_path)
    )
    legacy_model, student = build_detector("bit-depth"), build_detector("adaptive")
    with pytest.raises(YoloreError, match="export the teachers as ONNX"):
        match_scaling(legacy_model, [student], thermal_images)
    match_scaling(student, [legacy_model], uint8_images)
    assert student.preprocessing.scaling == "adaptive"
    match_scaling(student, [legacy_model], thermal_images)
    assert student.preprocessing.scaling == "bit-depth"
