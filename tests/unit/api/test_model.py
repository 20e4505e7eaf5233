"""`Model` and its predictions, as a Python program uses them."""

import copy
import json
import pickle
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import build_test_detector, write_file
from support.toy_onnx import (
    draw_color_cells,
    get_cell_box,
    list_rounded_detections,
    write_color_detector,
    write_test_video,
)

import yolore
from yolore import YoloreError

IMAGE = draw_color_cells([(2, 3)], [(5, 6)])
IMAGE[..., 0] //= 2  # Gives the blue cell a lower confidence than the red one.


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@pytest.fixture(scope="module")
def torch_model():
    return yolore.Model("toy", build_test_detector("yolov8n").eval())


def test_boxes_are_tensors_once_pytorch_is_imported(model):
    boxes = model(IMAGE)[0].boxes
    assert torch.equal(boxes.xyxy, torch.tensor([get_cell_box(2, 3), get_cell_box(5, 6)]).float())
    assert type(boxes.cpu().numpy().xyxy) is np.ndarray and boxes.id is None
    assert [len(boxes[:1][torch.tensor([is_selected])]) for is_selected in (False, True)] == [0, 1]


def test_result_has_a_summary_and_timings(model):
    (result,) = model(IMAGE)
    box = {"x1": 8 / 64, "y1": 16 / 64, "x2": 32 / 64, "y2": 40 / 64}
    expected = {"name": "red", "class": 0, "confidence": 0.9, "box": box}
    assert result.summary(normalize=True, decimals=3)[0] == expected
    assert json.loads(result.to_json()) == result.summary()
    assert list_rounded_detections(result[1]) == list_rounded_detections(result)[1:]
    assert list(result.speed) == ["preprocess", "inference", "postprocess"] and min(result.speed.values()) > 0


def test_result_is_displayed_and_saved_as_an_image(model, monkeypatch):
    results = model(IMAGE)
    (result,) = results
    assert cv2.imdecode(np.frombuffer(result._repr_jpeg_(), np.uint8), 1).shape == IMAGE.shape
    assert "image0: 1 red, 1 blue" in results._repr_html_()
    shown_images = []
    monkeypatch.setattr(Image.Image, "show", lambda image, title: shown_images.append(np.asarray(image)))
    result.show()
    assert np.array_equal(shown_images[0][..., ::-1], result.plot())
    assert [result.save(), result.save()] == ["results_image0.jpg", "results_image02.jpg"]


def test_stream_selects_a_generator_or_a_list(model):
    video_path = write_test_video("v.mp4", [IMAGE] * 40)
    assert next(model(video_path, stream=True)).frame == 0
    results = model(video_path, stream=False)
    assert isinstance(results, list) and len(results) == 40
    for result in model(video_path, stream=True, out="out", save=True):
        if result.frame == 4:
            break
    assert Path("out/detections.jsonl").read_text().count("\n") == 5
    assert cv2.VideoCapture("out/annotated/v.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 5


def test_verbose_logs_each_image_or_only_warnings(model, capfd):
    list(model(IMAGE, verbose=True))
    assert capfd.readouterr().err.startswith("image0 [0]: 1 red, 1 blue, ")
    model([IMAGE, write_file("empty.jpg", b"")], verbose=False, save=True)
    assert capfd.readouterr().err == "Skipped empty.jpg: empty, truncated or not an image\n"


@pytest.mark.parametrize("fixture_name", ["model", "torch_model"])
def test_a_used_model_and_its_results_can_be_pickled_and_copied(fixture_name, request):
    model = request.getfixturevalue(fixture_name)
    (result,) = model(IMAGE, conf=0)
    assert len(result)
    for model_copy in pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model):
        assert model_copy(IMAGE, conf=0)[0].to_record() == result.to_record()
    assert pickle.loads(pickle.dumps(model(IMAGE, conf=0)))[0].to_record() == result.to_record()
    for original in result, model(write_test_video("v.mp4", [IMAGE] * 3), out="out")[2]:
        assert np.array_equal(original.plot(), pickle.loads(pickle.dumps(original)).plot())


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"confidence": 0.5}, "no option confidence"),
        ({"save_crops": True}, "did you mean save_crop"),
        ({"save": "False"}, "^save= must be True or False"),
        ({"conf": "0.5"}, "^conf= must be from 0 to 1"),
        ({"batch": True}, "^batch= must be an integer"),
        ({"imgsz": 64_000}, "^imgsz= must be a multiple of 32 from 64 to 8192"),
        ({"out": 3}, "^out= must be a string or a path"),
        ({"classes": [2]}, "no class named 2"),
        ({"model": None}, "^model= is required"),
        ({"source": []}, "^source= is empty"),
    ],
)
def test_an_invalid_keyword_raises_a_yolore_error(model, keywords, message):
    with pytest.raises(YoloreError, match=message):
        yolore.predict(**{"model": model, "source": IMAGE} | keywords)


def test_numpy_scalars_and_none_are_accepted(model):
    assert len(model(IMAGE, conf=np.float32(0.5), max_det=np.int64(5), iou=None, classes=None)[0]) == 1


@pytest.mark.parametrize("device", ["mps", "xla", "meta", "gpu", "cuda:x", 99])
def test_an_unavailable_device_raises_a_short_error(device, torch_model):
    if device == "mps" and sys.platform == "darwin":
        pytest.skip("macOS may have the mps device")
    with pytest.raises(
        YoloreError, match=rf"^device={device!r} is not available; PyTorch finds cpu.{{0,80}}$"
    ):
        torch_model.predict(IMAGE, device=device)
