"""The hooks that a config implies, on a mock trainer."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn

from yolore.training.config import TrainConfig
from yolore.training.hooks import build_config_hooks


@pytest.fixture
def trainer():
    return Mock(
        network=nn.ModuleDict(
            {"body": nn.BatchNorm2d(1, momentum=0.03), "head": nn.BatchNorm2d(1, momentum=0.5)}
        )
    )


def test_default_config_implies_no_hooks():
    assert build_config_hooks(TrainConfig()) == []


def test_batch_norm_momentum_is_raised_only_during_training(trainer):
    (hook,) = build_config_hooks(TrainConfig(min_bn_momentum=0.2))
    hook.before_train(trainer)
    assert [layer.momentum for layer in trainer.network.values()] == [0.2, 0.5]
    hook.after_train(trainer)
    assert [layer.momentum for layer in trainer.network.values()] == [0.03, 0.5]


def test_freeze_bn_fraction_freezes_the_last_epochs_and_releases_the_graph_once(trainer):
    (hook,) = build_config_hooks(TrainConfig(5, freeze_bn_fraction=0.5))
    hook.before_train(trainer)
    modes = []
    for epoch_number in range(1, 6):
        hook.before_epoch(trainer, epoch_number)
        modes.append(trainer.network.training)
    assert modes == [True, True, True, False, False]
    trainer.release_graph.assert_called_once()


def test_freeze_bn_freezes_before_training(trainer):
    (hook,) = build_config_hooks(TrainConfig(freeze_bn=True, freeze_bn_fraction=0.5))
    hook.before_train(trainer)
    assert not trainer.network.training


@torch.no_grad()
def test_weight_blend_interpolates_only_the_body(trainer):
    (hook,) = build_config_hooks(TrainConfig(blend_fraction=0.25))
    hook.before_train(trainer)
    for layer in trainer.network.values():
        layer.bias += 1
    hook.after_train(trainer)
    assert [layer.bias.item() for layer in trainer.network.values()] == [0.75, 1]
