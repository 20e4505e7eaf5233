"""Each optimiser's base config, which a `TrainPreset` and the user's overrides then adjust."""

from dataclasses import dataclass, replace

import numpy as np

from yolore.models.families.spec import ReferenceHyperparameters
from yolore.training.config import TrainConfig
from yolore.training.data.augment import Augmentation


def build_sgd_config(reference: ReferenceHyperparameters, epochs: int, batch_size: int) -> TrainConfig:
    """Return the `reference` SGD config for `batch_size`, with a warm-up of at most a tenth of `epochs`."""
    reference_batch_size = reference.lr0_batch_size
    return TrainConfig(
        epochs,
        batch_size,
        lr0=reference.lr0 * batch_size / reference_batch_size if reference_batch_size else reference.lr0,
        lrf=reference.lrf,
        schedule=reference.schedule,
        momentum=reference.momentum,
        warmup_epochs=min(reference.warmup_epochs, epochs / 10),
        warmup_momentum=reference.warmup_momentum,
        warmup_bias_lr=reference.warmup_bias_lr,
        close_mosaic=reference.close_mosaic,
        scales_loss_by_batch_size=reference.scales_loss_by_batch_size,
        max_gradient_norm=reference.max_gradient_norm,
        augmentation=Augmentation(mixup=reference.mixup),
    )


def build_adamw_config(reference: ReferenceHyperparameters, epochs: int, batch_size: int) -> TrainConfig:
    """Return AdamW's config for `epochs` and `batch_size`, with the `reference` schedule and augmentation."""
    return replace(
        build_sgd_config(reference, epochs, batch_size),
        optimizer="adamw",
        lr0=reference.adamw_lr0,
        classifier_lr_scale=5,
        momentum=0.9,
        warmup_momentum=0.9,
        warmup_bias_lr=0,
        weight_decay=0.01,
    )


@dataclass(frozen=True, kw_only=True)
class MuonPreset:
    """Muon's hyperparameters, which are the same for every model family."""

    pretrained_lr: float = 0.002
    """The learning rate when training starts from trained weights."""
    random_init_lr: float = 0.004
    """The learning rate when training starts from random weights."""
    large_batch_random_init_lr: float = 0.006
    """Replaces `random_init_lr` from `large_batch_size` on."""
    large_batch_size: int = 16
    weight_decay: float = 0.05
    strong_weight_decay: float = 0.25
    strong_decay_steps_per_epoch: int = 100
    """In a longer epoch `strong_weight_decay` is reduced in proportion, because more data overfits less."""
    regularization_epoch_range: tuple[int, int] = (20, 50)
    """Scale jitter and strong weight decay increase over these run lengths. Shorter runs do not overfit."""
    bn_window_fraction: float = 0.06
    """The maximum fraction of a run that BatchNorm's running statistics span. Beyond it they end up stale."""
    max_bn_momentum: float = 0.5

    def build_config(
        self,
        epochs: int,
        batch_size: int,
        steps_per_epoch: int,
        *,
        mixup: float,
        min_scale_jitter: float,
        has_random_weights: bool,
    ) -> TrainConfig:
        """Return Muon's base config.

        Args:
            epochs: The length of the run.
            batch_size: The number of images in a step, over all ranks.
            steps_per_epoch: The number of steps in an epoch.
            mixup: The model family's mixup probability.
            min_scale_jitter: The scale jitter of a short run.
            has_random_weights: Whether the trainable layers start from random weights.
        """
        is_large_batch = batch_size >= self.large_batch_size
        random_init_lr = self.large_batch_random_init_lr if is_large_batch else self.random_init_lr
        scale_jitter = self._interpolate_by_epochs(epochs, min_scale_jitter, Augmentation.scale)
        step_count = epochs * steps_per_epoch
        return TrainConfig(
            epochs,
            batch_size,
            optimizer="muon",
            lr0=random_init_lr if has_random_weights else self.pretrained_lr,
            classifier_lr_scale=5,
            momentum=0.9,
            weight_decay=self.weight_decay,
            warmup_epochs=min(1, epochs / 20),
            warmup_momentum=0.9,
            warmup_bias_lr=0,
            min_bn_momentum=min(1 / (self.bn_window_fraction * step_count), self.max_bn_momentum),
            augmentation=Augmentation(mixup=mixup, scale=scale_jitter),
        )

    def compute_strong_decay(self, epochs: int, steps_per_epoch: int) -> float:
        """Return the weight decay against overfitting, for `epochs` epochs of `steps_per_epoch` steps."""
        max_decay = self.strong_weight_decay * min(self.strong_decay_steps_per_epoch / steps_per_epoch, 1)
        return self._interpolate_by_epochs(epochs, self.weight_decay, max(max_decay, self.weight_decay))

    def _interpolate_by_epochs(self, epochs: int, short_run_value: float, long_run_value: float) -> float:
        return float(np.interp(epochs, self.regularization_epoch_range, (short_run_value, long_run_value)))
