"""Box geometry in PyTorch.

Boxes are (..., 4) tensors of x1, y1, x2, y2. Functions of two box tensors broadcast their leading dimensions.
"""

import math

import torch
from torch import Tensor

_EPS = 1e-7


def compute_sizes(boxes: Tensor) -> Tensor:
    """Return the (..., 2) widths and heights of `boxes`."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_centres(boxes: Tensor) -> Tensor:
    """Return the (..., 2) centres of `boxes`, as x and y."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_area(boxes: Tensor) -> Tensor:
    """Return the (...,) areas of `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def to_xywh(boxes: Tensor) -> Tensor:
    """Convert `boxes` to centre x, centre y, width, height."""
    return torch.cat([compute_centres(boxes), compute_sizes(boxes)], -1)


def from_xywh(centre: Tensor, size: Tensor) -> Tensor:
    """Return the boxes with the (..., 2) `centre` and the (..., 2) `size`."""
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def to_side_distances(boxes: Tensor, points: Tensor) -> Tensor:
    """Return the (..., 4) distances from (..., 2) `points` to the left, top, right and bottom of `boxes`.

    All four are positive for a point inside its box.
    """
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], -1)


def from_side_distances(distances: Tensor, points: Tensor) -> Tensor:
    """Return the boxes whose sides are at `distances` from `points`: the inverse of `to_side_distances`."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)


def compute_intersection(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the (...,) intersection areas of `boxes1` and `boxes2`."""
    width = torch.minimum(boxes1[..., 2], boxes2[..., 2]) - torch.maximum(boxes1[..., 0], boxes2[..., 0])
    height = torch.minimum(boxes1[..., 3], boxes2[..., 3]) - torch.maximum(boxes1[..., 1], boxes2[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def compute_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the (...,) intersection over union of `boxes1` and `boxes2`."""
    intersection = compute_intersection(boxes1, boxes2)
    return intersection / (compute_area(boxes1) + compute_area(boxes2) - intersection).clamp(min=_EPS)


def _compute_centre_penalty(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the squared distance between the centres, divided by the enclosing box's squared diagonal."""
    squared_distance = boxes1.new_zeros(())
    squared_diagonal = boxes1.new_zeros(())
    for low, high in (0, 2), (1, 3):
        squared_distance = (
            squared_distance
            + (boxes1[..., low] + boxes1[..., high] - boxes2[..., low] - boxes2[..., high]).square() / 4
        )
        span = torch.maximum(boxes1[..., high], boxes2[..., high]) - torch.minimum(
            boxes1[..., low], boxes2[..., low]
        )
        squared_diagonal = squared_diagonal + span.square()
    return squared_distance / (squared_diagonal + _EPS)


def compute_diou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the distance IoU (Zheng et al. 2020) of `boxes1` and `boxes2`, from -1 to 1."""
    return compute_iou(boxes1, boxes2) - _compute_centre_penalty(boxes1, boxes2)


def compute_ciou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the complete IoU (Zheng et al. 2020) of `boxes1` and `boxes2`.

    It is the distance IoU minus a penalty for the difference in aspect ratio.
    """

    def compute_aspect_angle(boxes: Tensor) -> Tensor:
        return torch.atan((boxes[..., 2] - boxes[..., 0]) / (boxes[..., 3] - boxes[..., 1] + _EPS))

    iou = compute_iou(boxes1, boxes2)
    aspect_penalty = (compute_aspect_angle(boxes1) - compute_aspect_angle(boxes2)).square() * (4 / math.pi**2)
    alpha = (aspect_penalty / (1 + _EPS - iou + aspect_penalty)).detach()
    return iou - _compute_centre_penalty(boxes1, boxes2) - alpha * aspect_penalty
