"""Merging the detections of overlapping windows, so that each object is reported once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from yolore.structures import box_arrays
from yolore.structures.samples import Array, Detections

Window = tuple[int, int, int, int]
"""x1, y1, x2, y2 in the pixels of the full image."""

_MATCH_IOU_THRESHOLD = 0.5
_EDGE_MARGIN_FRACTION = 0.01
"""A box side within this fraction of the window size from the window's border may be truncated."""


@dataclass(eq=False)
class _PartialObject:
    """An object, as observed in the windows that have been added."""

    box: Array
    score: float
    name: str
    is_truncated: Array
    """(4,) whether each side lies on a window's border, so that the object may extend beyond it."""
    boxes_by_window: dict[Window, Array] = field(default_factory=dict)
    """The object's box in each window in which it was detected."""

    def merge_from(self, other: "_PartialObject") -> None:
        """Merge `other` into this object.

        Where either side is truncated the outer side is used, and otherwise that of the higher score.
        """
        is_outer = np.where([True, True, False, False], self.box <= other.box, self.box >= other.box)
        use_self = np.where(self.is_truncated | other.is_truncated, is_outer, self.score >= other.score)
        self.box = np.where(use_self, self.box, other.box)
        self.is_truncated = np.where(use_self, self.is_truncated, other.is_truncated)
        self.score = max(self.score, other.score)
        self.boxes_by_window = other.boxes_by_window | self.boxes_by_window


class _Observation(NamedTuple):
    partial_object: _PartialObject
    window: Window
    box: Array


def _clip_to_intersection(boxes: Array, first_windows: Array, second_windows: Array) -> Array:
    """Clip `boxes` to the intersection of `first_windows` and `second_windows`."""
    top_left = np.maximum(first_windows[..., :2], second_windows[..., :2])
    bottom_right = np.minimum(first_windows[..., 2:], second_windows[..., 2:])
    lower, upper = np.tile(top_left, 2), np.tile(bottom_right, 2)
    boxes = np.maximum(boxes, lower)
    return np.minimum(boxes, upper)


class TileMerger:
    """Merges two boxes of one class if they match within the intersection of their windows."""

    def __init__(self) -> None:
        self._objects: list[_PartialObject] = []

    def add_tile(self, window: Window, detections: Detections) -> None:
        """Add the `detections` of `window`, whose boxes are relative to the window's top left corner."""
        bounds = np.array(window, float)
        boxes = detections.boxes + np.tile(bounds[:2], 2)
        size = bounds[2:] - bounds[:2]
        margin = _EDGE_MARGIN_FRACTION * np.tile(size, 2)
        margin = np.maximum(2, margin)
        new_objects = [
            _PartialObject(box, score, name, abs(box - bounds) <= margin, {window: box})
            for box, score, name in zip(boxes, detections.scores, detections.names, strict=True)
        ]
        x1, y1, x2, y2 = window
        observations = [
            _Observation(partial_object, observed_window, box)
            for partial_object in self._objects
            for observed_window, box in partial_object.boxes_by_window.items()
            if box[2] > x1 and box[3] > y1 and box[0] < x2 and box[1] < y2
        ]
        if observations and new_objects:
            observed_windows = np.array([observation.window for observation in observations], float)
            observed_boxes = np.array([observation.box for observation in observations])
            observed_names = np.array(
                [observation.partial_object.name for observation in observations], object
            )
            iou = box_arrays.compute_iou(
                _clip_to_intersection(boxes[:, None], bounds, observed_windows),
                _clip_to_intersection(observed_boxes, bounds, observed_windows),
            )
            is_match = (iou > _MATCH_IOU_THRESHOLD) & (detections.names[:, None] == observed_names)
            rows, columns = is_match.nonzero()
            merged_objects = set()
            for match_index in np.argsort(-iou[rows, columns], kind="stable"):
                new_object = new_objects[rows[match_index]]
                old_object, observed_window, _ = observations[columns[match_index]]
                if old_object not in merged_objects and observed_window not in new_object.boxes_by_window:
                    new_object.merge_from(old_object)
                    merged_objects.add(old_object)
            self._objects = [entry for entry in self._objects if entry not in merged_objects]
        self._objects += new_objects

    def pop_completed(self, next_top: float = np.inf) -> Detections:
        """Remove and return the objects that end above `next_top`, the minimum y of all later windows."""
        completed = [entry for entry in self._objects if entry.box[3] < next_top]
        self._objects = [entry for entry in self._objects if entry.box[3] >= next_top]
        return Detections.from_unsorted(
            [entry.box for entry in completed],
            [entry.score for entry in completed],
            [entry.name for entry in completed],
        )


def merge_tiles(windows: Sequence[Window], tile_detections: Sequence[Detections]) -> Detections:
    """Return the full image's detections, from the window-relative `tile_detections` of `windows`."""
    if len(tile_detections) == 1:
        return tile_detections[0]
    merger = TileMerger()
    for window, detections in zip(windows, tile_detections, strict=True):
        merger.add_tile(window, detections)
    return merger.pop_completed()
