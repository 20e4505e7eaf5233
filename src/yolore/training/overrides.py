"""The options with which a user overrides a preset, and the config fields that they set."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch

from yolore.training.config import TrainConfig

_PRESET_OPTIONS = "epochs", "batch", "optimizer", "augment"
"""The options that `presets.resolve_config` reads itself, because other values depend on them."""
_CONFIG_FIELD_BY_OPTION = {
    "seed": "seed",
    "lr0": "lr0",
    "lrf": "lrf",
    "backbone_lr": "backbone_lr_scale",
    "weight_decay": "weight_decay",
    "warmup_epochs": "warmup_epochs",
    "close_mosaic": "close_mosaic",
    "compile": "compile",
    "precision": "precision",
}
AUGMENTATION_FIELD_BY_OPTION = {
    "mosaic": "mosaic",
    "mixup": "mixup",
    "copy_paste": "copy_paste",
    "scale": "scale",
    "fliplr": "fliplr",
    "flipud": "flipud",
    "noise": "noise",
}
OPTION_NAMES = (*_PRESET_OPTIONS, *_CONFIG_FIELD_BY_OPTION, *AUGMENTATION_FIELD_BY_OPTION)


@dataclass(frozen=True)
class UserOverrides:
    """The device and the hyperparameters that the user has selected for a run."""

    device: torch.device
    values: Mapping[str, Any] = field(default_factory=dict)
    """By option name. A key outside `OPTION_NAMES` raises `ValueError`."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.values if name not in OPTION_NAMES]:
            raise ValueError(f"unknown training options {unknown}; expected any of {', '.join(OPTION_NAMES)}")

    @classmethod
    def from_options(cls, device: torch.device, options: object) -> Self:
        """Collect the attributes `OPTION_NAMES` of `options` that are not None, for a run on `device`.

        Raises `AttributeError` if one is missing, so that a renamed option is never ignored.
        """
        values = {name: getattr(options, name) for name in OPTION_NAMES}
        return cls(device, {name: value for name, value in values.items() if value is not None})

    @property
    def seed(self) -> int:
        return self.values.get("seed", 0)

    def with_values(self, **values: Any) -> Self:
        """Return a copy in which `values`, by option name, are added or replaced."""
        return replace(self, values={**self.values, **values})

    def apply_to(self, config: TrainConfig) -> TrainConfig:
        """Return `config` with the values of the options that map to one of its fields."""
        augmentation = replace(config.augmentation, **self._map_to_fields(AUGMENTATION_FIELD_BY_OPTION))
        return replace(config, augmentation=augmentation, **self._map_to_fields(_CONFIG_FIELD_BY_OPTION))

    def _map_to_fields(self, field_by_option: Mapping[str, str]) -> dict[str, Any]:
        return {
            field_by_option[name]: value for name, value in self.values.items() if name in field_by_option
        }
