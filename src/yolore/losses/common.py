"""Functions that several distillation losses share."""

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.structures.tensors import Batch, HeadOutputs


def compute_soft_bce(student: HeadOutputs, teacher: HeadOutputs) -> Tensor:
    """Return the (B, A, C) binary cross-entropy of the `student` scores against the `teacher` scores."""
    return F.binary_cross_entropy_with_logits(student.score_logits, teacher.scores, reduction="none")


def compute_total_confidence(teacher: HeadOutputs) -> Tensor:
    """Return the sum of each anchor's maximum `teacher` score, clamped to at least the batch size.

    It normalises a distillation loss as the number of positive anchors normalises a supervised one.
    """
    return teacher.scores.amax(-1).sum().clamp(min=len(teacher.logits))


def compute_confidence_weighted_mean(values: Tensor, teacher: HeadOutputs) -> Tensor:
    """Return the mean of the (B, A) `values`, weighted by each anchor's maximum `teacher` score."""
    return (values * teacher.scores.amax(-1)).sum() / compute_total_confidence(teacher)


def compute_teacher_weights(batch: Batch, points: Tensor, unlabelled_gain: float) -> Tensor:
    """Return the (B, A, C) weight of the teacher's outputs at the (A, 2) `points` of each image in `batch`.

    The weight is 0 where a new image is annotated for the class, because labels take priority over the
    teacher. It is `unlabelled_gain` in replay images that are annotated for no class, and 1 elsewhere.
    """
    is_annotated, is_replayed = batch.annotated > 0, batch.is_replayed[..., None]
    gains = torch.where(is_replayed & ~is_annotated.any(-1, keepdim=True), unlabelled_gain, 1.0)
    return batch.gather_tile_values(torch.where(is_annotated & ~is_replayed, 0, gains), points)


def compute_regression_error(student: HeadOutputs, teacher: HeadOutputs) -> Tensor:
    """Return the (B, A) mean squared error between the `student` and `teacher` box outputs.

    It replaces the divergence for a head that predicts no distributions. Offsets and log sizes are
    scale-invariant. Side distances are not, so their error is divided by half the teacher's box size, which
    gives large and small objects the same weight.
    """
    error = student.regression - teacher.regression
    if teacher.box_coding == "distance":
        sizes = teacher.regression[..., :2] + teacher.regression[..., 2:]
        error = error / (sizes / 2).clamp(min=1).repeat(1, 1, 2)
    return error.square().mean(-1)


def compute_side_log_probabilities(outputs: HeadOutputs, temperature: float) -> Tensor:
    """Return the (B, A, 4, bins) log-softmax at `temperature` of the side distributions in `outputs`."""
    return (outputs.regression.unflatten(-1, (4, -1)) / temperature).log_softmax(-1)
