"""Object polygons, stored relative to the box so that they follow its scaling and translation."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Polygon = NDArray[np.float32]
Outline = tuple[Polygon, ...]
"""One (K, 2) array of x, y for each part of an object, normalized to its box (0 to 1)."""

_MIN_RECTANGLE_AREA = 0.99
"""A polygon that covers at least this fraction of its box is equivalent to the box."""
_CLIP_TOLERANCE = 1e-3


def _clip_polygon(points: Polygon) -> Polygon:
    """Clip the polygon `points` to the unit square with the Sutherland-Hodgman algorithm."""
    for axis, limit, sign in (0, 0, 1), (0, 1, -1), (1, 0, 1), (1, 1, -1):
        distances = sign * (points[:, axis] - limit)
        is_inside = distances >= 0
        if is_inside.all():
            continue
        is_crossing = is_inside != np.roll(is_inside, -1)
        edge_fractions = distances / np.where(is_crossing, distances - np.roll(distances, -1), 1)
        intersections = points + edge_fractions[:, None] * (np.roll(points, -1, 0) - points)
        points = np.stack([points, intersections], 1)[np.stack([is_inside, is_crossing], 1)]
    return points


def make_outline(polygons: Iterable[ArrayLike], box: Sequence[float]) -> Outline | None:
    """Clip `polygons` (each x, y, x, y, ... in the units of `box`) to `box`, and normalize them to it.

    Returns None if no polygon has a positive area, or if one fills the box.
    """
    x1, y1, x2, y2 = box
    if x2 <= x1 or y2 <= y1:
        return None
    parts = []
    for polygon in polygons:
        with np.errstate(over="ignore"):
            normalized = (np.asarray(polygon, float).reshape(-1, 2) - (x1, y1)) / (x2 - x1, y2 - y1)
            points = normalized.astype(np.float32)
        extent = np.abs(points - 0.5).max(initial=0)
        if not extent < 1e6:  # The negated comparison also rejects NaN.
            continue
        if extent > 0.5:
            points = (_clip_polygon(points) if extent > 0.5 + _CLIP_TOLERANCE else points).clip(0, 1)
        area = cv2.contourArea(points) if len(points) > 2 else 0
        if area >= _MIN_RECTANGLE_AREA:
            return None
        if area > 0:
            parts.append(points)
    return tuple(parts) or None


def clip_outline(
    outline: Outline | None, box: Sequence[float], clipped_box: Sequence[float]
) -> Outline | None:
    """Clip `outline`, which is normalized to `box`, to `clipped_box`, and normalize it to that box."""
    if outline is None:
        return None
    x1, y1, x2, y2 = box
    return make_outline((part * (x2 - x1, y2 - y1) + (x1, y1) for part in outline), clipped_box)
