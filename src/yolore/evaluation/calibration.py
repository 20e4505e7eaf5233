"""Calibration images for pruning and quantisation."""

from collections.abc import Sequence

import numpy as np

from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.images import read_image
from yolore.inference.letterbox import letterbox_image
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, Sample
from yolore.utils.errors import YoloreError, format_option


def load_calibration_images(
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    max_count: int,
    input_size: tuple[int, int] | None = None,
) -> Array:
    """Return a deterministic selection of letterboxed images, as (N, H, W, 3) RGB bytes.

    Args:
        samples: The images to select from. Unreadable ones are skipped.
        preprocessing: The model's preprocessing. With tiling, each image contributes one tile.
        max_count: The maximum number of images.
        input_size: The width and height. The default is a square of `preprocessing.imgsz`.

    Raises:
        YoloreError: If no image can be read.
    """
    input_size = input_size or (preprocessing.imgsz, preprocessing.imgsz)
    rng = np.random.default_rng(0)
    images: list[Array] = []
    last_error = YoloreError(f"{format_option('data')} has no training image")
    for sample in shuffle_by_name(samples):
        try:
            pixels = read_image(sample.path, preprocessing.scaling)
            tiles = list(letterbox_image(pixels, preprocessing, input_size))
        except YoloreError as error:
            last_error = error
            continue
        images.append(tiles[rng.integers(len(tiles))].pixels)
        if len(images) == max_count:
            break
    if not images:
        raise last_error
    return np.stack(images)
