"""The old images of a task: those to replay, and those that are held out."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolore.continual.replay.memory import VAL_FRACTION, select_exemplars
from yolore.datasets.dataset import Dataset, shuffle_by_name
from yolore.models.detector import Detector
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample, find_present_classes
from yolore.training.overrides import UserOverrides
from yolore.utils.errors import YoloreError, format_option

_DEFAULT_MAX_REPLAY_COUNT = 2000
_CANDIDATE_FACTOR = 2
"""The old model labels at most this many unlabelled images for each image that is selected."""
_MIN_IMAGES_TO_SPLIT = 10


@dataclass(frozen=True)
class ReplayData:
    """The available images of a model's earlier tasks."""

    train: Sequence[Sample] = ()
    """The images to replay."""
    val: Sequence[Sample] = ()
    """The images on which the old classes are measured."""
    classes: frozenset[str] = frozenset()
    """The classes that the images are assumed to show, with or without labels."""

    @property
    def labelled_classes(self) -> set[str]:
        """The classes that have a label in `train`."""
        return find_present_classes(self.train)


def _split_dataset(dataset: Dataset, seed: int) -> tuple[Sequence[Sample], Sequence[Sample]]:
    """The training and validation images. A replay memory of format 1 has no validation split."""
    samples = dataset.splits.get("train", [])
    if dataset.splits.get("val") or len(samples) < _MIN_IMAGES_TO_SPLIT:
        return samples, dataset.splits.get("val", [])
    # OCDM keeps the rare classes in the training split.
    train = select_exemplars(samples, round((1 - VAL_FRACTION) * len(samples)), seed)
    train_paths = {sample.path for sample in train}
    return train, [sample for sample in samples if sample.path not in train_paths]


def build_replay_data(
    model: Detector,
    datasets: Sequence[Dataset],
    new_val: Sequence[Sample],
    max_count: int | None,
    overrides: UserOverrides,
) -> ReplayData:
    """Select the replay and validation images.

    Args:
        model: The old model. Its detections balance the selection among unlabelled images.
        datasets: The old data sets.
        new_val: The new validation images, which are never replayed.
        max_count: The maximum number of images to replay, or None for the default.
        overrides: The seed and the device.
    """
    splits = [_split_dataset(dataset, overrides.seed) for dataset in datasets]
    val = [sample for _, samples in splits for sample in samples]
    val_paths = {sample.path for sample in (*val, *new_val)}
    train = [sample for samples, _ in splits for sample in samples if sample.path not in val_paths]

    max_count = _DEFAULT_MAX_REPLAY_COUNT if max_count is None else max_count
    if train and not max_count:
        raise YoloreError(
            f"{format_option('memory', 0)} leaves no image of {format_option('old_data')} to replay"
        )
    labelled = [sample for sample in train if not sample.annotated.isdisjoint(model.names)]
    unlabelled = [sample for sample in train if sample.annotated.isdisjoint(model.names)]
    if unlabelled and len(train) > max_count:
        candidates = [*labelled, *shuffle_by_name(unlabelled)[: _CANDIDATE_FACTOR * max_count]]
        predictor = create_predictor(model, overrides.device)
        train = select_exemplars(candidates, max_count, overrides.seed, predictor)
    else:
        train = select_exemplars(train, max_count, overrides.seed)

    classes = {name for dataset in datasets for name in dataset.classes}
    # A data set that is not a replay memory is assumed to cover the main head's classes.
    if any(dataset.format != "memory" for dataset in datasets):
        classes.update(model.names_by_head[0])
    return ReplayData(train, val, frozenset(classes))
