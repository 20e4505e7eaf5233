"""Distillation losses on the named feature maps that both models have."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.losses.common import compute_confidence_weighted_mean
from yolore.structures.tensors import Batch, Grid, HeadOutputs, Losses, make_anchor_points, make_level_names


def _pair_feature_maps(student: HeadOutputs, teacher: HeadOutputs) -> dict[str, tuple[Tensor, Tensor]]:
    """Return the `student` and `teacher` feature maps by their common names, in float32."""
    names = [name for name in student.features if name in teacher.features]
    return {name: (student.features[name].float(), teacher.features[name].float()) for name in names}


def _standardise_channels(feature_map: Tensor) -> Tensor:
    # On MPS, batch_norm has wrong gradients for non-contiguous inputs (pytorch#188371).
    feature_map = feature_map.contiguous() if feature_map.is_mps else feature_map
    return F.batch_norm(feature_map, None, None, training=True)


@dataclass(frozen=True)
class FeatureMseLoss:
    """The feature distillation of RCLPOD, a baseline in section 4.3 of "Teach YOLO to Remember".

    `features` = `gain` * mean((student map - teacher map)^2), averaged over the backbone and neck maps.
    """

    gain: float = 1.0

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        errors = [F.mse_loss(*pair) for pair in _pair_feature_maps(student, teacher).values()]
        return {"features": self.gain * torch.stack(errors).mean()} if errors else {}


@dataclass(frozen=True)
class ReplayFeatureLoss:
    """The relative squared error of the feature maps in the cells of replay images. It is not from a paper.

    `features` = `gain` * sum((student map - teacher map)^2) / sum(teacher map^2), averaged over the maps.

    Feature maps carry more information than scores, so few replay images suffice to constrain the network.
    The cells of new images are unconstrained.
    """

    gain: float = 1.0

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        errors = []
        for student_map, teacher_map in _pair_feature_maps(student, teacher).values():
            height, width = student_map.shape[2:]
            grid = Grid(batch.images.shape[2] // height, height, width)
            points, _ = make_anchor_points([grid], student_map.device)
            is_replayed = batch.gather_tile_values(batch.is_replayed[..., None], points).view(
                -1, height, width
            )
            error = ((student_map - teacher_map).square().mean(1) * is_replayed).sum()
            power = (teacher_map.square().mean(1) * is_replayed).sum()
            errors.append(error / power.clamp(min=1e-6))
        return {"features": self.gain * torch.stack(errors).mean()} if errors else {}


@dataclass(frozen=True)
class FeatureCorrelationLoss:
    """The Pearson correlation loss of PKD (Cao et al. 2022).

    - `pkd` = `gain` * mean(1 - r), where r correlates one channel of a student map with the teacher's. It is
      computed as half the squared error of the standardised maps.
    - `pkd_objects` = `object_gain` * that error in the neck's cells, weighted by the teacher's confidence.
      This term is not in the paper. Without it, background cells dominate the loss.
    """

    gain: float = 1.0
    object_gain: float = 1.0

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        errors = {}
        for name, (student_map, teacher_map) in _pair_feature_maps(student, teacher).items():
            difference = _standardise_channels(student_map) - _standardise_channels(teacher_map)
            errors[name] = difference.square().mean(1).flatten(1) / 2
        if not errors:
            return {}
        # A level for which the teacher has no feature map contributes zeros.
        levels = zip(make_level_names("neck", teacher.level_strides), teacher.grids, strict=True)
        zeros = torch.zeros_like(teacher.logits[..., 0])
        level_errors = [errors.get(name, zeros[:, : grid.height * grid.width]) for name, grid in levels]
        anchor_errors = torch.cat(level_errors, 1)
        return {
            "pkd": self.gain * torch.stack([error.mean() for error in errors.values()]).mean(),
            "pkd_objects": self.object_gain * compute_confidence_weighted_mean(anchor_errors, teacher),
        }
