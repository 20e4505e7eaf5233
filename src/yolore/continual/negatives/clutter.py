"""Synthetic clutter: overlapping shapes at all scales, with no object of any class.

A branch learns to separate synthetic from real images unless their textures match. The shapes are therefore
filled with crops of the new images' backgrounds, and arranged like the causes of false positives in photos:
detailed objects on a plain background, frames, and text.
"""

import math
import string
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from yolore.datasets.images import compute_fitted_size, read_image, resize_image
from yolore.structures.box_arrays import compute_ioa
from yolore.structures.preprocessing import Scaling
from yolore.structures.samples import Array, Sample
from yolore.utils.errors import YoloreError

_CROP_ATTEMPTS = 60
_MIN_CROP_FRACTION = 0.08
"""The minimum side, as a fraction of the image size."""
_SUBPIXEL_BITS = 4
_DECOY_PROBABILITY = 0.3


def extract_background_crops(
    rng: np.random.Generator, samples: Sequence[Sample], size: int, scaling: Scaling
) -> list[Array]:
    """From each of `samples`, the largest of several rectangles from `rng` that overlap no object.

    The images are read with `scaling`, and resized so that their longer side is `size`.
    """
    crops = []
    for sample in samples:
        width, height = compute_fitted_size(sample.size, size)
        corners = np.sort(rng.integers(0, [width + 1, height + 1], (_CROP_ATTEMPTS, 2, 2)), 1).reshape(-1, 4)
        objects = sample.objects["box"] * (width / sample.size[0])
        is_background = ~(compute_ioa(objects[:, None], corners.astype(float)) > 0).any(0)
        short_sides = np.where(is_background, (corners[:, 2:] - corners[:, :2]).min(1), 0)
        if short_sides.max() > _MIN_CROP_FRACTION * size:
            try:
                pixels = resize_image(read_image(sample.path, scaling), (width, height))
            except YoloreError:  # Training reports the unreadable image.
                continue
            x1, y1, x2, y2 = corners[short_sides.argmax()]
            crops.append(pixels[y1:y2, x1:x2])
    return crops


class ClutterGenerator:
    """Generates square BGR images."""

    def __init__(self, rng: np.random.Generator, size: int, backgrounds: Sequence[Array]) -> None:
        """Images have side `size`, random values from `rng`, and textures from the `backgrounds` crops."""
        self._rng = rng
        self._size = size
        self._backgrounds = backgrounds
        self._noises = [self._generate_pink_noise() for _ in range(8)]
        self._previous_images: list[Array] = []

    def generate_image(self) -> Array:
        """A new (size, size, 3) uint8 image."""
        canvas = (
            self._draw_decoys()
            if self._backgrounds and self._rng.random() < _DECOY_PROBABILITY
            else self._draw_overlapping_shapes()
        )
        blurred = cv2.GaussianBlur(canvas, (0, 0), self._rng.uniform(0.1, 0.9))
        self._previous_images.append(blurred.clip(0, 255).astype(np.uint8))
        return self._previous_images[-1]

    def _draw_decoys(self) -> Array:
        """A few plain shapes of any colour on a real background, at the scale of objects."""
        rng, size = self._rng, self._size
        canvas = self._sample_crop(
            self._backgrounds[int(rng.integers(len(self._backgrounds)))], size, size, 1
        )
        for _ in range(rng.integers(3, 9)):
            count = rng.choice([3, 4, 5, 6, 24])
            angles = np.linspace(0, 2 * np.pi, count, endpoint=False) + rng.integers(8) * np.pi / 4
            radii = self._sample_log_uniform(size / 12, size / 4) * rng.uniform(0.7, 1, 2)
            corners = rng.uniform(0.1, 0.9, 2) * size + radii * np.column_stack(
                [np.cos(angles), np.sin(angles)]
            )
            colour = 255 * rng.beta(0.6, 0.6, 3)
            cv2.fillPoly(canvas, [corners.astype(np.int32)], colour.tolist())
        return canvas

    def _draw_overlapping_shapes(self) -> Array:
        """Shapes from large to small, each occluding the earlier ones."""
        rng, size = self._rng, self._size
        canvas = self._sample_texture(size, size)
        radii = self._sample_log_uniform(size / 80, size / 2.5, round(self._sample_log_uniform(3, 120)))
        for radius in np.sort(radii)[::-1]:
            self._add_shape(canvas, rng.uniform(0, size, 2), radius)
        for _ in range(rng.integers(4)):
            self._add_shape_cluster(
                canvas, rng.uniform(0.1, 0.9, 2) * size, self._sample_log_uniform(size / 14, size / 3)
            )
        return canvas

    def _sample_log_uniform(self, low: float, high: float, count: int | None = None) -> Any:
        return np.exp(self._rng.uniform(math.log(low), math.log(high), count))

    def _generate_pink_noise(self) -> Array:
        """(size, size, 3) with unit variance, and more power at low frequencies, as in photos."""
        noise: Array = np.zeros((2, 2, 3), np.float32)
        amplitude = 1.0
        falloff = self._rng.uniform(0.5, 0.95)
        while len(noise) < self._size:
            side = min(2 * len(noise), self._size)
            grey = self._rng.standard_normal((side, side, 1), np.float32)
            tint = 0.3 * self._rng.standard_normal((side, side, 3), np.float32)
            noise = cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC) + amplitude * (grey + tint)
            amplitude *= falloff
        return noise / noise.std()

    def _sample_colour(self) -> Array:
        """A BGR colour, usually of low saturation and sometimes clipped to white or black."""
        return self._rng.uniform(-15, 280) + self._rng.normal(0, self._rng.choice([8, 25, 70]), 3)

    def _sample_crop(self, source: Array, width: int, height: int, zoom: float) -> Array:
        """A random crop of `source`, rotated and resized to (height, width, 3) floats."""
        source = np.rot90(source, int(self._rng.integers(4)))
        rows = int(np.clip(height / zoom, 2, source.shape[0]))
        columns = int(np.clip(width / zoom, 2, source.shape[1]))
        top = self._rng.integers(source.shape[0] - rows + 1)
        left = self._rng.integers(source.shape[1] - columns + 1)
        crop = np.ascontiguousarray(source[top : top + rows, left : left + columns])
        interpolation = cv2.INTER_AREA if columns > width else cv2.INTER_LINEAR
        return cv2.resize(crop, (width, height), interpolation=interpolation).astype(np.float32)

    def _sample_texture(self, width: int, height: int) -> Array:
        """(height, width, 3) floats: a real background, unchanged or recoloured, or else noise."""
        rng = self._rng
        if self._backgrounds and rng.random() < 0.7:
            background = self._backgrounds[int(rng.integers(len(self._backgrounds)))]
            crop = self._sample_crop(background, width, height, rng.uniform(0.5, 2))
            if rng.random() < 0.3:
                return crop
            detail = (crop - crop.mean((0, 1)))[..., rng.permutation(3)]
            detail *= rng.uniform(0.7, 1.6) * rng.choice([-1, 1])
        else:
            noise = self._noises[rng.integers(len(self._noises))]
            detail = self._sample_crop(noise, width, height, 1) * self._sample_log_uniform(2, 45)
        return np.ascontiguousarray(self._sample_colour() + detail, np.float32)

    def _sample_outline(self, centre: Array, radius: float) -> Array:
        """The (N, 2) corners of an ellipse, a rectangle, a polygon or a line."""
        rng = self._rng
        kind = rng.choice(["ellipse", "rectangle", "polygon", "line"])
        count = {"ellipse": 24, "polygon": int(rng.integers(3, 12))}.get(kind, 4)
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False) + np.pi / 4
        corners: Array = np.column_stack([np.cos(angles), np.sin(angles)])
        if kind == "polygon":
            corners *= rng.uniform(0.3, 1.2, (count, 1))
        if kind == "line":
            corners *= [2 * radius, rng.uniform(0.5, 3)]
        else:
            corners *= [radius, radius * rng.uniform(0.25, 1)]
        # Half of the shapes are aligned with the axes.
        angle = (
            rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.integers(2) * np.pi / 2 + rng.normal(0, 0.03)
        )
        return corners @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) + centre

    def _add_shape(self, canvas: Array, centre: Array, radius: float) -> None:
        rng = self._rng
        outline = self._sample_outline(centre, radius)
        low = np.clip(outline.min(0) - 2, 0, self._size).astype(int)
        high = np.clip(outline.max(0) + 3, 0, self._size).astype(int)
        width, height = (high - low).tolist()
        if min(width, height) < 1:
            return
        corners = [((outline - low) * 2**_SUBPIXEL_BITS).astype(np.int32)]
        mask = np.zeros((height, width), np.uint8)
        style = rng.choice(["filled", "hollow", "text", "framed"], p=[0.6, 0.12, 0.14, 0.14])
        if style == "hollow":
            cv2.polylines(
                mask, corners, True, 255, 1 + int(rng.random() * radius / 8), cv2.LINE_AA, _SUBPIXEL_BITS
            )
        else:
            cv2.fillPoly(mask, corners, 255, cv2.LINE_AA, _SUBPIXEL_BITS)
        fill = self._sample_texture(width, height)
        if style == "text":
            self._draw_text(fill)
        if style == "framed" and self._previous_images:
            fill = self._sample_crop(
                self._previous_images[rng.integers(len(self._previous_images))], width, height, 0.3
            )
            border = int(rng.integers(1, 3 + int(radius / 4)))
            cv2.polylines(
                fill, corners, True, self._sample_colour().tolist(), border, cv2.LINE_8, _SUBPIXEL_BITS
            )
        region = canvas[low[1] : high[1], low[0] : high[0]]
        region += (fill - region) * (mask[..., None] / np.float32(255))

    def _draw_text(self, fill: Array) -> None:
        """Draw lines of random letters into `fill`."""
        rng = self._rng
        height, width = fill.shape[:2]
        line_height = max(4, int(height * self._sample_log_uniform(0.08, 0.5)))
        text_mask = np.zeros((height, width), np.uint8)
        for baseline in range(line_height, height, line_height):
            if rng.random() < 0.7:
                text = "".join(rng.choice(list(string.ascii_letters), rng.integers(3, 20)))
                origin = int(rng.integers(width // 3 + 1)), baseline
                font = int(rng.integers(8))
                cv2.putText(
                    text_mask, text, origin, font, line_height / 30, 255, 1 + line_height // 14, cv2.LINE_AA
                )
        fill += (self._sample_colour() - fill) * (text_mask[..., None] / 255)

    def _add_shape_cluster(self, canvas: Array, centre: Array, radius: float) -> None:
        """Many small shapes close together, like the parts of one object."""
        spread = radius * self._rng.uniform(0.2, 0.5, 2)
        part_radii = self._sample_log_uniform(radius / 10, radius / 1.5, int(self._rng.integers(5, 40)))
        for part_radius in np.sort(part_radii)[::-1]:
            self._add_shape(canvas, centre + self._rng.normal(0, spread), part_radius)
