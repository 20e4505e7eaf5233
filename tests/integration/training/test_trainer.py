"""The trainer's calls to hooks and loss terms, with and without a checkpoint."""

from dataclasses import replace
from pathlib import Path

import torch
from support.helpers import CPU
from support.stages import build_tiny_stage
from torch import nn

from yolore.training.hooks import TrainerHook
from yolore.training.loss_term import LossTerm
from yolore.training.trainer import Trainer


class RecordingHook(TrainerHook):
    def __init__(self):
        self.calls = []

    def before_train(self, trainer):
        self.calls.append("before_train")

    def before_epoch(self, trainer, epoch_number):
        self.calls.append(f"before_epoch {epoch_number}")

    def after_epoch(self, trainer, epoch_number):
        self.calls.append(f"after_epoch {epoch_number}")

    def after_train(self, trainer):
        self.calls.append("after_train")

    def get_state(self):
        return self.calls[-1]

    def load_state(self, trainer, state):
        self.calls.append(f"load_state: {state}")


class AdapterPenalty(LossTerm):
    def __init__(self):
        super().__init__(adapters={"projection": nn.Linear(4, 1)})

    def compute_losses(self, outputs, targets, batch, spec):
        return {"penalty": self.adapters["projection"](outputs.regression[..., :4].float()).square().mean()}


def train_stage_epochs(dataset, epoch_count, checkpoint_path=None):
    """Train a new stage for `epoch_count` more epochs. Return its trainer."""
    torch.manual_seed(0)
    stage = build_tiny_stage("yolov8n", "train", dataset)
    config = replace(stage.config, blend_fraction=0.5, freeze_bn_fraction=0.5, min_bn_momentum=0.2)
    stage = replace(stage, config=config, hooks=[RecordingHook()], loss_terms=[AdapterPenalty()])
    trainer = Trainer(stage, CPU, checkpoint_path)
    for _ in range(epoch_count):
        trainer.record_epoch(trainer.train_epoch())
    trainer.finish()
    return trainer


def test_resumed_trainer_restores_hook_state_and_adapters_and_gives_identical_weights(tiny_dataset):
    uninterrupted = train_stage_epochs(tiny_dataset, 2)
    interrupted = train_stage_epochs(tiny_dataset, 1, Path("state.safetensors"))
    resumed = train_stage_epochs(tiny_dataset, 1, Path("state.safetensors"))
    assert interrupted.hooks[-1].calls == ["before_train", "before_epoch 1", "after_epoch 1", "after_train"]
    assert resumed.hooks[-1].calls == [
        "before_train",
        "load_state: after_epoch 1",
        "before_epoch 2",
        "after_epoch 2",
        "after_train",
    ]
    first, second = (epoch.losses["penalty"] for epoch in resumed.history)
    assert 0 < second < first
    actual, expected = (
        nn.ModuleList([trainer.stage.student, *trainer.stage.loss_terms]).state_dict()
        for trainer in (resumed, uninterrupted)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
