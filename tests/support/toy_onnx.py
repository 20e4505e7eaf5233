"""Untrained ONNX detectors with known outputs, and images and videos for them."""

from pathlib import Path

import av
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

METADATA = {"names": "{0: 'red', 1: 'blue'}", "task": "detect"}
STRIDES = (8, 16, 32)


def save_onnx_graph(
    path, nodes, constants, image_shape, output_shape, metadata, half=False, output_name="output0"
):
    """Save a graph whose `nodes` compute `y` from `x`, both float32, and return `path`."""
    element_type = TensorProto.FLOAT16 if half else TensorProto.FLOAT
    nodes = [
        helper.make_node("Cast", ["images"], ["x"], to=TensorProto.FLOAT),
        *nodes,
        helper.make_node("Cast", ["y"], [output_name], to=element_type),
    ]
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("images", element_type, image_shape)],
        [helper.make_tensor_value_info(output_name, element_type, output_shape)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, path)
    return path


def write_constant_model(output, metadata, shape=(64, 64)):
    """Write a model that returns `output` for any image of the height and width `shape`."""
    value = np.asarray(output, np.float32)[None]
    nodes = [helper.make_node("Identity", ["value"], ["y"])]
    return save_onnx_graph("constant.onnx", nodes, {"value": value}, [1, 3, *shape], value.shape, metadata)


def write_color_detector(
    path="spotter.onnx", size=(64, 64), batch=1, half=False, metadata=METADATA, yolox=None
):
    """Write a model in which each 8-pixel cell has a 24-pixel box, and red and blue scores of up to 0.9.

    `yolox` is `raw` or `decoded`, for that family's layout and its BGR input from 0 to 255.
    """
    width, height = size
    cells = np.array(
        [
            (x, y, stride)
            for stride in STRIDES
            for y in range(height // stride)
            for x in range(width // stride)
        ],
        np.float32,
    )
    boxes = np.column_stack([(cells[:, :2] + 0.5) * cells[:, 2:], np.full((len(cells), 2), 24)])
    weights = 0.9 * np.array([[1, -1, 0], [0, -1, 1]]) / 64
    if yolox:
        weights = weights[:, ::-1] / 255 / 0.95
        if yolox == "raw":
            boxes = np.column_stack([np.full((len(cells), 2), 0.5), np.log(boxes[:, 2:] / cells[:, 2:])])
        boxes = np.column_stack([boxes, np.full(len(cells), 0.95)])
    constants = {
        "weights": np.tile(weights[..., None, None], (8, 8)).astype(np.float32),
        "boxes": np.tile(boxes.T, (batch, 1, 1)).astype(np.float32),
        "flat_shape": np.array([batch, 2, -1]),
        "coarse_levels": np.array([0, 0, 0, 0, 0, len(cells) - width * height // 64]),
    }
    nodes = [
        helper.make_node("Conv", ["x", "weights"], ["color_response"], strides=[8, 8]),
        helper.make_node("Relu", ["color_response"], ["score_map"]),
        helper.make_node("Reshape", ["score_map", "flat_shape"], ["fine_scores"]),
        helper.make_node("Pad", ["fine_scores", "coarse_levels"], ["scores"]),
        helper.make_node("Concat", ["boxes", "scores"], ["rows"], axis=1),
        helper.make_node("Transpose", ["rows"], ["y"], perm=[0, 2, 1] if yolox else [0, 1, 2]),
    ]
    output_shape = [batch, len(cells), 7] if yolox else [batch, 6, len(cells)]
    output_name = "output" if yolox else "output0"
    return save_onnx_graph(
        path, nodes, constants, [batch, 3, height, width], output_shape, metadata, half, output_name
    )


def write_yolov5_model(metadata, class_scores=(0.9, 0.1), mask_count=0):
    """Write an anchor-based YOLOv5 export that detects one object with an objectness of 0.9."""
    output = np.tile([32, 32, 8, 8, 1e-4, *class_scores, *[-3] * mask_count], (3 * 84, 1))
    output[100, :5] = 32, 32, 20, 10, 0.9
    model = onnx.load(write_constant_model(output, metadata))
    if mask_count:
        masks = np.zeros((1, mask_count, 16, 16), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(masks, "output1"))
        model.graph.output.append(onnx.helper.make_tensor_value_info("output1", 1, masks.shape))
    onnx.save(model, "v5.onnx")
    return "v5.onnx"


def draw_color_cells(red=(), blue=(), size=(64, 64)):
    """Return a black BGR image with coloured cells at the (column, row) pairs `red` and `blue`."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    for channel, cells in (2, red), (0, blue):
        for x, y in cells:
            pixels[8 * y : 8 * y + 8, 8 * x : 8 * x + 8, channel] = 255
    return pixels


def get_cell_box(x, y):
    """Return the box that the colour detector predicts for the cell in column `x` and row `y`."""
    return [8 * x - 8, 8 * y - 8, 8 * x + 16, 8 * y + 16]


def list_rounded_detections(result):
    """Return the name, rounded score and rounded box of each detection in `result`."""
    return [
        (entry["name"], round(entry["conf"], 2), np.round(entry["xyxy"], 1).tolist())
        for entry in result.to_record()["detections"]
    ]


def write_test_video(path, frames, codec="libx264", container=None):
    """Encode the BGR `frames` at 25 frames per second, with a keyframe interval of 8."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container) as file:
        stream = file.add_stream(codec, 25, {"g": "8"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for pixels in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        file.mux(stream.encode())
    return path
