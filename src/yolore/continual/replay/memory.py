"""Class-balanced selection of the images in a replay memory."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from yolore.continual.replay.ocdm import select_balanced_indices
from yolore.inference.predictor import Predictor
from yolore.structures.samples import Sample
from yolore.teachers.pseudo_labels import detect_unannotated_samples

DEFAULT_CAPACITY = 500
VAL_FRACTION = 0.2


def find_visible_classes(samples: Sequence[Sample], predictor: Predictor | None) -> list[frozenset[str]]:
    """The classes in each of `samples`: from labels, and from `predictor` for classes without annotation."""
    visible = {sample: sample.present_classes for sample in samples}
    if predictor:
        for sample, detections in detect_unannotated_samples(predictor, samples, predictor.names).items():
            visible[sample] |= frozenset(detections.names) - sample.annotated
    return [visible[sample] for sample in samples]


def _select_balanced(
    samples: Sequence[Sample], capacity: int, seed: int, get_class_sets: Callable[[], list[frozenset[str]]]
) -> list[Sample]:
    """`get_class_sets` may run a model, so it is called only if some samples must be dropped."""
    if not 0 < capacity < len(samples):
        return list(samples[:capacity])
    return [samples[index] for index in select_balanced_indices(get_class_sets(), capacity, seed)]


def select_exemplars(
    samples: Sequence[Sample], capacity: int, seed: int, predictor: Predictor | None = None
) -> list[Sample]:
    """Up to `capacity` of `samples`, by OCDM with `seed`. The detections of `predictor` count as labels."""
    return _select_balanced(samples, capacity, seed, lambda: find_visible_classes(samples, predictor))


def merge_by_path(earlier: Sequence[Sample], later: Sequence[Sample]) -> list[Sample]:
    """`earlier` and `later`, with one entry for each path. For a class that both annotate, `later` wins."""
    by_path = {sample.path: sample for sample in earlier}
    for sample in later:
        if duplicate := by_path.get(sample.path):
            duplicate = duplicate.filter_classes(duplicate.annotated - sample.annotated)
            sample = sample.with_objects(duplicate.objects).mark_annotated(duplicate.annotated)
        by_path[sample.path] = sample
    return list(by_path.values())


@dataclass(frozen=True)
class ReplayMemory:
    """The images that a run saves for the next `extend`."""

    samples: Sequence[Sample]
    classes: Sequence[str]
    """Each of these is visible in at least one of `samples`."""
    val: Sequence[Sample]
    """The images on which the next run measures forgetting."""


def build_memory(
    train: Sequence[Sample],
    val: Sequence[Sample],
    classes: Sequence[str],
    capacity: int,
    seed: int,
    detected_classes: Mapping[Path, frozenset[str]] | None = None,
    priority_classes: Collection[str] = (),
) -> ReplayMemory:
    """Select a class-balanced replay memory.

    Args:
        train: The candidates for replay.
        val: The candidates for the memory's validation split.
        classes: The classes to balance. The memory lists those that it has an image of.
        capacity: The maximum number of `train` images.
        seed: The seed that breaks ties.
        detected_classes: By path, the classes that a model detects in unlabelled images.
        priority_classes: Their images get half of the capacity, because a shared branch trains on them again.
    """

    def get_classes(sample: Sample) -> frozenset[str]:
        detected = (detected_classes or {}).get(sample.path, ())
        return sample.present_classes.union(detected).intersection(classes)

    def select_balanced(samples: Sequence[Sample], count: int) -> list[Sample]:
        return _select_balanced(samples, count, seed, lambda: [get_classes(sample) for sample in samples])

    def select_split(samples: Sequence[Sample], count: int) -> list[Sample]:
        priority = [sample for sample in samples if not get_classes(sample).isdisjoint(priority_classes)]
        others = [sample for sample in samples if get_classes(sample).isdisjoint(priority_classes)]
        selected = select_balanced(priority, max(count // 2, count - len(others)))
        return [*selected, *select_balanced(others, count - len(selected))]

    selected_train = select_split(train, capacity)
    visible = {name for sample in selected_train for name in get_classes(sample)}
    selected_val = select_split(val, round(VAL_FRACTION * capacity))
    return ReplayMemory(selected_train, [name for name in classes if name in visible], selected_val)
