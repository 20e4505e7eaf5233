"""Identifying and decoding the output layouts of ONNX detectors.

Each `decode_*` function converts one batch to the dense layout of `Runtime`: (B, 4 + C, A).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from yolore.structures import box_arrays
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError, format_option

_YOLOX_STRIDES = (8, 16, 32)
_COMMON_STRIDES = [_YOLOX_STRIDES, (4, 8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32, 64), (16, 32)]
_YOLOV5_ANCHORS_PER_CELL = (2, 3, 4, 5)
_BOX_TASKS = ("detect", "segment", "pose")
_MAX_RAW_OFFSET = 4
"""Undecoded centres are offsets of about one cell, whereas decoded centres span the input."""
_MAX_MEAN_FRACTION = 2
"""Boxes whose mean centre and size are below this are fractions of the input size, not pixels."""


class Layout(Enum):
    """The axes and columns of a detector's first output."""

    DENSE = auto()
    """(B, 4 + C, A), from yolore and Ultralytics. Mask and keypoint rows may follow the classes."""
    BOXES = auto()
    """(B, N, 6): corners, score and class, from an NMS-free model or one with NMS in its graph."""
    YOLOX_RAW = auto()
    """(B, A, 5 + C): offsets in cells, log sizes, objectness and classes."""
    YOLOX_DECODED = auto()
    """`YOLOX_RAW` with boxes in pixels, from YOLOX's `--decode_in_inference`."""
    YOLOV5 = auto()
    """(B, 3 x cells, 5 + C): boxes in pixels, objectness and classes. Mask columns may follow."""

    @property
    def is_yolox(self) -> bool:
        return self in (Layout.YOLOX_RAW, Layout.YOLOX_DECODED)


@dataclass(frozen=True)
class OutputDescription:
    """The properties of an ONNX file from which its layout is identified."""

    metadata: Mapping[str, str]
    class_count: int | None
    """The number of class names in the metadata, if it has any."""
    output_name: str
    declared_shape: Sequence[object]
    """The output's axes after the batch, each an integer or a symbolic name."""
    mask_count: int
    """The channel count of a segmentation model's second output, or 0."""
    input_size: tuple[int, int]
    """The width and height that `run_probe` uses."""
    run_probe: Callable[[], Array]
    """Returns the output for one blank image. It costs a forward pass, so the metadata is tried first."""


def _count_anchors(input_size: tuple[int, int], strides: Sequence[int]) -> int:
    return sum((input_size[0] // stride) * (input_size[1] // stride) for stride in strides)


def _are_scores(values: Array) -> bool:
    return bool(0 <= values.min() <= values.max() <= 1)


def _is_box_list(rows: Array) -> bool:
    """Return whether the (N, 6) `rows` have descending scores and non-negative integer class indices."""
    scores = rows[:, 4]
    labels = rows[:, 5]
    is_sorted = (np.diff(scores) <= 0).all()
    return _are_scores(scores) and bool(is_sorted and (labels == np.abs(labels.round())).all())


def _read_layout_from_metadata(description: OutputDescription) -> Layout | None:
    """Return the layout that yolore's or Ultralytics' metadata specifies, if any."""
    metadata = description.metadata
    task = metadata.get("task")
    if task not in (None, *_BOX_TASKS):
        raise YoloreError(f"its task is {task}, and yolore supports only axis-aligned boxes")
    if "RTDETR" in (metadata.get("head", "") + metadata.get("description", "")).upper().replace("-", ""):
        raise YoloreError("an RT-DETR model, whose layout is not supported")
    if len(description.declared_shape) != 2:
        shape = ", ".join(map(str, description.declared_shape))
        raise YoloreError(
            f"cannot identify the layout of its output (batch, {shape}), which must have 3 axes. "
            "If these are a head's undecoded feature maps, export the model with box decoding"
        )
    if description.class_count is None or task is None:
        return None
    if metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", ""):
        return Layout.BOXES
    if task == "detect" and description.declared_shape[0] == 4 + description.class_count:
        return Layout.DENSE
    return None


def _count_yolov5_classes(description: OutputDescription, output: Array) -> int | None:
    """Return the class count if the 2-dimensional `output` is that of an anchor-based YOLOv5."""
    row_count, column_count = output.shape
    class_count = column_count - 5 - description.mask_count
    cell_counts = [_count_anchors(description.input_size, strides) for strides in _COMMON_STRIDES]
    has_anchors = any(
        row_count == anchor_count * cell_count
        for anchor_count in _YOLOV5_ANCHORS_PER_CELL
        for cell_count in cell_counts
    )
    if has_anchors and class_count > 0 and description.class_count in (None, class_count):
        return class_count if _are_scores(output[:, 4 : 5 + class_count]) else None
    return None


def identify_layout(description: OutputDescription) -> tuple[Layout, int | None]:
    """Return the layout and the class count of the file that `description` describes.

    The count is None for `BOXES` without class names. Raises `YoloreError` if the layout is ambiguous.
    """
    if layout := _read_layout_from_metadata(description):
        return layout, description.class_count
    output = description.run_probe()
    row_count, column_count = output.shape
    class_count = description.class_count
    yolov5_class_count = _count_yolov5_classes(description, output)
    # A single-class YOLOv5 also has 6 columns, but no zero rows as padding.
    if column_count == 6 and _is_box_list(output) and not (yolov5_class_count and output[:, 5].all()):
        return Layout.BOXES, class_count
    if yolov5_class_count:
        return Layout.YOLOV5, yolov5_class_count
    if class_count is None:
        is_anchor_axis = any(
            column_count == _count_anchors(description.input_size, strides) for strides in _COMMON_STRIDES
        )
        # Mask and keypoint rows have the shape of class rows, but their values are not in [0, 1].
        if row_count > 4 and is_anchor_axis and _are_scores(output[4:]):
            return Layout.DENSE, row_count - 4
    elif row_count == 4 + class_count or (
        row_count > 4 + class_count and description.metadata.get("task") in ("segment", "pose")
    ):
        return Layout.DENSE, class_count
    is_yolox_shape = row_count == _count_anchors(description.input_size, _YOLOX_STRIDES) and column_count > 5
    if is_yolox_shape and class_count in (None, column_count - 5) and _are_scores(output[:, 4:]):
        if np.abs(output[:, :2]).mean() < _MAX_RAW_OFFSET:
            return Layout.YOLOX_RAW, column_count - 5
        # Other families have this layout with another input range. YOLOX's exporter uses this name.
        if description.output_name == "output":
            return Layout.YOLOX_DECODED, column_count - 5
    raise YoloreError(
        f"cannot identify the layout of its output, (batch, {row_count}, {column_count}). Supported are "
        "Ultralytics' (batch, 4 + classes, anchors) and (batch, boxes, 6), "
        "and YOLOv5's and YOLOX's (batch, anchors, 5 + classes)"
    )


def decode_boxes(output: Array, class_count: int) -> Array:
    """Convert the (B, N, 6) `output` to the dense layout with `class_count` classes."""
    labels = output[..., 5].astype(int)
    if labels.size and labels.max() >= class_count:
        raise YoloreError(
            f"it outputs class index {labels.max()}, but has {class_count} names; "
            f"pass all names with {format_option('names')}"
        )
    scores = np.where(labels[..., None] == np.arange(class_count), output[..., 4:5], 0)
    return np.concatenate([box_arrays.to_xywh(output[..., :4]), scores], -1).transpose(0, 2, 1)


def decode_yolox(output: Array, input_size: tuple[int, int], is_raw: bool) -> Array:
    """Convert YOLOX's (B, A, 5 + C) `output` for the width and height `input_size` to the dense layout.

    `is_raw` is true if the boxes are cell offsets and log sizes, not pixels.
    """
    boxes = output[..., :4]
    if is_raw:
        levels = []
        for stride in _YOLOX_STRIDES:
            columns, rows = np.meshgrid(
                np.arange(input_size[0] // stride), np.arange(input_size[1] // stride)
            )
            levels.append(np.column_stack([columns.ravel(), rows.ravel(), np.full(rows.size, stride)]))
        cells, strides = np.split(np.concatenate(levels).astype(np.float32), [2], 1)
        boxes = np.concatenate([boxes[..., :2] + cells, np.exp(boxes[..., 2:])], -1) * strides
    return _build_dense_output(boxes, output[..., 4:])


def decode_yolov5(output: Array, class_count: int) -> Array:
    """Convert YOLOv5's `output` with `class_count` classes to the dense layout, without mask columns."""
    return _build_dense_output(output[..., :4], output[..., 4 : 5 + class_count])


def _build_dense_output(boxes: Array, scores: Array) -> Array:
    """`scores` are (B, A, 1 + C): objectness, then each class's probability given an object."""
    return np.concatenate([boxes, scores[..., :1] * scores[..., 1:]], -1).transpose(0, 2, 1)


def convert_to_pixels(dense: Array, input_size: tuple[int, int]) -> Array:
    """Scale the boxes of `dense` in place, if they are fractions of the width and height `input_size`.

    Models are often normalised this way before quantisation, and no metadata records it.
    """
    boxes = dense[:, :4]
    if np.abs(boxes).sum() < _MAX_MEAN_FRACTION * 4 * np.count_nonzero(boxes[:, 2]):
        boxes *= np.array([*input_size, *input_size], np.float32)[:, None]
    return dense


def require_probabilities(dense: Array) -> None:
    """Raise `YoloreError` if a sample of the scores in `dense` shows that the final sigmoid is missing."""
    scores = dense[:, 4:, :: dense.shape[2] // 64 + 1]
    if scores.size and (scores.min() < -0.1 or scores.max() > 1.1):
        raise YoloreError(
            f"its scores range from {scores.min():.3g} to {scores.max():.3g}, not from 0 to 1; "
            "export it with its final sigmoid"
        )
