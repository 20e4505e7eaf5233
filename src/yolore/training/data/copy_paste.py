"""Copy-paste augmentation (Ghiasi et al. 2021): the selection and placement of cutouts. `render` blends them.

Without it, a network that sees its objects in only one kind of scene learns the scene. Distractors have the
outlines of objects but contain only background, so that pasting artefacts are no cue (Dwibedi et al. 2017).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch

from yolore.datasets import cutouts
from yolore.datasets.images import compute_fitted_size, get_image_size
from yolore.structures.box_arrays import compute_area, compute_intersection
from yolore.structures.samples import Array
from yolore.training.data.augment import IS_BEFORE_CENTER, Augmentation, Transform
from yolore.training.data.image_cache import ImageCache
from yolore.utils.console import show_progress
from yolore.utils.hardware import count_available_cores, prefetch_map

BACKGROUND_LABEL = -1
"""The label of a cutout that contains no object."""
SLOT_COUNT = 12
"""The maximum number of cutouts in one image."""
_DISTRACTOR_FRACTION = 0.4
_NEW_TILE_WEIGHT = 0.15
"""The density of cutouts in a new tile, relative to that in a replayed tile."""
_TILE_WEIGHT_WITHOUT_REPLAY = 0.4
"""The density that gives a batch about as many cutouts as it gets with replay."""
_MAX_OBJECT_COUNT = 500
_DISTRACTOR_COUNT = 400
_MIN_SCALE = 0.5
_MAX_SCALE = 1.4
_MAX_SIDE_FRACTION = 0.5
"""The maximum side of a cutout, as a fraction of the image size."""
_MAX_OCCLUSION = 0.2
"""The maximum fraction of a labelled box that a cutout may cover."""


class Pastes(NamedTuple):
    """The cutouts of B images, in K slots each. The boxes of one image do not overlap."""

    starts: Array
    """(B, K) the offset of each cutout in `CutoutBank.pixels`."""
    sizes: Array
    """(B, K, 2) each cutout's stored width and height, negative for a mirrored axis."""
    boxes: Array
    """(B, K, 4) integer corners in the image. They are all 0 for an unused slot."""
    labels: Array
    """(B, K) class indices, or `BACKGROUND_LABEL` for distractors and unused slots."""

    @staticmethod
    def make_empty(batch_size: int) -> "Pastes":
        """Return `batch_size` rows with no slots, for a run without copy-paste."""
        return Pastes(*(np.zeros((batch_size, 0, *shape), int) for shape in ((), (2,), (4,), ())))


class Cutout(NamedTuple):
    """An object, extracted from its image."""

    pixels: Array
    """(h, w, 4) RGBA."""
    name: str
    has_mask: bool
    """False if the alpha channel covers the whole box."""


def get_cached_image(cache: ImageCache, index: int) -> tuple[Array, Array]:
    """Return the (H, W, 3) RGB pixels of sample `index` in `cache`, and its (N, 4) boxes in those pixels."""
    sample, size = cache.samples[index], cache.sizes[index]
    return cache.get_pixels(index).reshape(*size[::-1], 3), sample.objects["box"] * np.tile(
        size / sample.size, 2
    )


def extract_cutouts(
    rng: np.random.Generator, cache: ImageCache, classes: Sequence[str], max_count: int
) -> list[Cutout]:
    """Extract up to `max_count` objects of `classes` from the images in `cache`, selected with `rng`."""
    readable_indices = cache.readable_indices.tolist()
    samples = [cache.samples[index] for index in readable_indices]
    selected = cutouts.select_objects(rng, samples, classes, cache.imgsz, max_count)
    max_side = round(_MAX_SIDE_FRACTION * cache.imgsz)

    def extract_object(index: cutouts.ObjectIndex) -> Cutout:
        image, boxes = get_cached_image(cache, readable_indices[index.sample_index])
        row = samples[index.sample_index].objects[index.row]
        pixels, has_mask = cutouts.extract_cutout(image, boxes[index.row], row["outline"])
        if max(get_image_size(pixels)) > max_side:
            size = compute_fitted_size(get_image_size(pixels), max_side)
            pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
        return Cutout(pixels, row["name"], has_mask)

    extracted = prefetch_map(extract_object, selected, count_available_cores())
    return list(show_progress(extracted, "Masking", len(selected)))


class CutoutBank:
    """The cutouts of a run's objects and its distractors, as one (P, 4) RGBA tensor on the device."""

    def __init__(self, cache: ImageCache, class_indices: Mapping[str, int], seed: Sequence[int]) -> None:
        """Extract objects of the classes in `class_indices` from `cache`. `seed` determines the selection."""
        rng = np.random.default_rng(seed)
        extracted = extract_cutouts(rng, cache, list(class_indices), _MAX_OBJECT_COUNT)
        objects = [cutout.pixels for cutout in extracted]
        labels = [class_indices[cutout.name] for cutout in extracted]
        candidates = (
            cutouts.make_background_cutout(
                rng, objects[index % len(objects)], *get_cached_image(cache, source)
            )
            for index, source in enumerate(
                rng.choice(cache.readable_indices, _DISTRACTOR_COUNT if objects else 0)
            )
        )
        distractors = [candidate for candidate in candidates if candidate is not None]
        entries = [*objects, *distractors]

        self._imgsz = cache.imgsz
        self._labels = np.array([*labels, *[BACKGROUND_LABEL] * len(distractors)], int)
        self._sizes = np.array([get_image_size(entry) for entry in entries], int).reshape(-1, 2)
        self._starts = np.cumsum([0, *self._sizes.prod(1)])
        pixels = np.concatenate([*(entry.reshape(-1, 4) for entry in entries), np.zeros((1, 4), np.uint8)])
        self.pixels = torch.from_numpy(pixels).to(cache.device)
        # Every class is pasted equally often.
        weights = 1 / np.bincount(labels)[labels] if labels else np.empty(0)
        distractor_weights = np.full(len(distractors), _DISTRACTOR_FRACTION / max(len(distractors), 1))
        weights = np.concatenate([(1 - _DISTRACTOR_FRACTION) * weights / weights.sum(), distractor_weights])
        self._probabilities = weights / weights.sum()

    def __len__(self) -> int:
        return len(self._labels)

    def sample_pastes(
        self,
        rng: np.random.Generator,
        augmentation: Augmentation,
        transform: Transform,
        tile_weights: Array,
        boxes: Array,
        image_indices: Array,
    ) -> Pastes:
        """Draw cutouts for B images, each with its centre in one of the mosaic's tiles.

        Args:
            rng: The source of randomness.
            augmentation: Provides the probabilities of copy-paste and of flips.
            transform: The geometry of the images.
            tile_weights: (B, 4) the density of cutouts in each tile, from 0 to 1.
            boxes: (N, 4) the labelled boxes, which must remain visible.
            image_indices: (N,) the image of each of `boxes`.
        """
        shape = len(tile_weights), SLOT_COUNT
        entries = rng.choice(len(self), shape, p=self._probabilities)
        scales = np.exp(rng.uniform(np.log(_MIN_SCALE), np.log(_MAX_SCALE), (*shape, 1)))
        long_sides = self._sizes[entries].max(-1, keepdims=True)
        scales = scales.clip(
            cutouts.MIN_CUTOUT_SIDE / long_sides, _MAX_SIDE_FRACTION * self._imgsz / long_sides
        )
        sizes = np.ceil(self._sizes[entries] * scales).astype(int)

        centres, is_used = self._sample_centres(rng, transform, tile_weights)
        corners = (centres - sizes / 2).round().astype(int).clip(0, self._imgsz - sizes)
        paste_boxes = np.concatenate([corners, corners + sizes], -1)
        is_used &= rng.random((shape[0], 1)) < augmentation.copy_paste
        covered_areas = compute_intersection(paste_boxes[image_indices], boxes[:, None])
        is_occluded = covered_areas > _MAX_OCCLUSION * compute_area(boxes)[:, None]
        np.logical_and.at(is_used, image_indices, ~is_occluded)
        is_overlapping = compute_intersection(paste_boxes[:, :, None], paste_boxes[:, None]) > 0
        for slot in range(1, SLOT_COUNT):
            is_used[:, slot] &= ~(is_overlapping[:, slot, :slot] & is_used[:, :slot]).any(1)

        is_mirrored = rng.random((*shape, 2)) < (augmentation.fliplr, augmentation.flipud)
        return Pastes(
            starts=self._starts[entries],
            sizes=self._sizes[entries] * np.where(is_mirrored, -1, 1),
            boxes=paste_boxes * is_used[..., None],
            labels=np.where(is_used, self._labels[entries], BACKGROUND_LABEL),
        )

    def _sample_centres(
        self, rng: np.random.Generator, transform: Transform, tile_weights: Array
    ) -> tuple[Array, Array]:
        """Return uniform (B, K, 2) points, and (B, K) whether each is accepted, with its tile's weight."""
        batch_size = len(tile_weights)
        sizes, center, scale = (field[:batch_size] for field in transform[:3])
        points = rng.uniform(0, self._imgsz, (batch_size, SLOT_COUNT, 2))
        plane_points = (points - center[:, None]) / scale[:, None]
        tile_points = plane_points[:, :, None] + (sizes * IS_BEFORE_CENTER)[:, None]
        is_inside = ((tile_points >= 0) & (tile_points < sizes[:, None])).all(-1)
        return points, rng.random((batch_size, SLOT_COUNT)) < (is_inside * tile_weights[:, None]).sum(-1)


def get_tile_weights(is_replayed: Array, has_replay: bool) -> Array:
    """Return each tile's cutout density. If the run `has_replay`, it is highest where `is_replayed`."""
    return np.where(is_replayed, 1.0, _NEW_TILE_WEIGHT if has_replay else _TILE_WEIGHT_WITHOUT_REPLAY)
