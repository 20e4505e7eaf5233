"""The division of an image into overlapping tiles."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolore.datasets.crops import compute_tile_windows


@given(st.integers(1, 5000), st.integers(1, 900), st.integers(32, 700))
def test_tile_windows_cover_the_image_and_overlap(width, height, tile_size):
    windows = compute_tile_windows((width, height), tile_size)
    assert windows[0][:2] == (0, 0) and windows[-1][2:] == (width, height)
    assert {(x2 - x1, y2 - y1) for x1, y1, x2, y2 in windows} == {
        (min(tile_size, width), min(tile_size, height))
    }
    assert (np.diff(sorted({x1 for x1, *_ in windows})) <= 0.75 * tile_size + 1).all()
