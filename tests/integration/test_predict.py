"""`predict` with trained models, and with their ONNX exports."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import supervision as sv
import torch
import torchvision.ops as ops
from PIL import Image
from support.helpers import (
    OLD_CLASSES,
    build_test_detector,
    list_objects_by_stem,
    mark_thorough,
    write_file,
)

import yolore
from yolore.datasets.images import write_image
from yolore.datasets.reading import read_dataset
from yolore.datasets.synthetic import generate_scene
from yolore.structures import boxes


@pytest.fixture
def scene_objects():
    """Write a non-square image with two shapes to scene.png, and return its objects."""
    pixels, objects = generate_scene(np.random.default_rng(3), ["disc", "triangle"], 200)
    write_image(Path("scene.png"), np.pad(pixels, ((0, 0), (0, 37), (0, 0)), "edge"))
    return objects


def list_detection_records(results):
    return [result.to_record()["detections"] for result in results]


@pytest.mark.parametrize("run_fixture", ["yolov8_run", mark_thorough("yolox_run")])
def test_boxes_are_in_source_coordinates(run_fixture, scene_objects, request):
    (result,) = request.getfixturevalue(run_fixture).model.predict("scene.png", conf=0.05, iou=0.4)
    assert result.orig_shape == (200, 237) and result.plot().shape == (200, 237, 3)
    for box, name, *_ in scene_objects:
        class_boxes = result.boxes[result.boxes.cls == OLD_CLASSES.index(name)]
        assert boxes.compute_iou(class_boxes.xyxy[0], torch.tensor(box)) > 0.4
        centre_error = class_boxes.xywh[0, :2] - boxes.compute_centres(torch.tensor(box))
        assert centre_error.abs().max() < 10  # The padding is 18.
    torch.testing.assert_close(result.boxes.xywh, ops.box_convert(result.boxes.xyxy, "xyxy", "cxcywh"))
    assert np.array_equal(cv2.imread(result.save("drawn.png")), result.plot())


def test_path_pil_image_and_array_give_equal_detections(yolov8_run, scene_objects):
    with Image.open("scene.png") as image:
        results = [
            list_detection_records(yolov8_run.model.predict(source))
            for source in (Path("scene.png"), "*.png", image, cv2.imread("scene.png"))
        ]
    assert results[0][0] and all(result == results[0] for result in results)


def test_supervision_converts_results(yolov8_run, scene_objects):
    (result,) = yolov8_run.model.predict("scene.png", conf=0.4, iou=0.4)
    detections = sv.Detections.from_ultralytics(result)
    assert np.array_equal(detections.xyxy, result.boxes.xyxy)
    assert set(detections["class_name"]) == {"disc", "triangle"}
    assert sv.BoxAnnotator().annotate(result.orig_img.copy(), detections).shape == (200, 237, 3)
    assert len(sv.Detections.from_ultralytics(yolov8_run.model.predict("scene.png", conf=1)[0])) == 0


def test_directory_skips_unreadable_files_and_outputs_do_not_collide(yolov8_run, scene_objects, capfd):
    for name in "a.png", "a.jpg", "deep/a.png":
        write_file(f"in/{name}", Path("scene.png").read_bytes())
    write_file("in/empty.jpg", b"")
    write_file("in/broken.mp4", b"junk")
    write_file("in/._a.jpg", b"metadata")
    results = yolov8_run.model.predict("in", out="out", save=True, save_txt=True, save_coco=True)
    records = [json.loads(record) for record in Path("out/detections.jsonl").read_text().splitlines()]
    assert [Path(record["source"]).as_posix() for record in records] == [
        "in/a.jpg",
        "in/a.png",
        "in/deep/a.png",
    ]
    assert [record["detections"] for record in records] == list_detection_records(results)
    assert results[2].plot().shape == (200, 237, 3)
    stderr = capfd.readouterr().err
    assert "empty.jpg" in stderr and "broken.mp4" in stderr and len(results.summary["skipped"]) == 2
    assert len(list(Path("out/annotated").rglob("*.*"))) == 3 == len(list(Path("out/labels").rglob("a*.txt")))
    expected = [(entry["name"], entry["xyxy"]) for entry in records[0]["detections"]]
    assert list_objects_by_stem(read_dataset("out/annotations.json").get_split("all"))["a"] == expected
    shutil.copy("scene.png", "out/labels/a.png")
    label_objects = list_objects_by_stem(read_dataset("out/labels").get_split("all"))["a"]
    np.testing.assert_allclose([box for _, box in label_objects], [box for _, box in expected], atol=0.02)


def test_thread_count_and_batch_size_do_not_change_results(yolov8_run, tiny_dataset):
    def predict_boxes(thread_count, batch_size):
        torch.set_num_threads(thread_count)
        results = list(yolov8_run.model.predict(tiny_dataset / "images/train", batch=batch_size))
        assert torch.get_num_threads() == thread_count
        return [result.boxes.xyxy for result in results]

    original_thread_count = torch.get_num_threads()
    torch.testing.assert_close(
        predict_boxes(2, 3), predict_boxes(original_thread_count, 16), rtol=0, atol=1e-3
    )


def test_tiling_detects_objects_lost_by_downscaling(yolov8_run):
    rng = np.random.default_rng(0)
    scenes = [generate_scene(rng, ["disc"], 64) for _ in range(15)]
    wide_image = np.hstack([pixels for pixels, _ in scenes])
    expected_boxes = torch.tensor(
        np.array([objects["box"][0] + [64 * index, 0] * 2 for index, (_, objects) in enumerate(scenes)])
    )

    def count_matches(**options):
        result = yolov8_run.model.predict(wide_image, conf=0.4, iou=0.4, **options)[0]
        return (boxes.compute_iou(result.boxes.xyxy[:, None], expected_boxes) > 0.5).sum(0).tolist()

    assert count_matches(tile=64) == [1] * 15 and sum(count_matches()) == 0


def assert_same_detections(first_model, second_model, sources, **options):
    detection_count = 0
    for expected, actual in zip(
        first_model.predict(sources, **options), second_model.predict(sources, **options), strict=True
    ):
        assert expected.boxes.cls.tolist() == actual.boxes.cls.tolist()
        torch.testing.assert_close(expected.boxes.xyxy, actual.boxes.xyxy, rtol=0, atol=0.1)
        detection_count += len(expected)
    assert detection_count > 0


@pytest.mark.parametrize("kind", ["branched_run", mark_thorough("yolox_run"), mark_thorough("timm")])
def test_onnx_export_matches_pytorch_detections(kind, scene_objects, tiny_dataset, request):
    if kind == "timm":
        model = yolore.Model(
            "timm", build_test_detector("yolov8n", backbone="mobilenetv4_conv_small").train()
        )
        for _ in range(60):
            model.detector(torch.rand(2, 3, 64, 64))
    else:
        model = request.getfixturevalue(kind).model
    exported_model = yolore.load(model.export(out="m.onnx").model)
    assert_same_detections(
        model, exported_model, ["scene.png", cv2.imread("scene.png")[:90]], conf=0, max_det=3
    )
    assert exported_model.val(tiny_dataset).map == pytest.approx(model.val(tiny_dataset).map, abs=1e-3)
    graph = onnx.load("m.onnx").graph
    layout = [
        (value.name, [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim])
        for value in (*graph.input, *graph.output)
    ]
    assert layout == [
        ("images", ["batch", 3, "height", "width"]),
        ("output0", ["batch", 4 + len(model.names), "anchors"]),
    ]
    assert exported_model.names == model.names and b"site-packages" not in Path("m.onnx").read_bytes()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("file_name", "dataset_name"), [("yolov8n-voc.pt", "coco-tiny"), ("yolox-nano-swdd.pth", "side-scan")]
)
def test_onnx_export_matches_pytorch_on_real_non_square_images(
    file_name, dataset_name, oracle_directory, unpack_dataset
):
    model = yolore.load(oracle_directory / file_name)
    images = [cv2.imread(path)[:400] for path in sorted(unpack_dataset(dataset_name).glob("*/*.??g"))[:8]]
    assert_same_detections(model, yolore.load(model.export(out="m.onnx").model), images)
