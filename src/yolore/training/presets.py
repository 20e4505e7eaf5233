"""Resolution of a stage's config: the optimiser's base values, then the preset, then the user's overrides."""

import math
from dataclasses import dataclass, field, replace

import torch

from yolore.models.detector import Detector
from yolore.training.config import OptimizerName, TrainConfig
from yolore.training.data.augment import AUGMENTATION_PRESETS, Augmentation
from yolore.training.data.training_data import TrainingData
from yolore.training.execution.batch_size import find_max_batch_size
from yolore.training.optimizer_presets import MuonPreset, build_adamw_config, build_sgd_config
from yolore.training.overrides import UserOverrides


@dataclass(frozen=True)
class EpochBudget:
    """The default length of a run: about `image_count` image presentations, within bounds on the epochs."""

    image_count: int
    min_epochs: int
    max_epochs: int
    gpu_factor: int = 3
    """The factor on the number of epochs on a GPU."""
    gpu_max_epochs: int = 300
    reference_dataset_size: int = 300
    """For a larger data set, `image_count` grows with the square root of the data set's size."""

    def compute_epochs(self, dataset_size: int, device: torch.device) -> int:
        """Return the number of epochs for `dataset_size` training images on `device`."""
        image_count = self.image_count * max(math.sqrt(dataset_size / self.reference_dataset_size), 1)
        epochs = min(max(round(image_count / dataset_size), self.min_epochs), self.max_epochs)
        return epochs if device.type == "cpu" else min(self.gpu_factor * epochs, self.gpu_max_epochs)


FINE_TUNING_BUDGET = EpochBudget(30_000, 50, 200)
FROM_SCRATCH_BUDGET = EpochBudget(100_000, 50, 300)


@dataclass(frozen=True, kw_only=True)
class BatchSizePolicy:
    """The default batch size for each rank."""

    default_size: int = 16
    short_run_size: int = 8
    """For a short Muon run without replay, which gains more from extra steps than it loses in throughput."""
    min_steps: int = 5000
    """A run with fewer steps at `default_size` is short."""
    small_imgsz: int = 256
    small_imgsz_min_steps: int = 400
    """Replaces `min_steps` below `small_imgsz`, where Muon's update takes a third of a small step."""

    def select_size(self, data: TrainingData, epochs: int, imgsz: int, optimizer: OptimizerName) -> int:
        """Return the batch size for `epochs` epochs over `data` at `imgsz` pixels with `optimizer`."""
        min_steps = self.small_imgsz_min_steps if imgsz < self.small_imgsz else self.min_steps
        is_short = epochs * data.count_steps_per_epoch(self.default_size) < min_steps
        return (
            self.short_run_size if optimizer == "muon" and is_short and not data.replay else self.default_size
        )


@dataclass(frozen=True)
class TrainPreset:
    """The hyperparameters that a command or a method selects, unless the user overrides them."""

    epoch_budget: EpochBudget = FINE_TUNING_BUDGET
    batch_size: int | None = None
    """For each rank. With None, `batch_size_policy` selects it. Either is reduced to fit the device."""
    optimizer: OptimizerName = "muon"
    has_random_weights: bool = False
    """Whether the trainable layers start from random weights."""
    has_pretrained_backbone: bool = False
    """Whether the backbone starts from ImageNet weights."""
    pretrained_backbone_lr_scale: float = 0.1
    """The factor on the learning rate of such a backbone."""
    lr_scale: float = 1.0
    """The factor on the learning rate of all layers."""
    body_lr_scale: float = 1.0
    """The factor on the learning rate of all layers except the class towers."""
    min_warmup_steps: int = 0
    """A run with fewer steps never reaches the full learning rate."""
    uses_weight_decay: bool = True
    """Whether the optimiser's default weight decay applies."""
    uses_strong_decay: bool = False
    """Whether Muon's weight decay increases in a run that is long enough to overfit."""
    class_gain: float = 1.0
    """See `TrainConfig` for this field and the next three."""
    freeze_bn: bool = False
    freeze_bn_fraction: float = 0.0
    blend_fraction: float = 0.0
    frozen_bn_max_gradient_norm: float = 40.0
    """The clipping threshold with `freeze_bn`, where a few large gradients destroy a trained YOLOX."""
    mosaic: float = Augmentation.mosaic
    copy_paste: float = 0.0
    """The copy-paste probability, with every augmentation preset except `none`."""
    saturation_jitter: float = Augmentation.hsv_s
    min_scale_jitter: float = 0.25
    """The scale jitter of a short Muon run."""
    batch_size_policy: BatchSizePolicy = field(default_factory=BatchSizePolicy)
    muon: MuonPreset = field(default_factory=MuonPreset)


def resolve_epochs(preset: TrainPreset, overrides: UserOverrides, image_count: int) -> int:
    """Return the epochs in `overrides`, or else those of `preset` for `image_count` training images."""
    return overrides.values.get("epochs") or preset.epoch_budget.compute_epochs(image_count, overrides.device)


def _build_base_config(
    student: Detector, data: TrainingData, preset: TrainPreset, overrides: UserOverrides
) -> TrainConfig:
    epochs = resolve_epochs(preset, overrides, len(data.samples))
    optimizer = overrides.values.get("optimizer", preset.optimizer)
    batch_size = overrides.values.get("batch")
    if not batch_size:
        imgsz = student.preprocessing.imgsz
        requested = preset.batch_size or preset.batch_size_policy.select_size(data, epochs, imgsz, optimizer)
        batch_size = find_max_batch_size(student, overrides.device, requested)
    reference = student.architecture.reference_hyperparameters
    if optimizer == "sgd":
        return build_sgd_config(reference, epochs, batch_size)
    if optimizer == "adamw":
        return build_adamw_config(reference, epochs, batch_size)
    return preset.muon.build_config(
        epochs,
        batch_size,
        data.count_steps_per_epoch(batch_size),
        mixup=reference.mixup,
        min_scale_jitter=preset.min_scale_jitter,
        has_random_weights=preset.has_random_weights,
    )


def _resolve_augmentation(base: Augmentation, preset: TrainPreset, name: str) -> Augmentation:
    """Return the augmentation preset `name`. `photo` is `base`, which depends on the family and the run."""
    if name == "photo":
        augmentation = replace(base, mosaic=preset.mosaic, hsv_s=preset.saturation_jitter)
    else:
        augmentation = AUGMENTATION_PRESETS[name]
    return augmentation if name == "none" else replace(augmentation, copy_paste=preset.copy_paste)


def resolve_config(
    student: Detector, data: TrainingData, preset: TrainPreset, overrides: UserOverrides
) -> TrainConfig:
    """Return the config that trains `student` on `data`. `overrides` take precedence over `preset`."""
    config = _build_base_config(student, data, preset, overrides)
    steps_per_epoch = data.count_steps_per_epoch(config.batch_size)
    # A learning rate from the user applies to all layers.
    body_scale = 1 if "lr0" in overrides.values else preset.body_lr_scale
    config = replace(
        config,
        lr0=config.lr0 * preset.lr_scale * body_scale,
        class_tower_lr_scale=1 / body_scale,
        classifier_lr_scale=config.classifier_lr_scale / body_scale,
        warmup_epochs=max(config.warmup_epochs, preset.min_warmup_steps / steps_per_epoch),
        weight_decay=config.weight_decay if preset.uses_weight_decay else 0,
        class_gain=preset.class_gain,
        freeze_bn=preset.freeze_bn,
        freeze_bn_fraction=preset.freeze_bn_fraction,
        blend_fraction=preset.blend_fraction,
        augmentation=_resolve_augmentation(
            config.augmentation, preset, overrides.values.get("augment", "photo")
        ),
    )
    if config.optimizer == "muon" and preset.uses_strong_decay:
        config = replace(
            config, weight_decay=preset.muon.compute_strong_decay(config.epochs, steps_per_epoch)
        )
    if preset.freeze_bn:
        max_norm = min(config.max_gradient_norm, preset.frozen_bn_max_gradient_norm)
        config = replace(config, max_gradient_norm=max_norm, warmup_bias_lr=0)
    if preset.has_pretrained_backbone or student.architecture.backbone:
        config = replace(config, backbone_lr_scale=preset.pretrained_backbone_lr_scale)
    return overrides.apply_to(config)
