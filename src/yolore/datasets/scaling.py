"""Conversion of decoded samples of any bit depth to BGR uint8."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from yolore.structures.preprocessing import Scaling
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError

_NO_DATA_THRESHOLD = -9999
"""Survey rasters mark missing samples with this value or a lower one."""
_OUTLIER_FRACTION = 0.001
_FULL_STRETCH_SPAN, _NO_STRETCH_SPAN = 0.25, 0.5
"""Fractions of the bit depth's range that an image spans. The stretch fades out between them."""
_MAX_SAMPLED_PIXELS = 2**20


@dataclass(frozen=True, eq=False)
class Raster:
    """A decoded image before scaling."""

    values: Array
    """(H, W) grey or (H, W, 3) BGR samples of any real type."""
    no_data: float | None = None
    """The value that marks missing samples, if the file defines one."""
    is_white_zero: bool = False
    """Whether the samples are inverted, as in TIFF's MinIsWhite."""

    @classmethod
    def from_array(cls, array: Array) -> "Raster":
        """Wrap a grey, BGR or BGRA `array` without copying it. Alpha is dropped."""
        if not array.size or not (array.ndim == 2 or array.shape[2:] in ((1,), (3,), (4,))):
            raise YoloreError(f"an image array must be (height, width[, 1, 3 or 4]), not {array.shape}")
        if array.dtype.kind not in "buif":
            raise YoloreError(f"an image array must hold real numbers, not {array.dtype}")
        if array.ndim == 2:
            return cls(array)
        return cls(array[..., 0] if array.shape[2] == 1 else array[..., :3])

    def to_bgr8(self, scaling: Scaling) -> Array:
        """Return (H, W, 3) BGR uint8. Samples of another type than uint8 are mapped by `scaling`."""
        if self.values.dtype == np.uint8:
            pixels = 255 - self.values if self.is_white_zero else self.values
        else:
            pixels = self._scale_values(scaling)
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else np.ascontiguousarray(pixels)

    def _scale_values(self, scaling: Scaling) -> Array:
        dtype = self.values.dtype
        with np.errstate(over="ignore"):  # A float64 no-data value may exceed the range of float32.
            values = self.values.astype(np.float32)
            if scaling == "adaptive" and self.no_data is not None:
                values[self.values == self.no_data] = np.nan
        black, white = _compute_bit_depth_range(_select_valid(values), dtype)
        if scaling == "adaptive":
            black, white = _narrow_range(values, dtype, black, white)
        values = np.nan_to_num(values, copy=False, nan=white if self.is_white_zero else black)
        pixels = ((values.clip(black, white) - black) * (255 / (white - black))).round().astype(np.uint8)
        return 255 - pixels if self.is_white_zero else pixels


def _select_valid(values: Array) -> Array:
    return values[np.isfinite(values) & (values > _NO_DATA_THRESHOLD)]


def _compute_percentile_range(values: Array) -> tuple[float, float]:
    """Return the 0.1th and the 99.9th percentile of `values`."""
    low = np.quantile(values, _OUTLIER_FRACTION, method="higher")
    high = np.quantile(values, 1 - _OUTLIER_FRACTION, method="lower")
    return float(low), float(high)


def _compute_bit_depth_range(valid_values: Array, dtype: np.dtype) -> tuple[float, float]:
    """Return the values that become black and white under `bit-depth` scaling. Stored models depend on it.

    White is the maximum of the smallest of 8, 10, 12, 14 or 16 bits that holds 99.9% of `valid_values`, or 1
    for a float `dtype`. Signed data, such as decibels, and floats that would be nearly black are stretched.
    """
    if not valid_values.size:
        return 0, 1
    is_float = dtype.kind in "fb"
    low, high = _compute_percentile_range(valid_values)
    # Resampling leaves values slightly below 0, which do not make an image signed.
    if -low > 0.1 * high and high > low:
        return low, high
    limits = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    if is_float:
        limits.insert(0, 1)
    white = next((limit for limit in limits if high <= limit), high)
    if is_float and 0 < high < white / 16:
        return 0, high
    return 0, white


def _narrow_range(values: Array, dtype: np.dtype, black: float, white: float) -> tuple[float, float]:
    """Move `black` and `white` towards the percentiles of `values`, if these span a small part of the range.

    The result is continuous in the span, so that similar video frames get similar contrast.
    """
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _MAX_SAMPLED_PIXELS))
    sampled = _select_valid(values[::step, ::step])
    # Margins and dead pixels hold 0 or the type's maximum, often without a no-data tag.
    fill_values = (0, np.iinfo(dtype).max) if dtype.kind in "ui" else (0,)
    sampled = sampled[~np.isin(sampled, fill_values)]
    if not sampled.size:
        return black, white
    low, high = _compute_percentile_range(sampled)
    if low == high:  # A small object on a uniform background.
        low, high = float(sampled.min()), float(sampled.max())
    span = (high - low) / (white - black)
    if span == 0 or span >= _NO_STRETCH_SPAN:
        return black, white
    levels = (sampled - black) * (255 / (white - black))
    if np.abs(levels - levels.round().clip(0, 255)).max() < 1e-3:  # An 8-bit image in a wider type.
        return black, white
    spans = _FULL_STRETCH_SPAN, _NO_STRETCH_SPAN
    return float(np.interp(span, spans, (low, black))), float(np.interp(span, spans, (high, white)))
