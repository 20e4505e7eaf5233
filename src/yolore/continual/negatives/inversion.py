"""Model inversion: images that reproduce the BatchNorm statistics and the classes that a detector learned.

After DeepInversion (Yin et al. 2020) and its form for detectors (Chawla et al. 2021).
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.detector import Detector
from yolore.models.fusion import to_channels_last
from yolore.structures.samples import Array
from yolore.structures.tensors import Batch
from yolore.training.execution.precision import use_mixed_precision
from yolore.utils.console import show_progress

_BATCH_SIZE = 8
_STEPS = 24
_LR = 0.018
_JITTER = 4
_OBJECTS_PER_IMAGE = 2
_STATISTICS_GAIN = 10.0
_DETECTION_GAIN = 0.3
_BOX_GAIN = 0.1
_SMOOTHNESS_GAIN = 3.0
_RANGE_GAIN = 10.0
_SCALES = 16, 8, 4, 2, 1
"""The change to an image is a sum of maps at these scales, so that low frequencies converge quickly."""
_TO_RGB = [[0.577, 0.15, 0.085], [0.577, 0.0, -0.17], [0.577, -0.15, 0.085]]
"""From brightness and two colour axes, which are weak as they are in photos."""


class ModelInverter:
    """Optimizes images by gradient descent through a frozen detector."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        """A copy of the main network of `detector` runs on `device`."""
        self._device = device
        self._network = to_channels_last(
            copy.deepcopy(detector).build_network().eval().requires_grad_(False)
        ).to(device)
        self._statistics_losses: list[Tensor] = []
        for module in self._network.body.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.register_forward_pre_hook(self._record_statistics_loss)

    def _record_statistics_loss(self, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        """Record the distance between the statistics of a BatchNorm's input and its running statistics."""
        assert (
            isinstance(norm, nn.BatchNorm2d)
            and norm.running_mean is not None
            and norm.running_var is not None
        )
        values = inputs[0].permute(0, 2, 3, 1).flatten(0, 2)
        mean = values.mean(0, dtype=torch.float32)
        variance = ((values * values).mean(0, dtype=torch.float32) - mean * mean).clamp(min=0)
        expected_variance = norm.running_var + norm.eps
        mean_error = (mean - norm.running_mean).square() / expected_variance
        deviation_error = (((variance + norm.eps) / expected_variance).log() / 2).square()
        self._statistics_losses.append((mean_error + deviation_error).mean())

    def invert_images(self, rng: np.random.Generator, initial_images: Sequence[Array]) -> list[Array]:
        """Optimize `initial_images`, which are square, BGR and of one size, towards targets from `rng`."""
        inverted: list[Array] = []
        batch_starts = range(0, len(initial_images), _BATCH_SIZE)
        for index in show_progress(batch_starts, "Inverting the model", len(batch_starts)):
            pixels = torch.from_numpy(np.stack(initial_images[index : index + _BATCH_SIZE])).to(self._device)
            images = self._optimize_batch(rng, pixels.flip(-1).permute(0, 3, 1, 2) / 255)
            inverted.extend((255 * images).byte().permute(0, 2, 3, 1).flip(-1).contiguous().cpu().numpy())
        return inverted

    @torch.enable_grad()
    def _optimize_batch(self, rng: np.random.Generator, initial: Tensor) -> Tensor:
        """(B, 3, S, S) RGB from 0 to 1, in and out."""
        count, _, size, _ = initial.shape
        changes = [
            initial.new_zeros(count, 3, size // scale, size // scale).requires_grad_() for scale in _SCALES
        ]
        to_rgb = initial.new_tensor(_TO_RGB)
        optimizer = torch.optim.Adam(changes, _LR, betas=(0.5, 0.9))
        targets = self._sample_targets(rng, initial)

        def compose_images() -> Tensor:
            change = changes[0]
            for finer in changes[1:]:
                change = F.interpolate(change, finer.shape[2:], mode="bilinear") + finer
            return initial + torch.einsum("ij,bjhw->bihw", to_rgb, change)

        for step in range(_STEPS):
            optimizer.param_groups[0]["lr"] = _LR * (1 - 0.8 * step / _STEPS)
            images = compose_images()
            # Shifting and blurring keep the result from being adversarial noise.
            augmented = images.roll(rng.integers(-_JITTER, _JITTER + 1, 2).tolist(), (2, 3))
            if step % 2:
                augmented = F.avg_pool2d(F.pad(augmented, (0, 1, 0, 1), mode="replicate"), 2, 1)
            total_variation = images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()
            overflow = (images - images.clamp(0, 1)).square().mean()
            loss = (
                self._compute_loss(augmented, targets)
                + _SMOOTHNESS_GAIN * total_variation
                + _RANGE_GAIN * overflow
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return compose_images().detach().nan_to_num().clamp(0, 1)

    def _compute_loss(self, images: Tensor, targets: Batch) -> Tensor:
        self._statistics_losses.clear()
        with use_mixed_precision(self._device):
            outputs = self._network(images.contiguous(memory_format=torch.channels_last))
        losses = self._network.compute_loss(outputs, targets)
        class_loss = losses.pop("cls")
        loss = _DETECTION_GAIN * (class_loss + _BOX_GAIN * sum(losses.values()))
        if self._statistics_losses:
            loss = loss + _STATISTICS_GAIN * torch.stack(self._statistics_losses).mean()
        return loss

    def _sample_targets(self, rng: np.random.Generator, images: Tensor) -> Batch:
        """Random target boxes. No class is annotated, so the background is unconstrained."""
        count, _, size, _ = images.shape
        box_count = count * _OBJECTS_PER_IMAGE
        class_count = len(self._network.names)
        log_sides = rng.uniform(np.log(0.2), np.log(0.9), (box_count, 1)) + rng.normal(
            0, 0.25, (box_count, 2)
        )
        sides = np.exp(log_sides).clip(0, 0.95) * size
        corners = rng.random((box_count, 2)) * (size - sides)
        return Batch(
            images=images,
            boxes=images.new_tensor(np.hstack([corners, corners + sides])),
            labels=images.new_tensor(rng.integers(class_count, size=box_count), dtype=torch.long),
            image_indices=torch.arange(box_count, device=images.device) // _OBJECTS_PER_IMAGE,
            is_valid=images.new_ones(box_count, dtype=torch.bool),
            is_ignored=images.new_zeros(box_count, dtype=torch.bool),
            mosaic_center=images.new_zeros(count, 2),
            annotated=images.new_zeros(count, 4, class_count, dtype=torch.bool),
            is_replayed=images.new_zeros(count, 4, dtype=torch.bool),
            is_mosaic_off=images.new_zeros(()),
            progress=images.new_zeros(()),
            sample_data=images.new_empty(0),
        )
