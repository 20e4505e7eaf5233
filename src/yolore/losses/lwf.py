"""Learning without Forgetting (LwF) and YOLO LwF."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from yolore.losses.common import (
    compute_confidence_weighted_mean,
    compute_regression_error,
    compute_side_log_probabilities,
    compute_soft_bce,
    compute_teacher_weights,
)
from yolore.structures.boxes import compute_diou, compute_iou
from yolore.structures.tensors import Batch, HeadOutputs, Losses

_ANCHOR_COUNT_AT_640 = 8400


@dataclass(frozen=True)
class LwfLoss:
    """Plain LwF, a baseline in section 4.3 of "Teach YOLO to Remember".

    `lwf` = `gain` * mean((student outputs - teacher outputs)^2), over the box outputs and the class logits.
    """

    gain: float = 1.0
    """Lambda in section 4.3."""

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        box_output_count = teacher.regression.shape[-1]
        class_count = teacher.logits.shape[-1]
        box_error = compute_regression_error(student, teacher).mean()
        class_error = F.mse_loss(student.score_logits, teacher.score_logits)
        total_error = box_output_count * box_error + class_count * class_error
        return {"lwf": self.gain * total_error / (box_output_count + class_count)}


@dataclass(frozen=True)
class WeightedLogitLoss:
    """The squared error of the class logits, weighted by the teacher's confidence. It is not from a paper.

    `logits` = `gain` * sum(w * mean((student logits - teacher logits)^2)) / sum(w), over the anchors, where
    w is the weight of equation 2 of "Teach YOLO to Remember".

    It preserves the ranking of low-score detections, where cross-entropy has almost no gradient. Where the
    teacher detects nothing, as in a distant domain, it does not constrain the student.
    """

    gain: float = 1.0
    unlabelled_gain: float = 1.0
    """An additional factor in replay images that have no labels."""

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        weights = compute_teacher_weights(batch, student.points, self.unlabelled_gain)
        error = (student.score_logits - teacher.score_logits).square() * weights
        return {"logits": self.gain * compute_confidence_weighted_mean(error.mean(-1), teacher)}


@dataclass(frozen=True)
class YoloLwfLoss:
    """YOLO LwF: `lwf_reg` is equation 3, and `lwf_cls` equation 5, of "Teach YOLO to Remember".

    The gains apply at 8,400 anchors and scale with the anchor count, because the supervised loss is not a
    mean over anchors. A class has weight 0 in the new images that are annotated for it.
    """

    reg_gain: float = 500.0
    """Beta 1 in equation 6."""
    cls_gain: float = 4000.0
    """Beta 2 in equation 6."""
    temperature: float = 2.0
    """The softmax temperature of the box distributions."""
    ce: bool = True
    """Equation 1: use cross-entropy on the box distributions instead of squared error."""
    wce: bool = True
    """Equations 2 and 3: weight each anchor's box term by the teacher's maximum score."""
    cls_iou: bool = True
    """Equations 4 and 5: weight each anchor's class term by the overlap of the two boxes."""
    printed_iou: bool = False
    """Use equation 4 as printed, 1 - IoU, instead of (1 + DIoU) / 2, which matches the paper's text."""
    unlabelled_gain: float = 1.0
    """An additional factor in replay images that have no labels. It is not in the paper."""

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        weights = compute_teacher_weights(batch, student.points, self.unlabelled_gain)
        box_loss = self._compute_box_loss(student, teacher)
        class_loss = compute_soft_bce(student, teacher) * weights
        if self.wce:
            box_loss = box_loss * (teacher.scores * weights).amax(-1)
        if self.cls_iou:
            overlap_weights = self._compute_overlap_weights(student.boxes.detach(), teacher.boxes)
            class_loss = class_loss * overlap_weights[..., None]
        scale = len(student.points) / _ANCHOR_COUNT_AT_640
        return {
            "lwf_reg": self.reg_gain * scale * box_loss.mean(),
            "lwf_cls": self.cls_gain * scale * class_loss.mean(),
        }

    def _compute_overlap_weights(self, student_boxes: Tensor, teacher_boxes: Tensor) -> Tensor:
        if self.printed_iou:
            return 1 - compute_iou(student_boxes, teacher_boxes)
        return (1 + compute_diou(student_boxes, teacher_boxes)) / 2

    def _compute_box_loss(self, student: HeadOutputs, teacher: HeadOutputs) -> Tensor:
        """Return the (B, A) loss. Without box distributions, `ce` is the divergence of two unit Gaussians."""
        if self.ce and student.box_coding == "distribution":
            targets = compute_side_log_probabilities(teacher, self.temperature).exp()
            return -(targets * compute_side_log_probabilities(student, self.temperature)).sum(-1).mean(-1)
        return compute_regression_error(student, teacher) / (2 if self.ce else 1)
