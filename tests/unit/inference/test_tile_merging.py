"""Merging detections across tile boundaries."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolore.datasets.crops import clip_boxes, compute_tile_windows
from yolore.inference.tile_merging import merge_tiles
from yolore.structures.samples import Detections


@given(seed=st.integers(0, 2**31), height=st.sampled_from([100, 400]))
def test_objects_across_tiles_merge_into_their_full_boxes(seed, height):
    """Each window's detections are the exact parts of the objects that lie in it."""
    rng = np.random.default_rng(seed)
    x_ranges = np.cumsum(rng.uniform(8, 250, 12)).reshape(6, 2)
    y_ranges = np.sort(rng.uniform(0, height - 8, (6, 2))) + np.array([0, 8])
    expected_boxes = np.column_stack([x_ranges[:, 0], y_ranges[:, 0], x_ranges[:, 1], y_ranges[:, 1]])
    windows = compute_tile_windows((3000, height), 100)
    tile_detections = []
    for x1, y1, x2, y2 in windows:
        clipped_boxes, visible_fractions = clip_boxes(expected_boxes - [x1, y1, x1, y1], x2 - x1, y2 - y1)
        visible_boxes = clipped_boxes[visible_fractions > 0]
        scores = rng.random(len(visible_boxes))
        tile_detections.append(Detections.from_unsorted(visible_boxes, scores, ["a"] * len(scores)))
    merged_boxes = merge_tiles(windows, tile_detections).boxes
    np.testing.assert_allclose(merged_boxes[merged_boxes[:, 0].argsort()], expected_boxes, atol=1e-6)
