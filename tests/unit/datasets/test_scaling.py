"""Conversion of high-bit-depth samples to 8 bits."""

import numpy as np
import pytest
from support.images import GREY_IMAGE, THERMAL_IMAGE, assert_pixels_close, scale_array


def test_float_range_may_end_at_1_or_255():
    for array in GREY_IMAGE / 255, GREY_IMAGE.astype(np.float32):
        assert_pixels_close(scale_array(array)[..., 0], GREY_IMAGE, 0)


@pytest.mark.parametrize(
    "values",
    [
        THERMAL_IMAGE,
        7800 + GREY_IMAGE.astype(np.int16),
        293.15 + GREY_IMAGE / 17,
        20 + GREY_IMAGE / 17,
        10**6 + GREY_IMAGE.astype(np.uint32),
    ],
)
def test_narrow_value_range_is_stretched(values):
    assert_pixels_close(scale_array(values)[..., 0], GREY_IMAGE)


@pytest.mark.parametrize("fill_value", [0, 65_535])
def test_untagged_fill_values_do_not_prevent_stretching(fill_value):
    values = THERMAL_IMAGE.copy()
    values[:, :8] = fill_value
    assert_pixels_close(scale_array(values)[:, 8:, 0], GREY_IMAGE[:, 8:], 1.5)


def test_small_object_on_uniform_background_is_stretched():
    values = np.full((100, 100), 29_315, np.uint16)
    values[50, 50:52] = 30_815
    assert scale_array(values)[50, 49:51, 0].tolist() == [0, 255]


def test_contrast_is_continuous_in_the_span_and_at_least_half():
    spans = [
        np.ptp(scale_array(np.linspace(8000, 8000 + width, 500).astype("u2")[None]).astype(int))
        for width in range(9000, 40_000, 200)
    ]
    assert min(spans) >= 126
    assert np.abs(np.diff(spans)).max() <= 10


def test_low_contrast_8_bit_image_in_a_wider_type_is_unchanged():
    low_contrast = 100 + GREY_IMAGE // 8
    for values in low_contrast / 255, low_contrast.astype(np.int64), low_contrast.astype(np.uint16) * 257:
        assert_pixels_close(scale_array(values)[..., 0], low_contrast, 0)
