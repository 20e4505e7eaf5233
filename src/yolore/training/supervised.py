"""Supervised training: a stage with no loss terms besides the model family's."""

from collections.abc import Sequence
from dataclasses import replace

from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.training.data.training_data import TrainingData
from yolore.training.overrides import UserOverrides
from yolore.training.presets import TrainPreset, resolve_config
from yolore.training.stage import Stage

_RANDOM_INIT_CLASS_GAIN = 3.0


def adapt_preset_to_supervised(
    student: Detector, preset: TrainPreset, overrides: UserOverrides
) -> TrainPreset:
    """Return `preset`, adjusted if it and `overrides` train `student` from random weights with Muon.

    Box regression then converges before classification, so the class loss gets a higher gain. Without a
    pretrained backbone a long run also overfits, so the weight decay increases. A head with objectness needs
    neither, because its objectness separates objects from background.
    """
    is_muon = overrides.values.get("optimizer", preset.optimizer) == "muon"
    if is_muon and preset.has_random_weights and not student.heads[0].has_objectness:
        return replace(
            preset, class_gain=_RANDOM_INIT_CLASS_GAIN, uses_strong_decay=not preset.has_pretrained_backbone
        )
    return preset


def build_supervised_stage(
    student: Detector,
    train_samples: Sequence[Sample],
    val_samples: Sequence[Sample],
    preset: TrainPreset,
    overrides: UserOverrides,
) -> Stage:
    """Return a stage that trains on labels alone.

    Args:
        student: The detector to train in place.
        train_samples: The training images. They are cropped to tiles if `student` uses tiles.
        val_samples: The validation images.
        preset: The default hyperparameters.
        overrides: The user's hyperparameters, which take precedence.
    """
    data = TrainingData(train_samples).crop_to_tiles(student.preprocessing.tile)
    return Stage(student, data, resolve_config(student, data, preset, overrides), val_samples)
