"""Saving and restoring a stage's state, and the fingerprint that guards it."""

from dataclasses import fields, replace
from pathlib import Path

import pytest
import torch

from yolore import YoloreError
from yolore.formats.tensor_file import write_tensors
from yolore.training.checkpoint import Checkpointer, EpochRecord, TrainingProgress, build_fingerprint
from yolore.training.config import TrainConfig
from yolore.training.data.augment import Augmentation

PATH = Path("state.safetensors")
CONFIG = TrainConfig()
PROGRESS = TrainingProgress([EpochRecord(1, {"box": 0.5}, 0.1, 8, 1.0, 0.0)], {"0": {"paths": ["a.png"]}})


def create_checkpointer(weights, config=CONFIG, class_names=("disc",), image_count=16):
    return Checkpointer(PATH, {"weights": weights}, build_fingerprint(config, class_names, image_count))


def test_restore_returns_saved_state_also_with_another_precision_and_compile_level():
    create_checkpointer(torch.arange(3.0)).save(PROGRESS)
    weights = torch.zeros(3)
    assert (
        create_checkpointer(weights, replace(CONFIG, precision="fp16", compile="all")).restore() == PROGRESS
    )
    assert weights.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"config": replace(CONFIG, lr0=0.5)}, "`lr0` is 0.5, but was 0.01"),
        ({"config": replace(CONFIG, augmentation=Augmentation(mixup=0.2))}, "`mixup` is 0.2, but was 0.0"),
        ({"class_names": ["star"]}, "`classes` is ['star'], but was ['disc']"),
        ({"image_count": 17}, "`image_count` is 17, but was 16"),
        ({"weights": torch.zeros(4)}, "`weights` is a tensor of shape [4], but was a tensor of shape [3]"),
    ],
)
def test_mismatch_names_the_setting_and_both_values(changes, message):
    create_checkpointer(torch.ones(3)).save(PROGRESS)
    with pytest.raises(YoloreError) as error:
        create_checkpointer(**{"weights": torch.zeros(3)} | changes).restore()
    assert f"cannot resume from state.safetensors: {message}" in str(error.value)


def test_checkpoint_of_an_earlier_format_is_rejected():
    write_tensors(PATH, {"weights": torch.ones(3)}, {"fingerprint": "0" * 64, "epochs": [], "ignored": {}})
    with pytest.raises(YoloreError, match="another version of yolore wrote it"):
        create_checkpointer(torch.zeros(3)).restore()


def test_fingerprint_covers_every_field_except_compile_and_precision():
    configs = {
        field.name: replace(CONFIG, **{field.name: 0.123})
        for field in fields(TrainConfig)
        if field.name != "augmentation"
    }
    for field in fields(Augmentation):
        configs[field.name] = replace(CONFIG, augmentation=Augmentation(**{field.name: 0.123}))
    original = build_fingerprint(CONFIG, [], 1)
    uncovered = {name for name, config in configs.items() if build_fingerprint(config, [], 1) == original}
    assert uncovered == {"compile", "precision"}
