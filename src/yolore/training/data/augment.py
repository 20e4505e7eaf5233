"""The random parameters of augmentation, and their effect on boxes. `render` computes the pixels.

An output image consists of four source images, its tiles, which meet at the mosaic's centre. It is scaled
about that point and optionally mirrored. Without mosaic, only the bottom-right tile has a non-zero size.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolore.datasets.crops import MIN_VISIBLE_FRACTION, clip_boxes
from yolore.structures.samples import Array

IS_BEFORE_CENTER = np.array([[1, 1], [0, 1], [1, 0], [0, 0]])
"""(4, 2) whether each tile lies left of the mosaic's centre, and whether it lies above it."""
_MIN_CLIPPED_SIDE = 2
"""In pixels. It applies only to boxes that the image border clips."""


@dataclass(frozen=True)
class Augmentation:
    """Probabilities of operations, and maximum relative changes. The names follow the YOLO convention."""

    mosaic: float = 1.0
    mixup: float = 0.0
    copy_paste: float = 0.0
    scale: float = 0.5
    translate: float = 0.1
    fliplr: float = 0.5
    flipud: float = 0.0
    hsv_h: float = 0.015
    hsv_s: float = 0.7
    hsv_v: float = 0.4
    noise: float = 0.0
    """The standard deviation of the Gaussian noise that is added to half of the images."""
    has_grey_noise: bool = False
    """Whether the three channels get the same noise."""

    def to_json(self) -> dict[str, float]:
        """Return the `augmentation` object of `recipe.json`, whose keys are a file format."""
        return {
            "mosaic": self.mosaic,
            "mixup": self.mixup,
            "copy_paste": self.copy_paste,
            "scale": self.scale,
            "translate": self.translate,
            "fliplr": self.fliplr,
            "flipud": self.flipud,
            "hsv_h": self.hsv_h,
            "hsv_s": self.hsv_s,
            "hsv_v": self.hsv_v,
            "noise": self.noise,
            "grey_noise": self.has_grey_noise,
        }


NO_AUGMENTATION = Augmentation(mosaic=0, scale=0, translate=0, fliplr=0, hsv_h=0, hsv_s=0, hsv_v=0)

AUGMENTATION_PRESETS = {
    "photo": Augmentation(),
    # Sonar has no hue, a drifting gain and speckle noise. Its shadows rule out vertical flips.
    "sonar": Augmentation(scale=0.3, hsv_h=0, hsv_s=0, hsv_v=0.3, noise=0.04, has_grey_noise=True),
    "swdd": Augmentation(mosaic=0, scale=0, translate=0, hsv_h=0, hsv_s=0, hsv_v=0, noise=0.5),
    "none": NO_AUGMENTATION,
}


class Transform(NamedTuple):
    """The parameters of R output images. A point `u` of the tiles maps to `mosaic_center + scale * u`."""

    tile_sizes: Array
    """(R, 4, 2) each tile's width and height."""
    mosaic_center: Array
    """(R, 2) in output pixels."""
    scale: Array
    """(R, 2), negative for a mirrored axis."""
    colour: Array
    """(R, 4) the hue angle, saturation gain, value gain and standard deviation of the noise."""


def sample_transform(
    rng: np.random.Generator,
    augmentation: Augmentation,
    sizes: Array,
    is_mosaic: Array,
    is_unaugmented: Array,
    imgsz: int,
    is_centred: bool,
) -> Transform:
    """Draw the geometry and colour parameters of R output images.

    Args:
        rng: The source of randomness.
        augmentation: The probabilities and ranges.
        sizes: The (R, 4, 2) widths and heights of the source images.
        is_mosaic: (R,) whether an image shows all four tiles.
        is_unaugmented: (R,) whether an image is only letterboxed.
        imgsz: The side length of the output images.
        is_centred: Whether letterboxing centres an image, rather than aligning it to the top left.
    """
    count = len(sizes)
    is_augmented = ~is_unaugmented[:, None]

    def sample_jitter(*limits: float) -> Array:
        return np.where(is_augmented, rng.uniform(-1, 1, (count, len(limits))) * limits, 0)

    is_mirrored = (rng.random((count, 2)) < (augmentation.fliplr, augmentation.flipud)) & is_augmented
    scale = (1 + sample_jitter(augmentation.scale)) * np.where(is_mirrored, -1, 1)
    padding = (imgsz - sizes[:, 3]) // 2 if is_centred else 0
    offset = np.where(is_mosaic[:, None], sample_jitter(imgsz / 2, imgsz / 2), padding - imgsz / 2)
    translation = sample_jitter(augmentation.translate, augmentation.translate) * imgsz
    mosaic_center = imgsz / 2 + scale * offset + translation
    is_visible = is_mosaic[:, None] | (np.arange(4) == 3)
    hsv = sample_jitter(2 * math.pi * augmentation.hsv_h, augmentation.hsv_s, augmentation.hsv_v) + np.array(
        [0, 1, 1]
    )
    noise = np.where((rng.random((count, 1)) < 0.5) & is_augmented, augmentation.noise, 0)
    return Transform(np.where(is_visible[..., None], sizes, 0), mosaic_center, scale, np.hstack([hsv, noise]))


def transform_boxes(
    transform: Transform, boxes: Array, row_indices: Array, tile_indices: Array, imgsz: int
) -> tuple[Array, Array]:
    """Return the (N, 4) boxes in output pixels, clipped, and (N,) whether each is visible enough to keep.

    Args:
        transform: The parameters of the output images.
        boxes: (N, 4) in the pixels of their tiles.
        row_indices: (N,) each box's output image.
        tile_indices: (N,) each box's tile, from 0 to 3.
        imgsz: The side length of the output images.
    """
    origins = -transform.tile_sizes[row_indices, tile_indices] * IS_BEFORE_CENTER[tile_indices]
    corners = boxes.reshape(-1, 2, 2) + origins[:, None]
    corners = corners * transform.scale[row_indices, None] + transform.mosaic_center[row_indices, None]
    clipped_boxes, visible_fractions = clip_boxes(np.sort(corners, 1).reshape(-1, 4), imgsz, imgsz)
    is_large_enough = (clipped_boxes[:, 2:] - clipped_boxes[:, :2]).min(1, initial=imgsz) > _MIN_CLIPPED_SIDE
    is_unclipped = visible_fractions > 0.99
    return clipped_boxes, (visible_fractions > MIN_VISIBLE_FRACTION) & (is_large_enough | is_unclipped)


def reorder_mirrored_tiles(transform: Transform, values: Array) -> Array:
    """Return the tiles' (R, 4, ...) `values` in row-major order after the mirroring of `transform`."""
    index_mask = (transform.scale < 0) @ np.array([1, 2])
    return values[np.arange(len(values))[:, None], np.arange(4) ^ index_mask[:, None]]
