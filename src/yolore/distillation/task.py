"""The inputs of a distillation run, and the training stage that follows from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from yolore.distillation.methods import DistillationMethod, build_distillation_data
from yolore.evaluation.scoring import evaluate
from yolore.models.detector import Detector, Origin
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample
from yolore.teachers.pseudo_labels import PseudoLabelConfig
from yolore.teachers.teacher_models import TeacherModel
from yolore.training.overrides import UserOverrides
from yolore.training.presets import TrainPreset, resolve_config
from yolore.training.stage import Stage


@dataclass(frozen=True, kw_only=True)
class DistillationTask:
    """All inputs of a distillation run except the student."""

    teachers: Sequence[TeacherModel]
    """The teachers after screening."""
    samples: Sequence[Sample]
    """The training images, with the teachers' pseudo-labels."""
    method: DistillationMethod
    overrides: UserOverrides
    preset: TrainPreset = field(default_factory=TrainPreset)
    val_samples: Sequence[Sample] = ()
    protocol: str = "coco"
    """The AP protocol of the validation."""
    is_offline: bool = False
    """Whether the teachers' outputs are cached, which disables augmentation."""
    pseudo_label_config: PseudoLabelConfig = field(default_factory=PseudoLabelConfig)
    origins: Sequence[Origin] = ()
    """The origins of the teachers' weights, which the student inherits."""
    control_samples: Sequence[Sample] = ()
    """If not empty, a copy of the student is also trained on these labelled images, without teachers."""


def build_distillation_stage(task: DistillationTask, student: Detector) -> Stage:
    """Return the stage that trains `student` in place on `task`."""
    overrides = task.overrides.with_values(augment="none") if task.is_offline else task.overrides
    data, loss_terms = build_distillation_data(
        student,
        [teacher for teacher in task.teachers if isinstance(teacher, Detector)],
        task.samples,
        task.method,
        not task.is_offline,
        overrides.device,
        is_pretrained=not task.preset.has_random_weights,
    )
    config = resolve_config(student, data, task.preset, overrides)
    return Stage(student, data, config, task.val_samples, loss_terms=loss_terms)


def score_student(task: DistillationTask, student: Detector, samples: Sequence[Sample]) -> float:
    """Return the mean of the mAP50 and mAP of `student` on `samples`, or 0 if they have no object.

    Pseudo-labels count as ground truth for the classes of the teachers of `task`.
    """
    teacher_classes = {name for teacher in task.teachers for name in teacher.names}
    samples = [sample.mark_annotated(teacher_classes) for sample in samples]
    evaluation = evaluate(create_predictor(student, task.overrides.device), samples, "coco")
    return (evaluation.metrics.map50 + evaluation.metrics.map) / 2 if evaluation else 0
