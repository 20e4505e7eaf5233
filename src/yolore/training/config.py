"""The resolved hyperparameters of a stage: optimiser, schedule and augmentation."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from yolore.training.data.augment import Augmentation

OptimizerName = Literal["muon", "sgd", "adamw"]
CompileLevel = Literal["auto", "none", "losses", "all"]
Precision = Literal["auto", "bf16", "fp16", "fp32"]


class Rates(NamedTuple):
    """The optimiser's scheduled values at one point of a run."""

    lr: float
    bias_lr: float
    momentum: float


@dataclass(frozen=True)
class TrainConfig:
    """The defaults are Table 6 of "Teach YOLO to Remember". `resolve_config` selects a run's values."""

    epochs: int = 100
    batch_size: int = 8
    """The number of images in a step, summed over all ranks."""
    optimizer: OptimizerName = "sgd"
    lr0: float = 0.01
    """The initial learning rate."""
    lrf: float = 0.01
    """The final learning rate, as a fraction of `lr0`."""
    schedule: Literal["linear", "cosine"] = "linear"
    momentum: float = 0.937
    weight_decay: float = 5e-4
    warmup_epochs: float = 3.0
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1
    backbone_lr_scale: float = 1.0
    """The factor on the backbone's learning rate."""
    class_tower_lr_scale: float = 1.0
    """The factor on the class towers' learning rate."""
    classifier_lr_scale: float = 1.0
    """The factor on the learning rate of the class towers' final layers."""
    class_gain: float = 1.0
    """The factor on the model family's supervised class loss."""
    min_bn_momentum: float | None = None
    """The minimum momentum of BatchNorm's running statistics. None keeps each layer's momentum."""
    freeze_bn: bool = False
    """Whether BatchNorm keeps its initial running statistics for the whole run."""
    freeze_bn_fraction: float = 0.0
    """The final fraction of the run during which BatchNorm's running statistics are frozen."""
    blend_fraction: float = 0.0
    """The weight of the initial backbone and neck in an interpolation with the trained ones after the run."""
    close_mosaic: float = 0.15
    """The final fraction of the run during which mosaic and mixup are disabled."""
    scales_loss_by_batch_size: bool = True
    max_gradient_norm: float = 10.0
    """The threshold for gradient clipping. Infinity disables clipping."""
    augmentation: Augmentation = field(default_factory=Augmentation)
    seed: int = 0
    compile: CompileLevel = "auto"
    precision: Precision = "auto"

    def get_rates(self, epoch: float) -> Rates:
        """Return the learning rates and the momentum after `epoch` epochs, which may be fractional."""
        progress = epoch / self.epochs
        decay = 1 - progress if self.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
        lr = self.lr0 * (self.lrf + (1 - self.lrf) * decay)
        warmup = min(epoch / self.warmup_epochs, 1) if self.warmup_epochs else 1
        return Rates(
            lr=warmup * lr,
            bias_lr=warmup * lr + (1 - warmup) * self.warmup_bias_lr,
            momentum=warmup * self.momentum + (1 - warmup) * self.warmup_momentum,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the content of `recipe.json`. Its keys are a file format, independent of the field names."""
        return {
            "epochs": self.epochs,
            "batch": self.batch_size,
            "optimizer": self.optimizer,
            "lr0": self.lr0,
            "lrf": self.lrf,
            "schedule": self.schedule,
            "momentum": self.momentum,
            "weight_decay": self.weight_decay,
            "warmup_epochs": self.warmup_epochs,
            "warmup_momentum": self.warmup_momentum,
            "warmup_bias_lr": self.warmup_bias_lr,
            "backbone_lr": self.backbone_lr_scale,
            "class_tower_lr": self.class_tower_lr_scale,
            "classifier_lr": self.classifier_lr_scale,
            "class_gain": self.class_gain,
            "batchnorm_momentum": self.min_bn_momentum,
            "close_statistics": self.freeze_bn_fraction,
            "blend": self.blend_fraction,
            "close_mosaic": self.close_mosaic,
            "summed": self.scales_loss_by_batch_size,
            "clip": None if math.isinf(self.max_gradient_norm) else self.max_gradient_norm,
            "augmentation": self.augmentation.to_json(),
            "seed": self.seed,
            "compile": self.compile,
            "precision": self.precision,
        }
