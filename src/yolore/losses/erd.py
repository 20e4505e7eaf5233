"""Elastic Response Distillation (ERD)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from yolore.losses.common import compute_regression_error, compute_side_log_probabilities
from yolore.structures.boxes import compute_iou
from yolore.structures.tensors import Batch, HeadOutputs, Losses

_NMS_ITERATION_COUNT = 12
_NMS_CHUNK_SIZE = 512


@dataclass(frozen=True)
class ErdLoss:
    """ERD (Feng et al. 2022), as specified in appendix A.2 and table 7 of "Teach YOLO to Remember".

    An anchor is selected if the teacher's response exceeds mean + `deviations` * std of its image.

    - `erd_cls` = `cls_gain` * mean((student logits - teacher logits)^2) over the selected anchors.
    - `erd_reg` = `reg_gain` * `temperature`^2 * mean(KL(teacher || student)) of the side distributions, over
      the selected anchors that remain after non-maximum suppression.
    """

    cls_gain: float = 1.0
    """Lambda 1 in table 7."""
    reg_gain: float = 1.0
    """Lambda 2 in table 7."""
    deviations: float = 2.0
    """Alpha 1 and alpha 2 in table 7."""
    temperature: float = 10.0
    """Tau in table 7."""
    nms: float = 0.005
    """The IoU threshold of non-maximum suppression."""

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        confidence = teacher.scores.amax(-1)
        class_loss = (student.score_logits - teacher.score_logits).square().mean(-1)
        if teacher.box_coding == "distribution":
            box_response = teacher.regression.amax(-1)
            teacher_log_p = compute_side_log_probabilities(teacher, self.temperature)
            student_log_p = compute_side_log_probabilities(student, self.temperature)
            divergence = (teacher_log_p.exp() * (teacher_log_p - student_log_p)).sum(-1).mean(-1)
            box_loss = divergence * self.temperature**2
        else:
            box_response = confidence
            box_loss = compute_regression_error(student, teacher) / 2
        class_mask = self._select_anchors(confidence)
        box_mask = self._suppress_overlaps(teacher, self._select_anchors(box_response))
        return {
            "erd_cls": self.cls_gain * _compute_masked_mean(class_loss, class_mask),
            "erd_reg": self.reg_gain * _compute_masked_mean(box_loss, box_mask),
        }

    def _select_anchors(self, response: Tensor) -> Tensor:
        return response > response.mean(1, keepdim=True) + self.deviations * response.std(1, keepdim=True)

    def _suppress_overlaps(self, teacher: HeadOutputs, mask: Tensor) -> Tensor:
        """Return the (B, A) `mask` after non-maximum suppression, computed with fixed shapes.

        The result is exact for suppression chains of up to `_NMS_ITERATION_COUNT` boxes.
        """
        max_count = int(mask.shape[1] / (1 + self.deviations**2)) + 1  # By Cantelli's inequality.
        scores, indices = torch.where(mask, teacher.scores.amax(-1), -1).topk(min(max_count, mask.shape[1]))
        boxes = teacher.boxes.gather(1, indices[..., None].expand(-1, -1, 4))
        # The full IoU matrix would need more memory than the network's activations, so it is chunked.
        is_kept = torch.zeros_like(mask[:, :0])
        for start in range(0, boxes.shape[1], _NMS_CHUNK_SIZE):
            end = start + _NMS_CHUNK_SIZE
            overlaps = compute_iou(boxes[:, :end, None], boxes[:, None, start:end]) > self.nms
            is_candidate = (scores[:, start:end] >= 0) & ~(overlaps[:, :start] & is_kept[..., None]).any(1)
            suppresses = overlaps[:, start:].triu(1)
            is_kept_in_chunk = is_candidate
            for _ in range(_NMS_ITERATION_COUNT):
                is_kept_in_chunk = is_candidate & ~(suppresses & is_kept_in_chunk[..., None]).any(1)
            is_kept = torch.cat([is_kept, is_kept_in_chunk], 1)
        return torch.zeros_like(mask).scatter(1, indices, is_kept)


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Average the (B, A) `values` where `mask` is set, first per image and then over the batch."""
    return ((values * mask).sum(1) / mask.sum(1).clamp(min=1)).mean()
