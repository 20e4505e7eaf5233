"""Sampling of batches on the host: the source images of each output image, and their transformed boxes."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, ObjectKind, Sample, make_objects
from yolore.structures.tensors import Batch
from yolore.training.data import augment
from yolore.training.data.augment import Augmentation
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.data.copy_paste import BACKGROUND_LABEL, CutoutBank, Pastes, get_tile_weights
from yolore.training.data.image_cache import DeviceImageCache, ImageCache, Upload
from yolore.training.data.render import render_batch
from yolore.training.data.training_data import AbsentClasses, Replay
from yolore.utils.errors import YoloreError

_MOSAIC_WINDOW_SIZE = 256
"""A mosaic's other tiles come from this many preceding images, so a cache on disk is read once per epoch."""
_MAX_HARD_NEGATIVE_REPEATS = 4
"""Repeats of hard negatives fill up to half of the replay. This limit prevents overfitting to a few."""

IgnoredRegions = Mapping[str, Sequence[tuple[str, Sequence[float]]]]
"""By image path: the class names and x1, y1, x2, y2 boxes that count as neither objects nor background."""


class _Composition(NamedTuple):
    """The sources of R output images. R is the batch size B, or 2B with mixup."""

    sample_indices: Array
    """(R, 4) the sample in each tile."""
    is_mosaic: Array
    """(R,)."""
    is_unaugmented: Array
    """(R,)."""
    mixup_weight: Array
    """(B,)."""


class _BoxTable(NamedTuple):
    """The N boxes of a batch. `Batch` documents the fields."""

    boxes: Array
    labels: Array
    image_indices: Array
    is_ignored: Array

    def add_pasted_objects(self, pastes: Pastes) -> "_BoxTable":
        is_object = pastes.labels != BACKGROUND_LABEL
        image_indices = is_object.nonzero()[0]
        pasted = (
            pastes.boxes[is_object],
            pastes.labels[is_object],
            image_indices,
            np.zeros_like(image_indices, bool),
        )
        return _BoxTable(*(np.concatenate(parts) for parts in zip(self, pasted, strict=True)))


def _convert_to_tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(values.astype(np.float32) if values.dtype == float else values)


class MosaicBatchSampler:
    """Each `BatchSpec` is a function of the seed, the epoch and the step, so a resumed run reproduces it."""

    def __init__(
        self,
        samples: Sequence[Sample],
        replay: Replay | None,
        classes: Sequence[str],
        batch_size: int,
        preprocessing: Preprocessing,
        augmentation: Augmentation,
        seed: Sequence[int],
        device: torch.device,
        assumed_absent: AbsentClasses | None = None,
        pasted_classes: Collection[str] | None = None,
    ) -> None:
        """Decode the images. Raises `YoloreError` if none of `samples` can be decoded.

        Args:
            samples: The new images. An epoch is one pass over them.
            replay: The old images that fill a part of each batch.
            classes: The class names, in the order of the labels. Objects of other classes are dropped.
            batch_size: The number of output images, including the replayed ones.
            preprocessing: The input size, scaling and letterbox alignment.
            augmentation: The probabilities and ranges of augmentation.
            seed: The entropy for all random draws.
            device: The device that renders the batches.
            assumed_absent: Classes that count as background in images that are not labelled for them.
            pasted_classes: The classes that copy-paste uses. None selects all.
        """
        self._samples = [*samples, *(replay.samples if replay else ())]
        self._classes = classes
        self._batch_size = batch_size
        self._preprocessing = preprocessing
        self._augmentation = augmentation
        self._seed = seed

        self.image_cache = ImageCache(self._samples, preprocessing, device)
        self._is_replayed = np.arange(len(self._samples)) >= len(samples)
        readable = self.image_cache.readable_indices
        self.new_image_indices = readable[~self._is_replayed[readable]]
        self._replay_indices = readable[self._is_replayed[readable]]
        if not len(self.new_image_indices):
            raise YoloreError("none of the training images can be decoded")
        self._replay = replay if len(self._replay_indices) else None
        self._new_row_count = batch_size - self._replay.count_rows(batch_size) if self._replay else batch_size
        self._layer_count = 2 if augmentation.mixup else 1
        self._window_steps = math.ceil(_MOSAIC_WINDOW_SIZE / batch_size)
        slot_count = batch_size * (2 * self._window_steps + 4 * self._layer_count)
        self.device_cache = DeviceImageCache(self.image_cache, min(len(self._samples), slot_count))

        self._cutout_bank = None
        if augmentation.copy_paste:
            labels = {
                name: index for index, name in enumerate(classes) if name in (pasted_classes or classes)
            }
            self._cutout_bank = CutoutBank(self.image_cache, labels, seed)

        class_sets = {sample.annotated for sample in self._samples}
        masks = {class_set: [name in class_set for name in classes] for class_set in class_sets}
        is_labelled = np.array([masks[sample.annotated] for sample in self._samples], bool)
        absent = assumed_absent or AbsentClasses()
        is_absent_in_new = [name in absent.in_new_images for name in classes]
        is_absent_in_replay = [name in absent.in_replay for name in classes]
        is_absent = np.where(self._is_replayed[:, None], is_absent_in_replay, is_absent_in_new).astype(bool)
        self._assumed_absent = ~is_labelled & is_absent
        self._annotated = is_labelled | self._assumed_absent
        self.set_hard_negatives(())
        self.set_ignored_regions({})

    @property
    def cutouts(self) -> torch.Tensor | None:
        """The (P, 4) RGBA pixels for copy-paste, or None if nothing is pasted."""
        return self._cutout_bank.pixels if self._cutout_bank else None

    def set_hard_negatives(self, paths: Iterable[str]) -> None:
        """Replay the images at `paths` more often, in place of any earlier ones. Call this between epochs."""
        hard_paths = set(paths)
        is_hard = np.array([str(sample.path) in hard_paths for sample in self._samples])
        repeats = np.tile(self._replay_indices[is_hard[self._replay_indices]], _MAX_HARD_NEGATIVE_REPEATS)
        self._replay_pool = np.concatenate([self._replay_indices, repeats[: len(self._replay_indices)]])

    def set_ignored_regions(self, regions: IgnoredRegions) -> None:
        """Ignore `regions` besides labelled crowds, replacing earlier ones. Call this between epochs."""
        label_by_name = {name: index for index, name in enumerate(self._classes)}
        objects_by_sample = []
        for sample in self._samples:
            if sample_regions := regions.get(str(sample.path)):
                boxes = np.array([box for _, box in sample_regions]) - np.tile(
                    sample.crop_origin or (0, 0), 2
                )
                names = [name for name, _ in sample_regions]
                sample = sample.with_objects(make_objects(boxes, names, ObjectKind.CROWD))
            objects = sample.filter_classes(label_by_name).objects
            objects_by_sample.append(objects[objects["kind"] != ObjectKind.DIFFICULT.value])
        counts = [len(objects) for objects in objects_by_sample]
        objects = np.concatenate(objects_by_sample)
        scales = np.tile(self.image_cache.sizes / [sample.size for sample in self._samples], 2)
        self._box_offsets = np.cumsum([0, *counts])
        self._boxes = objects["box"] * np.repeat(scales, counts, 0)
        self._labels = np.array([label_by_name[name] for name in objects["name"]], int)
        self._is_ignored = objects["kind"] == ObjectKind.CROWD.value

    def sample_epoch_order(self, epoch_index: int, step_count: int) -> Array:
        """Return (`step_count`, B) main sample indices for `epoch_index`, with replay in the last columns."""
        rng = np.random.default_rng([*self._seed, epoch_index])
        new = np.resize(rng.permutation(self.new_image_indices), (step_count, self._new_row_count))
        replayed = np.resize(
            rng.permutation(self._replay_pool), (step_count, self._batch_size - self._new_row_count)
        )
        return np.hstack([new, replayed])

    def sample_batch_spec(
        self,
        order: Array,
        epoch_index: int,
        step_index: int,
        is_mosaic_off: bool = False,
        sample_data: Array | None = None,
        progress: float = 0.0,
    ) -> tuple[BatchSpec, Upload | None]:
        """Return a step's specification and the upload that it needs. Call this in the order of the steps.

        Args:
            order: The result of `sample_epoch_order`.
            epoch_index: The epoch, from 0.
            step_index: The row of `order`.
            is_mosaic_off: Whether mosaic and mixup are disabled.
            sample_data: One row of values for each sample.
            progress: The completed fraction of the run.
        """
        batch_size = self._batch_size
        rng = np.random.default_rng([*self._seed, epoch_index, step_index + 1])
        composition = self._sample_composition(rng, order, step_index, is_mosaic_off)
        indices = composition.sample_indices
        transform = augment.sample_transform(
            rng,
            self._augmentation,
            self.image_cache.sizes[indices],
            composition.is_mosaic,
            composition.is_unaugmented,
            self._preprocessing.imgsz,
            self._preprocessing.centred,
        )

        def gather_class_mask(mask_by_sample: Array) -> Array:
            """Return (B, 4, C). With mixup, a class must also be set in all tiles of the overlaid image."""
            tiles = augment.reorder_mirrored_tiles(transform, mask_by_sample[indices])
            if self._layer_count == 1:
                return tiles
            is_unmixed = (composition.mixup_weight == 0)[:, None, None]
            return tiles[:batch_size] & (tiles[batch_size:].all(1, keepdims=True) | is_unmixed)

        pixel_starts, upload = self.device_cache.reserve_slots(indices)
        table = self._transform_boxes(transform, composition)
        pastes = self._sample_pastes(rng, transform, composition, table)
        table = table.add_pasted_objects(pastes)
        arrays = {
            "pixel_starts": pixel_starts,
            "tile_sizes": transform.tile_sizes,
            "mosaic_center": transform.mosaic_center,
            "scale": transform.scale,
            "colour": transform.colour[:batch_size],
            "mixup_weight": composition.mixup_weight,
            "paste_starts": pastes.starts,
            "paste_sizes": pastes.sizes,
            "paste_boxes": pastes.boxes,
            "pasted_object_count": np.array((pastes.labels != BACKGROUND_LABEL).sum()),
            **table._asdict(),
            "is_valid": ~table.is_ignored,
            "annotated": gather_class_mask(self._annotated),
            "assumed_absent": gather_class_mask(self._assumed_absent),
            "is_replayed": augment.reorder_mirrored_tiles(transform, self._is_replayed[indices])[:batch_size],
            "is_mosaic_off": np.array(float(is_mosaic_off)),
            "progress": np.array(float(progress)),
            "sample_data": np.empty(0)
            if sample_data is None
            else np.asarray(sample_data[indices[:batch_size, 3]]),
        }
        return BatchSpec(**{name: _convert_to_tensor(values) for name, values in arrays.items()}), upload

    def render_batch(self, order: Array, step_index: int) -> Batch:
        """Sample and render the row `step_index` of `order`, for use outside the training loop."""
        spec, upload = self.sample_batch_spec(order, 0, step_index)
        if upload:
            self.device_cache.apply_upload(upload)
        spec = BatchSpec(*(field.to(self.image_cache.device) for field in spec))
        return render_batch(
            self.device_cache.pixels, spec, self._preprocessing.imgsz, self._augmentation, self.cutouts
        )

    def _sample_pastes(
        self,
        rng: np.random.Generator,
        transform: augment.Transform,
        composition: _Composition,
        table: _BoxTable,
    ) -> Pastes:
        if not self._cutout_bank:
            return Pastes.make_empty(self._batch_size)
        weights = get_tile_weights(
            self._is_replayed[composition.sample_indices], has_replay=bool(self._replay)
        )
        weights *= ~composition.is_unaugmented[:, None]
        return self._cutout_bank.sample_pastes(
            rng, self._augmentation, transform, weights[: self._batch_size], table.boxes, table.image_indices
        )

    def _sample_composition(
        self, rng: np.random.Generator, order: Array, step_index: int, is_mosaic_off: bool
    ) -> _Composition:
        batch_size = self._batch_size
        style = self._replay.style if self._replay else None
        columns = np.tile(np.arange(batch_size), self._layer_count)
        is_replayed = columns >= self._new_row_count
        # An image's other tiles come from this range of columns, in the recent rows of `order`.
        start_columns = np.where(is_replayed & (style != "mixed"), self._new_row_count, 0)
        end_columns = np.where(is_replayed | (style == "mixed"), batch_size, self._new_row_count)
        shape = len(columns), 4
        step_indices = (step_index - rng.integers(self._window_steps, size=shape)) % len(order)
        indices = order[step_indices, rng.integers(start_columns[:, None], end_columns[:, None], shape)]
        indices[:batch_size, 3] = order[step_index]

        is_unaugmented = is_replayed & (style == "plain")
        can_compose = ~is_unaugmented & (not is_mosaic_off)
        is_mosaic = (rng.random(len(columns)) < self._augmentation.mosaic) & can_compose
        is_mixed = (rng.random(batch_size) < self._augmentation.mixup) & can_compose[:batch_size]
        indices = np.where(is_mosaic[:, None], rng.permuted(indices, axis=1), indices[:, 3:])
        return _Composition(indices, is_mosaic, is_unaugmented, np.where(is_mixed, 0.5, 0))

    def _transform_boxes(self, transform: augment.Transform, composition: _Composition) -> _BoxTable:
        """Return the boxes of all tiles that remain visible after `transform`. There may be none."""
        is_visible = transform.tile_sizes[..., 0] > 0
        if self._layer_count == 2:
            is_visible[self._batch_size :] &= composition.mixup_weight[:, None] > 0
        starts = self._box_offsets[composition.sample_indices].ravel()
        counts = self._box_offsets[composition.sample_indices + 1].ravel() - starts
        counts = np.where(is_visible.ravel(), counts, 0)
        row_indices, tile_indices = np.divmod(np.repeat(np.arange(is_visible.size), counts), 4)
        shifts = starts - counts.cumsum() + counts
        box_shifts = np.repeat(shifts, counts)
        box_indices = np.arange(len(box_shifts)) + box_shifts
        boxes, keep_mask = augment.transform_boxes(
            transform, self._boxes[box_indices], row_indices, tile_indices, self._preprocessing.imgsz
        )
        keep_indices = box_indices[keep_mask]
        image_indices = row_indices[keep_mask] % self._batch_size
        return _BoxTable(
            boxes[keep_mask], self._labels[keep_indices], image_indices, self._is_ignored[keep_indices]
        )
