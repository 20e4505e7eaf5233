"""Skipping images that were deleted or corrupted after their data set was read."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from yolore.datasets.images import read_header, read_image
from yolore.structures.preprocessing import DEFAULT_SCALING, Scaling
from yolore.structures.samples import Array, Sample
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError


def filter_readable(samples: Iterable[Sample]) -> list[Sample]:
    """Return the `samples` whose file has a valid image header. Warn about each of the others."""
    readable = []
    for sample in samples:
        try:
            read_header(sample.path)
        except YoloreError as error:
            warn(f"Skipped {error}")
        else:
            readable.append(sample)
    return readable


def read_available_images(
    paths: Iterable[Path], scaling: Scaling = DEFAULT_SCALING
) -> Iterator[tuple[Path, Array]]:
    """Yield each of `paths` with its pixels, converted by `scaling`. Warn about unreadable images."""
    for path in paths:
        try:
            yield path, read_image(path, scaling)
        except YoloreError as error:
            warn(f"Skipped {error}")
