"""Bounding boxes of rotated shapes."""

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from yolore.datasets import shapes


@given(st.floats(1, 90), st.floats(1, 90), st.floats(-720, 720))
def test_compute_rotated_box_matches_opencv(width, height, degrees):
    corners = cv2.boxPoints(((7, 9), (width, height), degrees))
    box = shapes.compute_rotated_box(shapes.make_centred_box(7, 9, width, height), degrees)
    assert box == pytest.approx([*corners.min(0), *corners.max(0)], abs=0.01)
