"""The inputs of one class-incremental step: a trained model, new images and replay data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from yolore.continual.replay.data import ReplayData
from yolore.continual.replay.memory import merge_by_path
from yolore.inference.predictor import Predictor
from yolore.models.detector import Detector
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample
from yolore.teachers.pseudo_labels import add_pseudo_labels
from yolore.training.overrides import UserOverrides
from yolore.training.presets import TrainPreset


@dataclass(frozen=True, kw_only=True)
class Task:
    """A trained model and the data that extends it."""

    model: Detector
    samples: Sequence[Sample]
    """The new training images."""
    classes: Sequence[str]
    """The classes that `samples` are labelled for. They may include classes of `model`."""
    overrides: UserOverrides
    get_output_directory: Callable[[], Path]
    """Returns the run directory, and creates it on the first call."""
    val: Sequence[Sample] = ()
    """The new validation images."""
    reusable_val: Sequence[Sample] = ()
    """The subset of `val` that a branch trains on after validation, because its data set is small."""
    replay: ReplayData = field(default_factory=ReplayData)
    shared_preset: TrainPreset | None = None
    """If set, every method uses this optimizer and epoch budget, so that all take the same steps."""

    @property
    def new_classes(self) -> list[str]:
        """The entries of `classes` that the model does not have."""
        return [name for name in self.classes if name not in self.model.names]

    @property
    def known_classes(self) -> list[str]:
        """The entries of `classes` that the model has."""
        return [name for name in self.classes if name in self.model.names]

    @property
    def all_classes(self) -> list[str]:
        """The classes of the extended model. Old classes come first, so their indices do not change."""
        return [*self.model.names, *self.new_classes]

    def deduplicate_samples(self) -> tuple[list[Sample], list[Sample]]:
        """The new and the replayed training images. An image in both is returned as new, with all labels."""
        new_paths = {sample.path for sample in self.samples}
        duplicates = [sample for sample in self.replay.train if sample.path in new_paths]
        replay_samples = [sample for sample in self.replay.train if sample.path not in new_paths]
        return merge_by_path(duplicates, self.samples), replay_samples

    def create_predictor(self, model: Detector) -> Predictor:
        """A predictor for `model` on the device of this task."""
        return create_predictor(model, self.overrides.device)

    def add_pseudo_labels(self, samples: Sequence[Sample]) -> list[Sample]:
        """`samples` with the old model's confident detections of the classes that they do not annotate."""
        return add_pseudo_labels(samples, self.create_predictor(self.model))
