"""The checkpoint from which an interrupted stage resumes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from yolore.formats.tensor_file import read_tensors, write_tensors
from yolore.training.config import TrainConfig
from yolore.utils import distributed
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import find_latest_version, rewrite_file

_FORMAT_VERSION = 2
_SAVE_INTERVAL_FACTOR = 20
"""The minimum time between saves, as a multiple of a save's duration, so that short epochs stay fast."""


@dataclass(frozen=True)
class EpochRecord:
    """The results of one epoch. The field names are public, in `on_epoch` callbacks and checkpoints."""

    number: int
    """The epoch's number, from 1."""
    losses: dict[str, float]
    """The mean of each loss over the epoch's steps."""
    lr: float
    """The learning rate at the end of the epoch."""
    images: int
    """The number of images trained on."""
    seconds: float
    """The duration, without validation."""
    waiting: float
    """The part of `seconds` during which the device waited for data."""
    stage: str = ""
    """The stage's name, such as `control`. It is empty for a run's main stage."""
    map50: float | None = None
    """The validation mAP50, from 0 to 1, or None if the epoch was not validated."""


class TrainingProgress(NamedTuple):
    """The state of a stage besides its tensors."""

    history: Sequence[EpochRecord]
    hook_states: Mapping[str, Any]
    """The JSON state of each hook that has one."""


def build_fingerprint(config: TrainConfig, class_names: Sequence[str], image_count: int) -> dict[str, Any]:
    """Return the settings that must match on resuming: `config`, `class_names` and `image_count`.

    The compile level and the precision may change, so that a run can resume on another GPU.
    """
    settings = config.to_json()
    augmentation = settings.pop("augmentation")
    del settings["compile"], settings["precision"]
    inputs = {"classes": list(class_names), "image_count": image_count}
    # The inputs come first: a change in them is the cause of the changes in the settings derived from them.
    return inputs | settings | augmentation | {"freeze_bn": config.freeze_bn}


def _find_difference(current: Mapping[str, Any], saved: Mapping[str, Any]) -> str | None:
    """Describe the first key whose value differs between `current` and `saved`."""
    for name in {**current, **saved}:
        if current.get(name) != saved.get(name):
            return f"`{name}` is {current.get(name)}, but was {saved.get(name)}"
    return None


def _get_shapes(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    return {name: f"a tensor of shape {list(tensor.shape)}" for name, tensor in tensors.items()}


class Checkpointer:
    """Saves a stage's tensors and progress to one file, and restores them."""

    def __init__(
        self, path: Path | None, tensors: Mapping[str, Tensor], fingerprint: Mapping[str, Any]
    ) -> None:
        """`tensors` are restored in place if the file at `path` has the same `fingerprint`.

        With no `path`, nothing is saved or restored.
        """
        self._path = path
        self._tensors = tensors
        self._fingerprint = fingerprint
        self._saved_epoch_count = 0
        self._next_save_time = 0.0

    def restore(self) -> TrainingProgress:
        """Load the checkpoint and return its progress, which is empty if there is no checkpoint.

        Raises `YoloreError` if the file is damaged, or was written with other settings or tensor shapes.
        """
        path = self._path and find_latest_version(self._path)
        saved = distributed.run_on_main_rank(lambda: read_tensors(path) if path and path.exists() else None)
        if saved is None:
            return TrainingProgress([], {})
        tensors, description = saved
        if description.get("checkpoint_format") != _FORMAT_VERSION:
            raise YoloreError(
                f"cannot resume from {path}: another version of yolore wrote it. "
                "Finish the run with that version, or start a new one"
            )
        difference = _find_difference(self._fingerprint, description["fingerprint"])
        if difference := difference or _find_difference(_get_shapes(self._tensors), _get_shapes(tensors)):
            raise YoloreError(
                f"cannot resume from {path}: {difference}. "
                f"Use the same version of yolore and the same kind of {format_option('device')}"
            )
        for name, tensor in self._tensors.items():
            tensor.copy_(tensors[name])
        history = [EpochRecord(**content) for content in description["epochs"]]
        self._saved_epoch_count = len(history)
        return TrainingProgress(history, description["hooks"])

    def save_if_due(self, progress: TrainingProgress) -> None:
        """Save the tensors and `progress`, unless the previous save is too recent."""
        if time.monotonic() >= self._next_save_time:
            self.save(progress)

    def save(self, progress: TrainingProgress) -> None:
        """Save the tensors and `progress` on the main rank, if there is an epoch that is not saved yet."""
        if (
            self._path is None
            or distributed.get_rank() > 0
            or len(progress.history) == self._saved_epoch_count
        ):
            return
        start_time = time.monotonic()
        description = {
            "checkpoint_format": _FORMAT_VERSION,
            "fingerprint": self._fingerprint,
            "epochs": [asdict(epoch) for epoch in progress.history],
            "hooks": progress.hook_states,
        }
        rewrite_file(self._path, lambda path: write_tensors(path, self._tensors, description))
        self._saved_epoch_count = len(progress.history)
        self._next_save_time = start_time + _SAVE_INTERVAL_FACTOR * (time.monotonic() - start_time)
