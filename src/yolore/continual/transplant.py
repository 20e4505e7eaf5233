"""Recall of the new classes in the old scenes, measured on held-out objects pasted into held-out images.

Validation images share their backgrounds with the training images, so they cannot show whether a model has
learned the objects or the scene.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from yolore.continual.negatives.synthetic import make_clutter_generator
from yolore.continual.summaries import OldSceneRecall
from yolore.continual.task import Task
from yolore.datasets import cutouts
from yolore.datasets.crops import crop_samples
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.images import get_image_size, write_image
from yolore.evaluation.intervals import Interval, compute_wilson_interval
from yolore.evaluation.scoring import Evaluation, evaluate
from yolore.models.detector import Detector
from yolore.structures.samples import Array, Sample, make_objects
from yolore.training.data.copy_paste import Cutout, extract_cutouts, get_cached_image
from yolore.training.data.image_cache import ImageCache
from yolore.utils import distributed

TRANSPLANT_DIRECTORY = "transplanted"
_MAX_IMAGE_COUNT = 100
_MAX_CANDIDATE_COUNT = 200
"""Objects to cut out. Those without a usable mask are dropped."""
_MAX_REPEATS = 4
_GENERATED_SCENE_COUNT = 24
_CPU = torch.device("cpu")


class _Scene(NamedTuple):
    """A background to paste into."""

    pixels: Array
    """(H, W, 3) RGB, at the model's image size."""
    boxes: Array
    """(N, 4) labelled objects, which stay uncovered."""


@dataclass(frozen=True)
class TransplantResult:
    """A model's scores on composite images."""

    evaluation: Evaluation
    """On the composite images, each of which holds one object."""
    object_count: int
    """Distinct objects. Where they are few, each is in several images."""
    is_generated: bool
    """Whether the scenes are generated, since no old image is held out."""

    @property
    def recall(self) -> float:
        """The fraction of the pasted objects that are detected."""
        return self.evaluation.metrics.recall

    @property
    def interval(self) -> Interval:
        """The 95% interval of `recall`. Repeats of an object do not count as further samples."""
        return compute_wilson_interval(self.recall * self.object_count, self.object_count)

    @property
    def description(self) -> str:
        """How the images were made, as a sentence for the user."""
        scenes = "generated scenes" if self.is_generated else "held-out old images"
        return (
            f"{self.object_count:,} held-out objects were cut out and pasted at their own size into "
            f"{len(self.evaluation.samples):,} {scenes}, beside decoys with the same outline."
        )

    def summarize(self) -> OldSceneRecall:
        """The record for `--json`."""
        metrics = self.evaluation.metrics
        return OldSceneRecall(
            method=self.description,
            scenes="generated" if self.is_generated else "old",
            objects=self.object_count,
            **{key: metrics[key] for key in ("images", "conf", "tp", "fp", "recall", "map50")},
            interval=self.interval,
        )


def _load_objects(rng: np.random.Generator, task: Task) -> list[Cutout]:
    """Validation objects of the added classes. Rectangles keep their backgrounds, so masks come first."""
    preprocessing = task.model.preprocessing
    crops = crop_samples(shuffle_by_name(task.val), preprocessing.tile)
    samples = [crop for crop in crops if not crop.present_classes.isdisjoint(task.new_classes)]
    if not samples:
        return []
    cache = ImageCache(samples[:_MAX_CANDIDATE_COUNT], preprocessing, _CPU)
    objects = extract_cutouts(rng, cache, task.new_classes, _MAX_CANDIDATE_COUNT)
    return ([cutout for cutout in objects if cutout.has_mask] or objects)[:_MAX_IMAGE_COUNT]


def _load_old_scenes(task: Task) -> list[_Scene]:
    preprocessing = task.model.preprocessing
    new_paths = {sample.path for sample in (*task.samples, *task.val)}
    samples = [sample for sample in shuffle_by_name(task.replay.val) if sample.path not in new_paths]
    crops = crop_samples(samples, preprocessing.tile)
    empty_crops = [crop for crop in crops if crop.present_classes.isdisjoint(task.new_classes)]
    if not empty_crops:
        return []
    cache = ImageCache(empty_crops[:_MAX_IMAGE_COUNT], preprocessing, _CPU)
    return [_Scene(*get_cached_image(cache, index)) for index in cache.readable_indices]


def _generate_scenes(rng: np.random.Generator, task: Task) -> list[_Scene]:
    generator = make_clutter_generator(rng, task.model.preprocessing, task.val[:_GENERATED_SCENE_COUNT])
    return [
        _Scene(generator.generate_image()[..., ::-1], np.empty((0, 4))) for _ in range(_GENERATED_SCENE_COUNT)
    ]


def _compose_images(
    rng: np.random.Generator, objects: Sequence[Cutout], scenes: Sequence[_Scene]
) -> Iterator[tuple[Array, Array, int]]:
    """Each composite's BGR pixels, its object's (4,) box, and that object's index in `objects`."""
    indices = islice(cycle(range(len(objects))), min(_MAX_REPEATS * len(objects), _MAX_IMAGE_COUNT))
    for index, scene in zip(indices, cycle(scenes)):
        cutout = objects[index].pixels
        sizes = get_image_size(cutout), get_image_size(scene.pixels)
        box = cutouts.find_empty_region(rng, *sizes, scene.boxes)
        if box is None:  # Labelled objects fill the scene.
            box = cutouts.find_empty_region(rng, *sizes, scene.boxes[:0])
        if box is None:
            continue
        canvas = scene.pixels.copy()
        decoy = cutouts.make_background_cutout(rng, cutout, *scenes[int(rng.integers(len(scenes)))])
        decoy_box = cutouts.find_empty_region(rng, *sizes, box[None])
        if decoy is not None and decoy_box is not None:
            cutouts.paste_cutout(canvas, decoy, decoy_box.tolist())
        cutouts.paste_cutout(canvas, cutout, box.tolist())
        yield np.ascontiguousarray(canvas[..., ::-1]), box, index


def _write_images(task: Task, directory: Path) -> tuple[list[Sample], int, bool]:
    """The composites in `directory`, the number of distinct objects, and whether the scenes are generated."""
    rng = np.random.default_rng([task.overrides.seed, 1])
    objects = _load_objects(rng, task)
    if not objects:
        return [], 0, False
    old_scenes = _load_old_scenes(task)
    samples: list[Sample] = []
    used_indices = set()
    for pixels, box, index in _compose_images(rng, objects, old_scenes or _generate_scenes(rng, task)):
        path = directory / f"{len(samples):03}.jpg"
        write_image(path, pixels)
        labels = make_objects(box, [objects[index].name])
        samples.append(Sample(path, get_image_size(pixels), labels, frozenset(task.new_classes)))
        used_indices.add(index)
    return samples, len(used_indices), not old_scenes


def measure_transplant_recall(task: Task, model: Detector, protocol: str) -> TransplantResult | None:
    """Score `model` by `protocol` on composites, which are written to the run directory.

    None if the validation images of `task` contain no object of a new class that can be cut out.
    """
    directory = task.get_output_directory() / TRANSPLANT_DIRECTORY
    samples, object_count, is_generated = distributed.run_on_main_rank(lambda: _write_images(task, directory))
    # A composite is one tile already.
    evaluation = evaluate(task.create_predictor(model).with_tile(None), samples, protocol)
    return TransplantResult(evaluation, object_count, is_generated) if evaluation else None
