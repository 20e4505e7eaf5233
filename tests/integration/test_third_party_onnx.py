"""ONNX files of other programs as teachers, and against reference outputs."""

import csv

import numpy as np
from support.helpers import (
    write_file,
    write_test_image,
)
from support.toy_onnx import (
    METADATA,
    write_constant_model,
    write_yolov5_model,
)

import yolore


def test_yolov5_export_works_in_val_and_distill():
    model = yolore.load(write_yolov5_model({"names": METADATA["names"], "stride": "32"}))
    for index in range(4):
        write_test_image(f"unlabelled/{index}.png", (64, 64))
        write_test_image(f"dataset/images/{index}.png", (64, 64))
        write_file(f"dataset/labels/{index}.txt", f"0 0.5 0.5 {20 / 64} {10 / 64}")
    assert model.val(write_file("dataset/data.yaml", "train: images\nval: images\nnames: [red]"))["map"] == 1
    run = model.distill("unlabelled", model="yolov8n", epochs=1, batch=4, device="cpu")
    losses = next(csv.DictReader((run.folder / "results.csv").read_text().splitlines()))
    assert run.classes == ["red", "blue"] and float(losses["box"]) > 0


def test_reference_yolox_output_decodes_to_the_checkpoint_detections(oracle_directory):
    reference = np.load(oracle_directory / "yolox-nano-swdd.npz")
    image = reference["images_bgr"][0].astype(np.uint8)
    image = image.transpose(1, 2, 0) if len(image) == 3 else image
    (actual,) = yolore.load(write_constant_model(reference["output"][0], {}, image.shape[:2]))(
        image, conf=0.01
    )
    (expected,) = yolore.load(oracle_directory / "yolox-nano-swdd.pth")(image, conf=0.01)
    assert len(expected) > 0
    np.testing.assert_allclose(actual.boxes.data, expected.boxes.data, rtol=1e-3, atol=0.01)
