"""The validation interval and the condition for early stopping."""

import pytest
from support.helpers import make_test_sample

from yolore.training.checkpoint import EpochRecord
from yolore.training.config import TrainConfig
from yolore.training.data.training_data import TrainingData
from yolore.training.session import ValidationConfig
from yolore.training.stage import Stage


@pytest.mark.parametrize(
    ("train_count", "val_count", "expected"), [(10_000, 500, 1), (296, 67, 4), (100, 100, 13)]
)
def test_default_interval_limits_validation_time(train_count, val_count, expected):
    sample = make_test_sample([[0, 0, 9, 9]], ["disc"])
    stage = Stage(None, TrainingData([sample] * train_count), TrainConfig(), [sample] * val_count)
    assert ValidationConfig().get_interval(stage) == expected


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([], False),
        ([0.5, 0.4], False),
        ([0.5, 0.5, 0.5], True),
        ([0.5, 0.4, 0.6], False),
        ([0.5, 0.4, None], False),
    ],
)
def test_should_stop_early_after_patience_epochs_without_improvement(scores, expected):
    history = [
        EpochRecord(number, {}, 0.1, 8, 1.0, 0.0, map50=score) for number, score in enumerate(scores, 1)
    ]
    assert ValidationConfig(patience=2).should_stop_early(history) == expected
