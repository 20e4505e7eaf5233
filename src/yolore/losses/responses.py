"""Response distillation: losses on the class scores and boxes of a teacher's head."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from yolore.losses.common import compute_confidence_weighted_mean, compute_soft_bce, compute_total_confidence
from yolore.structures.boxes import compute_diou
from yolore.structures.tensors import Batch, HeadOutputs, Losses


@dataclass(frozen=True)
class YoloxKdLoss:
    """The loss of the YOLOX-ViT paper, as printed. Both models must have YOLOX heads.

    `kd_bbox`, `kd_obj` and `kd_cls` are equations 13, 14 and 15, averaged over the levels by equations 1 to
    3. The gains are the lambdas of equation 16.
    """

    bbox_gain: float = 0.5
    obj_gain: float = 0.5
    cls_gain: float = 0.5

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        assert student.objectness is not None and teacher.objectness is not None
        # All levels cover the same area, so weighting by cell area gives each level the same total weight.
        weights = student.strides.square() / student.strides.square().sum()

        def average_levels(values: Tensor) -> Tensor:
            """Sum the per-level means of the (B, A, 1) `values`, and divide by level count * batch size."""
            return (values.mean(0) * weights).sum() / len(values)

        box_loss = (student.regression - teacher.regression).square().mean(-1, keepdim=True)
        objectness_loss = F.binary_cross_entropy_with_logits(
            student.objectness, teacher.objectness.sigmoid(), reduction="none"
        )
        teacher_log_p = teacher.logits.log_softmax(-1)
        divergence = teacher_log_p.exp() * (teacher_log_p - student.logits.log_softmax(-1))
        class_loss = divergence.sum(-1, keepdim=True)
        return {
            "kd_bbox": self.bbox_gain * average_levels(box_loss),
            "kd_obj": self.obj_gain * average_levels(objectness_loss),
            "kd_cls": self.cls_gain * average_levels(class_loss),
        }


@dataclass(frozen=True)
class DenseResponseLoss:
    """Distillation of scores and decoded boxes at every anchor, so the models may be of different families.

    With student scores q, teacher scores p, and w = max(p) over an anchor's classes:

    - `kd_cls` = `cls_gain` * sum(|p - q| * BCE(q, p)) / sum(w), the binary classification distillation loss
      of BCKD (Yang et al. 2023).
    - `kd_box` = `box_gain` * sum(w * (1 - DIoU(student box, teacher box))) / sum(w).
    """

    cls_gain: float = 1.0
    box_gain: float = 4.0

    def __call__(self, student: HeadOutputs, teacher: HeadOutputs, batch: Batch) -> Losses:
        class_loss = compute_soft_bce(student, teacher) * (student.scores.detach() - teacher.scores).abs()
        box_loss = 1 - compute_diou(student.boxes, teacher.boxes)
        return {
            "kd_cls": self.cls_gain * class_loss.sum() / compute_total_confidence(teacher),
            "kd_box": self.box_gain * compute_confidence_weighted_mean(box_loss, teacher),
        }
