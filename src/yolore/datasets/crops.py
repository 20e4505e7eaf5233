"""Splitting large images into overlapping square tiles, for both training and prediction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from yolore.structures import box_arrays
from yolore.structures.outlines import clip_outline
from yolore.structures.samples import Array, Sample

MIN_TILE_OVERLAP = 0.25
"""The minimum overlap of adjacent tiles, as a fraction of the tile size."""
MIN_VISIBLE_FRACTION = 0.1
"""The fraction of a box's area that must remain after cropping for the box to be kept."""


def compute_tile_windows(size: tuple[int, int], tile: int) -> list[tuple[int, int, int, int]]:
    """Return evenly spaced windows x1, y1, x2, y2 that cover an image of `size` (width, height).

    Each side is `tile` pixels, or the image's side if that is shorter.
    """

    def compute_spans(length: int) -> list[tuple[int, int]]:
        max_start = max(length - tile, 0)
        step_count = math.ceil(max_start / (tile * (1 - MIN_TILE_OVERLAP)))
        starts = np.linspace(0, max_start, step_count + 1).round()
        return [(int(start), int(start) + min(tile, length)) for start in starts]

    width, height = size
    return [(x1, y1, x2, y2) for y1, y2 in compute_spans(height) for x1, x2 in compute_spans(width)]


def clip_boxes(boxes: Array, width: float, height: float) -> tuple[Array, Array]:
    """Clip the (N, 4) `boxes` to `width` and `height`. Also return the (N,) visible fractions."""
    clipped_boxes = boxes.clip(0, [width, height, width, height])
    return clipped_boxes, box_arrays.compute_area(clipped_boxes) / box_arrays.compute_area(boxes)


def _crop_sample(sample: Sample, tile: int) -> Iterator[Sample]:
    for x1, y1, x2, y2 in compute_tile_windows(sample.size, tile):
        objects = sample.objects.copy()
        boxes = objects["box"] - [x1, y1, x1, y1]
        objects["box"], visible_fractions = clip_boxes(boxes, x2 - x1, y2 - y1)
        for row in np.flatnonzero((visible_fractions > 0) & (visible_fractions < 1)):
            objects["outline"][row] = clip_outline(objects["outline"][row], boxes[row], objects["box"][row])
        # An elongated object that spans many crops has a small visible fraction in each.
        is_long = (objects["box"][:, 2:] - objects["box"][:, :2]).max(1) > tile * MIN_TILE_OVERLAP
        is_visible = (visible_fractions > MIN_VISIBLE_FRACTION) | (is_long & (visible_fractions > 0))
        yield replace(sample, size=(x2 - x1, y2 - y1), objects=objects[is_visible], crop_origin=(x1, y1))


def crop_samples(samples: Sequence[Sample], tile: int | None) -> list[Sample]:
    """Split each of `samples` into overlapping crops of `tile` pixels. If `tile` is None, none is split."""
    if not tile:
        return list(samples)
    return [crop for sample in samples for crop in _crop_sample(sample, tile)]
