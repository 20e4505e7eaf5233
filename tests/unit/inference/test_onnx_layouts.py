"""Identifying and decoding the output layouts of ONNX files."""

import numpy as np
import onnx
import pytest
from support.toy_onnx import (
    METADATA,
    draw_color_cells,
    get_cell_box,
    list_rounded_detections,
    write_color_detector,
    write_constant_model,
    write_yolov5_model,
)

import yolore
from yolore import YoloreError

EXPECTED_DETECTIONS = [("red", 0.9, get_cell_box(2, 3)), ("blue", 0.9, get_cell_box(5, 6))]
BLANK_IMAGE = draw_color_cells()


@pytest.mark.parametrize(
    "export_options",
    [
        {},
        {"half": True},
        {"batch": 3},
        {"metadata": {}},
        {"metadata": {"names": '["red", "blue"]'}},
        {"metadata": {}, "yolox": "raw"},
        {"metadata": {}, "yolox": "decoded"},
    ],
    ids=str,
)
def test_export_variants_give_equal_detections(export_options):
    model = yolore.load(write_color_detector(**export_options), names=["red", "blue"])
    results = model.predict([draw_color_cells([(2, 3)], [(5, 6)]), BLANK_IMAGE] * 2)
    assert [sorted(list_rounded_detections(result), reverse=True) for result in results] == [
        EXPECTED_DETECTIONS,
        [],
    ] * 2


@pytest.mark.parametrize("yolox", [None, "raw"])
@pytest.mark.parametrize("size", [(96, 64), (48, 64), (96, 32)])
def test_rectangular_input_accepts_any_image_shape(size, yolox):
    model = write_color_detector(size=(96, 64), yolox=yolox, metadata={})
    (result,) = yolore.predict(model=model, source=draw_color_cells([(2, 1)], size=size))
    assert list_rounded_detections(result) == [("0", 0.9, get_cell_box(2, 1))]
    with pytest.raises(YoloreError, match="takes only 96 x 64"):
        yolore.predict(model=model, source=BLANK_IMAGE, imgsz=128)


def test_symbolic_axes_are_resolved_by_a_forward_pass():
    output = np.zeros((6, 84))
    output[:, 0] = 32, 32, 20, 10, 0, 0.9
    model = onnx.load(write_constant_model(output, METADATA | {"imgsz": "[64, 64]"}))
    for value, axes in (model.graph.input[0], (0, 2, 3)), (model.graph.output[0], (0, 1, 2)):
        for axis in axes:
            value.type.tensor_type.shape.dim[axis].dim_param = f"{value.name}{axis}"
    onnx.save(model, "no-suffix")
    assert list_rounded_detections(yolore.load("no-suffix")(BLANK_IMAGE)[0]) == [
        ("blue", 0.9, [22, 27, 42, 37])
    ]


@pytest.mark.parametrize(
    ("names", "class_scores", "mask_count", "expected"),
    [
        ("{0: 'red', 1: 'blue'}", (0.9, 0.1), 0, ("red", 0.81)),
        ("['red', '']", (0.1, 0.9), 32, ("class1", 0.81)),
        ("['red']", (1,), 0, ("red", 0.9)),
        (None, (0.1, 0.9), 0, ("1", 0.81)),
    ],
)
def test_yolov5_layout_is_decoded(names, class_scores, mask_count, expected):
    model = write_yolov5_model({"names": names, "stride": "32"} if names else {}, class_scores, mask_count)
    assert list_rounded_detections(yolore.load(model)(BLANK_IMAGE)[0]) == [(*expected, [22, 27, 42, 37])]


@pytest.mark.parametrize("is_dense", [True, False])
def test_normalized_boxes_are_scaled_to_pixels(is_dense):
    output = np.zeros((6, 126) if is_dense else (300, 6))
    if is_dense:
        output[:, 0] = 32 / 96, 32 / 64, 20 / 96, 10 / 64, 0.9, 0
    else:
        output[0] = 22 / 96, 27 / 64, 42 / 96, 37 / 64, 0.9, 0
    (result,) = yolore.load(write_constant_model(output, METADATA, (64, 96)))(draw_color_cells(size=(96, 64)))
    assert list_rounded_detections(result) == [("red", 0.9, [22, 27, 42, 37])]


def test_logit_scores_are_rejected():
    with pytest.raises(YoloreError, match="final sigmoid"):
        yolore.load(write_constant_model(np.full((6, 84), -7), METADATA))(BLANK_IMAGE)[0]


@pytest.mark.parametrize("row_count", [84, 300])
@pytest.mark.parametrize("metadata", [{}, METADATA, METADATA | {"end2end": "True"}])
def test_nms_free_boxes_are_not_suppressed(metadata, row_count):
    output = np.zeros((row_count, 6))
    output[:3] = [10, 10, 30, 30, 0.9, 1], [10, 10, 30, 31, 0.8, 1], [5, 5, 9, 9, 0.1, 0]
    model = write_constant_model(output, metadata)
    (result,) = yolore.predict(model=model, source=BLANK_IMAGE, names=["red", "blue"])
    assert list_rounded_detections(result) == [
        ("blue", 0.9, [10, 10, 30, 30]),
        ("blue", 0.8, [10, 10, 30, 31]),
    ]
    if not metadata:
        with pytest.raises(YoloreError, match=r"constant\.onnx.*pass names="):
            yolore.load(model)
        with pytest.raises(YoloreError, match="class index 1, but has 1 names"):
            yolore.load(model, names=["red"])(BLANK_IMAGE)[0]


@pytest.mark.parametrize(
    ("shape", "metadata", "cause"),
    [
        ((250, 7), {}, "cannot identify the layout"),
        ((252, 9), {"names": METADATA["names"]}, "cannot identify the layout"),
        ((80, 8, 8), METADATA | {"task": "pose"}, r"layout of its output \(batch, 80, 8, 8\)"),
        ((84, 6), {}, "cannot identify the layout"),  # Transposed.
        ((38, 84), {}, "cannot identify the layout"),  # Mask rows, without metadata.
        ((7, 84), METADATA, "cannot identify the layout"),
        ((1000,), {}, "cannot identify the layout"),
        ((7, 84), METADATA | {"task": "obb"}, "its task is obb"),
        ((300, 6), METADATA | {"head": "RTDETRDecoder"}, "RT-DETR"),
        ((6, 84), METADATA | {"yolore": '{"tile": 1}'}, "tile must be"),
        ((6, 84), METADATA | {"yolore": '{"heads": [1, 5]}'}, "heads do not sum to 2"),
        ((6, 84), METADATA | {"stride": "64000"}, "stride must be"),
    ],
)
def test_ambiguous_or_unsupported_layout_is_rejected(shape, metadata, cause):
    output = np.random.default_rng(0).random(shape)
    output[..., :4] *= 64
    with pytest.raises(YoloreError, match=rf"constant\.onnx: .*{cause}"):
        yolore.load(write_constant_model(output, metadata))
