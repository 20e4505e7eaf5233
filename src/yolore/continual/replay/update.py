"""The replay memory that an extension leaves for the next one."""

from collections.abc import Sequence
from pathlib import Path

from yolore.continual.replay.memory import (
    DEFAULT_CAPACITY,
    ReplayMemory,
    build_memory,
    find_visible_classes,
    merge_by_path,
)
from yolore.continual.task import Task
from yolore.datasets.dataset import shuffle_by_name
from yolore.models.detector import Detector
from yolore.structures.samples import Sample


def _detect_classes_in_unlabelled(task: Task) -> dict[Path, frozenset[str]]:
    """New images are excluded: the old model's detections in another domain are mostly false positives."""
    samples = [*task.replay.train, *shuffle_by_name(task.replay.val)[:DEFAULT_CAPACITY]]
    unlabelled = [sample for sample in samples if sample.annotated.isdisjoint(task.model.names)]
    visible = find_visible_classes(unlabelled, task.create_predictor(task.model))
    return {sample.path: names for sample, names in zip(unlabelled, visible, strict=True)}


def update_replay_memory(
    task: Task, model: Detector, capacity: int | None, trained_val: Sequence[Sample] = ()
) -> ReplayMemory:
    """A memory of up to `capacity` of the old and new images of `task`, for the extended `model`.

    `trained_val` are the validation images that `model` has trained on, which move to the training split.
    """
    return build_memory(
        merge_by_path(task.replay.train, [*task.samples, *trained_val]),
        merge_by_path(task.replay.val, [sample for sample in task.val if sample not in trained_val]),
        [name for name in task.all_classes if name in task.replay.classes or name in task.classes],
        DEFAULT_CAPACITY if capacity is None else capacity,
        task.overrides.seed,
        _detect_classes_in_unlabelled(task),
        priority_classes=model.names[len(model.names_by_head[0]) :],
    )
