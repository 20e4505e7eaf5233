"""The join between option names and config fields."""

from types import SimpleNamespace

import pytest
from support.helpers import CPU, build_test_detector, make_test_sample

from yolore.api.options.training import TrainOptions
from yolore.training.data.training_data import TrainingData
from yolore.training.overrides import OPTION_NAMES, UserOverrides
from yolore.training.presets import TrainPreset, resolve_config


def test_every_option_changes_the_resolved_config():
    values = dict.fromkeys(OPTION_NAMES, 0.123) | {"epochs": 3, "batch": 5, "seed": 7}
    values |= {"optimizer": "adamw", "augment": "sonar", "compile": "all", "precision": "fp16"}
    overrides = UserOverrides.from_options(CPU, TrainOptions(**values))
    data = TrainingData([make_test_sample([], [])])
    content = resolve_config(build_test_detector("yolov8n"), data, TrainPreset(), overrides).to_json()
    content |= content["augmentation"] | {
        "augment": "sonar" if content["augmentation"]["grey_noise"] else None
    }
    assert values.items() <= content.items()


def test_from_options_omits_unset_options():
    overrides = UserOverrides.from_options(CPU, TrainOptions(weight_decay=0))
    assert overrides.values == {"seed": 0, "weight_decay": 0, "compile": "auto", "precision": "auto"}


def test_from_options_raises_for_a_missing_option():
    options = SimpleNamespace(**{name: None for name in OPTION_NAMES if name != "lrf"})
    with pytest.raises(AttributeError, match="lrf"):
        UserOverrides.from_options(CPU, options)


def test_unknown_option_name_is_rejected():
    with pytest.raises(ValueError, match="'epoch'"):
        UserOverrides(CPU).with_values(epoch=3)
