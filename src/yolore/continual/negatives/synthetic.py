"""Synthetic negatives, for a branch that has too few real old images to train against."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from yolore.continual.negatives.clutter import ClutterGenerator, extract_background_crops
from yolore.continual.negatives.inversion import ModelInverter
from yolore.continual.task import Task
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.images import resize_image, write_image
from yolore.models.detector import Detector
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, Sample
from yolore.utils import distributed
from yolore.utils.console import log
from yolore.utils.files import atomic_write

NEGATIVES_DIRECTORY = "negatives"
_MIN_CLUTTER_COUNT = 16
_MAX_CLUTTER_COUNT = 300
_DRAWS_PER_CLUTTER_IMAGE = 2
_MAX_INVERTED_COUNT = 32
_DRAWS_PER_INVERTED_IMAGE = 70
_PROBE_COUNT = 16


def _generate_inverted_images(
    rng: np.random.Generator, model: Detector, generator: ClutterGenerator, count: int, device: torch.device
) -> list[Array]:
    """`count` BGR images of the input size of `model`, in which it detects its own classes.

    Each is a grid of four smaller images, which cost as much to invert as one and vary more.
    """
    if not count:
        return []
    imgsz, stride = model.preprocessing.imgsz, model.preprocessing.stride
    side = max(2, math.ceil(imgsz / 2 / stride)) * stride
    grid_size = 2 if side < imgsz else 1
    initial = [resize_image(generator.generate_image(), (side, side)) for _ in range(count * grid_size**2)]
    cells = np.stack(ModelInverter(model, device).invert_images(rng, initial))
    grids = cells.reshape(count, grid_size, grid_size, side, side, 3).swapaxes(2, 3)
    return [grid.reshape(grid_size * side, grid_size * side, 3)[:imgsz, :imgsz] for grid in grids]


def make_clutter_generator(
    rng: np.random.Generator, preprocessing: Preprocessing, samples: Sequence[Sample]
) -> ClutterGenerator:
    """A generator at the size of `preprocessing`, which draws from `rng` and the backgrounds of `samples`."""
    imgsz, tile = preprocessing.imgsz, preprocessing.tile
    # A tiled model sees textures at the scale of a tile.
    source_size = round(imgsz * max(samples[0].size) / tile) if tile else imgsz
    backgrounds = extract_background_crops(rng, samples, source_size, preprocessing.scaling)
    return ClutterGenerator(rng, imgsz, backgrounds)


def generate_negatives(task: Task, draw_count: int) -> list[Sample]:
    """Write images with no object of `task` into its run directory.

    `draw_count` is the number of negatives that training will draw, so that a short run generates few.
    """
    model = task.model
    clutter_count = int(
        np.clip(draw_count // _DRAWS_PER_CLUTTER_IMAGE, _MIN_CLUTTER_COUNT, _MAX_CLUTTER_COUNT)
    )
    inverted_count = min(draw_count // _DRAWS_PER_INVERTED_IMAGE, _MAX_INVERTED_COUNT)

    def generate_images() -> Iterator[tuple[str, Array]]:
        log(f"Generating negatives: {clutter_count} of clutter and {inverted_count} by model inversion")
        rng = np.random.default_rng(task.overrides.seed)
        samples = shuffle_by_name(task.samples)[:clutter_count]
        generator = make_clutter_generator(rng, model.preprocessing, samples)
        for _ in range(clutter_count):
            yield "clutter", generator.generate_image()
        for image in _generate_inverted_images(rng, model, generator, inverted_count, task.overrides.device):
            yield "inverted", image

    directory = task.get_output_directory() / NEGATIVES_DIRECTORY
    return _write_images(directory, generate_images(), model.preprocessing.imgsz)


def generate_probe_images(task: Task, model: Detector) -> list[Sample]:
    """Write images in which `model` detects its own classes into the run directory of `task`."""

    def generate_images() -> Iterator[tuple[str, Array]]:
        rng = np.random.default_rng(task.overrides.seed)
        generator = ClutterGenerator(rng, model.preprocessing.imgsz, [])
        for image in _generate_inverted_images(rng, model, generator, _PROBE_COUNT, task.overrides.device):
            yield "inverted", image

    directory = task.get_output_directory() / NEGATIVES_DIRECTORY / "probes"
    return _write_images(directory, generate_images(), model.preprocessing.imgsz)


def _write_images(directory: Path, images: Iterator[tuple[str, Array]], imgsz: int) -> list[Sample]:
    """Write `images`, named by kind. If an interrupted run has written `directory`, its files are reused."""

    def write_missing() -> list[Path]:
        if not directory.exists():
            with atomic_write(directory) as temporary_path:
                for index, (kind, pixels) in enumerate(images):
                    write_image(temporary_path / f"{index:03}-{kind}.jpg", pixels)
        return sorted(directory.glob("*.jpg"))

    return [Sample(path, (imgsz, imgsz)) for path in distributed.run_on_main_rank(write_missing)]


def subsample_negatives(negatives: Sequence[Sample], max_count: int) -> list[Sample]:
    """At most `max_count` evenly spaced `negatives`, which preserves the proportions of their kinds."""
    indices = np.linspace(0, len(negatives) - 1, min(max_count, len(negatives))).astype(int)
    return [negatives[index] for index in indices]
