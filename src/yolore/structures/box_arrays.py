"""Box geometry in NumPy.

Boxes are (..., 4) arrays of x1, y1, x2, y2. Functions of two box arrays broadcast their leading dimensions.
"""

import numpy as np

from yolore.structures.samples import Array

_EPS = 1e-7


def compute_area(boxes: Array) -> Array:
    """Return the (...,) areas of `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(boxes1: Array, boxes2: Array) -> Array:
    """Return the (...,) intersection areas of `boxes1` and `boxes2`."""
    left, right = np.maximum(boxes1[..., 0], boxes2[..., 0]), np.minimum(boxes1[..., 2], boxes2[..., 2])
    top, bottom = np.maximum(boxes1[..., 1], boxes2[..., 1]), np.minimum(boxes1[..., 3], boxes2[..., 3])
    width, height = right - left, bottom - top
    width, height = np.maximum(width, 0), np.maximum(height, 0)
    return width * height


def compute_iou(boxes1: Array, boxes2: Array) -> Array:
    """Return the (...,) intersection over union of `boxes1` and `boxes2`."""
    intersection = compute_intersection(boxes1, boxes2)
    union = compute_area(boxes1) + compute_area(boxes2) - intersection
    union = np.maximum(union, _EPS)
    return intersection / union


def compute_ioa(boxes1: Array, boxes2: Array) -> Array:
    """Return the (...,) intersection of `boxes1` and `boxes2`, divided by the area of `boxes1`."""
    return compute_intersection(boxes1, boxes2) / np.maximum(compute_area(boxes1), _EPS)


def to_xywh(boxes: Array) -> Array:
    """Convert `boxes` to centre x, centre y, width, height."""
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return np.concatenate([centres, sizes], -1)


def from_xywh(boxes: Array) -> Array:
    """Convert `boxes` from centre x, centre y, width, height to x1, y1, x2, y2."""
    half_size = boxes[..., 2:] / 2
    top_left, bottom_right = boxes[..., :2] - half_size, boxes[..., :2] + half_size
    return np.concatenate([top_left, bottom_right], -1)


def to_ltwh(boxes: Array) -> Array:
    """Convert `boxes` to left, top, width, height, the convention of COCO and OpenCV."""
    return np.concatenate([boxes[..., :2], boxes[..., 2:] - boxes[..., :2]], -1)
