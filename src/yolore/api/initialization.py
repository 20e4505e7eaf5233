"""The class names and training defaults that follow from a run's initial weights."""

import os

from yolore.api.model import load
from yolore.api.options.training import NewModelOptions
from yolore.models.families import get_families_by_model_name
from yolore.training.presets import FINE_TUNING_BUDGET, FROM_SCRATCH_BUDGET, TrainPreset
from yolore.utils.files import StrPath


def _get_parent_source(options: NewModelOptions) -> StrPath | None:
    """Return the trained model that `options.model` or `options.weights` names, if either does."""
    if options.model is not None and os.fspath(options.model) not in get_families_by_model_name():
        return options.model
    return options.weights


def load_parent_names(options: NewModelOptions) -> list[str]:
    """Return the class names of the trained model that `options` starts from. Empty if there is none."""
    parent = _get_parent_source(options)
    return [] if parent is None else list(load(parent, options.names).names.values())


def get_initialization_defaults(options: NewModelOptions) -> TrainPreset:
    """Return the training preset for the initial weights that `options` selects."""
    has_random_weights = _get_parent_source(options) is None
    return TrainPreset(
        epoch_budget=FROM_SCRATCH_BUDGET if has_random_weights else FINE_TUNING_BUDGET,
        has_random_weights=has_random_weights,
        has_pretrained_backbone=bool(options.backbone),
    )
