"""The loss on images that are assumed, but not labelled, to contain no objects of some classes."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.continual.negatives.mining import get_mining_epochs
from yolore.structures.tensors import Batch, HeadOutputs, Losses
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.loss_term import LossTerm

_LOGIT_MARGIN = 4.0
_MARGIN_GAIN = 1.0
_SYNTHETIC_MARGIN_GAIN = 2.0
"""Synthetic images resemble the old scenes less than real ones do, so they need a stronger margin."""


class BackgroundMarginLoss(LossTerm):
    """A second class loss on `TrainingData.assumed_absent`, because those images are a small part of a batch.

    A margin term keeps similar scenes below the score threshold too. It would suppress unlabelled objects, so
    it starts after the last search of `NegativeMiningHook`.
    """

    margin_start: Tensor
    """() the fraction of the run from which the margin applies."""

    def __init__(self, is_synthetic: bool, epochs: int) -> None:
        """`epochs` is the run's length. If `is_synthetic`, no image is real and the margin starts at once."""
        super().__init__()
        self.is_synthetic = is_synthetic
        start = 0.0 if is_synthetic else max(get_mining_epochs(epochs), default=0) / epochs
        # Compiled code would be specialised on a Python float, and recompiled for each run length.
        self.register_buffer("margin_start", torch.tensor(start))

    def compute_losses(
        self, outputs: HeadOutputs, targets: HeadOutputs | None, batch: Batch, spec: BatchSpec
    ) -> Losses:
        # A pasted object lies in such an image, and is not background for its own class.
        background = replace(
            batch, annotated=spec.assumed_absent, is_ignored=batch.is_ignored | batch.is_valid
        )
        weights = background.compute_background_weights(outputs.points)
        logits = outputs.score_logits
        gain = _SYNTHETIC_MARGIN_GAIN if self.is_synthetic else _MARGIN_GAIN
        margin_gain = torch.where(batch.progress >= self.margin_start, gain, 0)
        total = ((F.softplus(logits) + margin_gain * F.softplus(logits + _LOGIT_MARGIN)) * weights).sum()
        # Counting pasted objects would make copy-paste reduce the weight of the negatives.
        object_count = batch.is_valid.sum() - spec.pasted_object_count
        return {"margin": total / object_count.clamp(min=len(batch.images) / 2)}
