"""The axis-aligned bounding box of each shape type that labelling tools export."""

import math
from collections.abc import Sequence

Box = tuple[float, float, float, float]
"""x1, y1, x2, y2."""


def compute_polygon_box(coordinates: Sequence[float]) -> Box:
    """Return the bounding box of the points in `coordinates`: x, y, x, y, ..."""
    xs = coordinates[::2]
    ys = coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def make_centred_box(x: float, y: float, width: float, height: float) -> Box:
    """Return the box with the centre `x`, `y` and the given `width` and `height`."""
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def compute_rotated_box(box: Box, degrees: float, pivot: tuple[float, float] | None = None) -> Box:
    """Return the bounding box of `box` rotated clockwise by `degrees` about `pivot` (default: its centre)."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    corners = []
    for dx in x1 - pivot_x, x2 - pivot_x:
        for dy in y1 - pivot_y, y2 - pivot_y:
            corners += [pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos]
    return compute_polygon_box(corners)


def compute_ellipse_box(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    """Return the bounding box of an ellipse.

    Its centre is `x`, `y`, its semi-axes are `radius_x` and `radius_y`, and it is rotated by `degrees`.
    """
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return make_centred_box(x, y, width, height)
