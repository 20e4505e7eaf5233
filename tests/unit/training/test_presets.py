"""The resolution of a config from a preset and the user's overrides."""

import math
from dataclasses import replace
from functools import cache

import pytest
import torch
from support.helpers import CPU, build_test_detector, make_test_sample

from yolore.training import presets
from yolore.training.data.training_data import TrainingData
from yolore.training.overrides import UserOverrides
from yolore.training.presets import TrainPreset, resolve_config
from yolore.training.supervised import adapt_preset_to_supervised

RANDOM_INIT = TrainPreset(has_random_weights=True)
get_detector = cache(build_test_detector)


@pytest.fixture(autouse=True)
def disable_memory_limit(monkeypatch):
    monkeypatch.setattr(
        presets, "find_max_batch_size", lambda detector, device, requested_size: requested_size
    )


def make_training_data(image_count):
    return TrainingData([make_test_sample([[0, 0, 9, 9]], ["disc"])] * image_count)


@pytest.mark.parametrize(
    ("model_name", "values", "expected"),
    [
        ("yolov8n", {}, {"optimizer": "muon", "batch": 16}),
        ("yolox-nano", {"epochs": 9000}, {"optimizer": "muon", "batch": 16}),
        ("yolov8n", {"optimizer": "sgd"}, {"lr0": 0.01, "momentum": 0.937, "warmup_epochs": 3, "batch": 16}),
        ("yolox-nano", {"optimizer": "sgd", "batch": 32}, {"lr0": 0.005, "schedule": "cosine", "lrf": 0.05}),
    ],
)
def test_muon_is_the_default_and_sgd_uses_the_reference_hyperparameters(model_name, values, expected):
    config = resolve_config(
        get_detector(model_name), make_training_data(100), TrainPreset(), UserOverrides(CPU, values)
    )
    assert expected.items() <= config.to_json().items()


@pytest.mark.parametrize(
    ("model_name", "preset", "values", "expected_gain"),
    [
        ("yolov8n", RANDOM_INIT, {}, 3),
        ("yolov8n", TrainPreset(), {}, 1),
        ("yolov8n", RANDOM_INIT, {"optimizer": "sgd"}, 1),
        ("yolox-nano", RANDOM_INIT, {}, 1),
    ],
)
def test_class_gain_increases_only_for_random_weights_under_muon(model_name, preset, values, expected_gain):
    student, overrides = get_detector(model_name), UserOverrides(CPU, values)
    preset = adapt_preset_to_supervised(student, preset, overrides)
    assert resolve_config(student, make_training_data(16), preset, overrides).class_gain == expected_gain


@pytest.mark.parametrize(
    ("preset", "image_count", "values", "expected_decay"),
    [
        (RANDOM_INIT, 1280, {"epochs": 20}, 0.05),
        (RANDOM_INIT, 1280, {"epochs": 35}, 0.15),
        (RANDOM_INIT, 1280, {"epochs": 50}, 0.25),
        (RANDOM_INIT, 100, {"epochs": 300}, 0.25),
        (RANDOM_INIT, 3200, {"epochs": 50}, 0.125),
        (RANDOM_INIT, 20_000, {"epochs": 50}, 0.05),
        (RANDOM_INIT, 1280, {"epochs": 50, "weight_decay": 0.01}, 0.01),
        (RANDOM_INIT, 1280, {"epochs": 50, "optimizer": "sgd"}, 5e-4),
        (replace(RANDOM_INIT, has_pretrained_backbone=True), 1280, {"epochs": 50}, 0.05),
        (TrainPreset(), 1280, {"epochs": 50}, 0.05),
    ],
)
def test_weight_decay_increases_only_for_long_runs_from_scratch(preset, image_count, values, expected_decay):
    student, overrides = get_detector("yolov8n"), UserOverrides(CPU, {"batch": 16, **values})
    preset = adapt_preset_to_supervised(student, preset, overrides)
    config = resolve_config(student, make_training_data(image_count), preset, overrides)
    assert config.weight_decay == pytest.approx(expected_decay)


@pytest.mark.parametrize(
    ("imgsz", "epochs", "expected"),
    [
        (320, 10, (8, 0.004, 0.25)),
        (160, 10, (16, 0.006, 0.25)),
        (160, 2, (8, 0.004, 0.25)),
        (320, 35, (8, 0.004, 0.375)),
    ],
)
def test_batch_size_lr_and_scale_jitter_depend_on_run_length(imgsz, epochs, expected, monkeypatch):
    student = get_detector("yolov8n")
    monkeypatch.setattr(student, "preprocessing", replace(student.preprocessing, imgsz=imgsz))
    config = resolve_config(
        student, make_training_data(1000), RANDOM_INIT, UserOverrides(CPU, {"epochs": epochs})
    )
    assert (config.batch_size, config.lr0, config.augmentation.scale) == expected


@pytest.mark.parametrize(
    ("model_name", "freeze_bn", "expected_norm"),
    [("yolox-nano", False, math.inf), ("yolox-nano", True, 40), ("yolov8n", True, 10)],
)
def test_frozen_batch_norm_clips_gradients_and_disables_bias_warmup(model_name, freeze_bn, expected_norm):
    preset = TrainPreset(optimizer="sgd", freeze_bn=freeze_bn)
    config = resolve_config(get_detector(model_name), make_training_data(1), preset, UserOverrides(CPU))
    assert (config.freeze_bn, config.max_gradient_norm, config.warmup_bias_lr) == (
        freeze_bn,
        expected_norm,
        0,
    )


@pytest.mark.parametrize(
    ("image_count", "cpu_epochs", "gpu_epochs"),
    [(20, 200, 300), (300, 100, 300), (675, 67, 201), (100_000, 50, 150)],
)
def test_default_epochs_depend_on_dataset_size_and_device(image_count, cpu_epochs, gpu_epochs):
    budget = TrainPreset().epoch_budget
    assert budget.compute_epochs(image_count, CPU) == cpu_epochs
    assert budget.compute_epochs(image_count, torch.device("cuda")) == gpu_epochs
