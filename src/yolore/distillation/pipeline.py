"""The steps of a distillation run: pseudo-labelling, the student search, training and the control."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

import torch

from yolore.distillation.student_search import (
    SpeedupTarget,
    adapt_task_to_pruning,
    search_student,
    select_final_student,
)
from yolore.distillation.task import DistillationTask, build_distillation_stage
from yolore.evaluation.scoring import Evaluation, evaluate
from yolore.formats import native
from yolore.models.detector import Detector
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample, find_present_classes
from yolore.teachers.pseudo_labels import PseudoLabelConfig
from yolore.teachers.screening import ScreeningResult
from yolore.teachers.teacher_models import add_teacher_labels
from yolore.training.data.training_data import TrainingData
from yolore.training.method_settings import get_method_settings
from yolore.training.runner import StageRunner, write_method_file
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.utils import distributed
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option

CONTROL_STAGE = "control"
INITIAL_STUDENT_FILE = "start.safetensors"
"""The result of the student search. Timings vary between runs, so a resumed run reads this file."""


@dataclass(frozen=True)
class DistillationResult:
    """The models that a distillation run has saved."""

    student: Detector
    evaluation: Evaluation | None
    """The validation of `student`, or None if the validation images have no object of its classes."""
    stage_result: StageResult
    """The student's training history."""
    control: StageResult | None = None

    @property
    def models_by_role(self) -> Mapping[str, tuple[Detector, Evaluation | None]]:
        """The student and any control, each with its evaluation."""
        models = {"student": (self.student, self.evaluation)}
        if self.control:
            models[CONTROL_STAGE] = self.control.stage.student, self.control.evaluation
        return models


def label_training_samples(
    screening: ScreeningResult,
    samples: Sequence[Sample],
    classes: Sequence[str],
    device: torch.device,
    config: PseudoLabelConfig,
) -> list[Sample]:
    """Add the pseudo-labels of the screened teachers to the training images.

    Args:
        screening: The teachers, and the hallucinations that were found.
        samples: Training images of `screening.datasets`.
        classes: The student's classes.
        device: The device on which a `Detector` runs.
        config: The thresholds.

    Raises:
        YoloreError: If the images then have no object at all, or none of a hallucinated head's classes.
    """
    samples = add_teacher_labels(screening.teachers, samples, classes, device, config)
    screening.require_objects(samples)
    if find_present_classes(samples).isdisjoint(classes):
        raise YoloreError(
            "no training image has a label or a teacher's detection above "
            f"{format_option('conf', config.conf)}, so the student would learn no object; add images of its "
            "classes, or lower that threshold"
        )
    return samples


def _build_control_stage(student_stage: Stage, control: Detector, samples: Sequence[Sample]) -> Stage:
    """Return a supervised stage on `samples` with the step count of `student_stage`, to the nearest epoch."""
    data = TrainingData(samples).crop_to_tiles(control.preprocessing.tile)
    config = student_stage.config
    ratio = student_stage.data.count_steps_per_epoch(config.batch_size) / data.count_steps_per_epoch(
        config.batch_size
    )
    config = replace(config, epochs=round(config.epochs * ratio), warmup_epochs=config.warmup_epochs * ratio)
    return Stage(control, data, config, student_stage.val_samples, name=CONTROL_STAGE)


def _serialize_settings(task: DistillationTask) -> dict[str, object]:
    return {
        "method": task.method.name,
        "settings": get_method_settings(task.method),
        "pseudo_labels": asdict(task.pseudo_label_config),
    }


def run_distillation(
    task: DistillationTask, student: Detector, runner: StageRunner, target: SpeedupTarget | None = None
) -> DistillationResult:
    """Train and save a student, and then the control if the task has one.

    Args:
        task: The teachers, the data and the settings.
        student: The model to train in place.
        runner: Trains the stages and writes the files.
        target: The request from which `load_or_search_student` produced `student`, if it did. The student is
            then saved untrained if training lowers its validation score.
    """
    settings = _serialize_settings(task)
    initial_student = copy.deepcopy(student) if target else None
    control = copy.deepcopy(student) if task.control_samples else None
    if target:
        task = adapt_task_to_pruning(task, target, student)
        settings["student_search"] = asdict(target.config)
    student.origins = tuple(dict.fromkeys([*student.origins, *task.origins]))

    stage = build_distillation_stage(task, student)
    stage_result = runner.train(stage, task.protocol)
    write_method_file(runner.output_directory, settings)
    runner.save_model(student)
    result = DistillationResult(student, stage_result.evaluation, stage_result)

    if control:
        log("Training the control: the same student and step count, on the labelled images with no teacher")
        control_stage = _build_control_stage(stage, control, task.control_samples)
        result = replace(result, control=runner.train(control_stage, task.protocol))
        runner.save_model(control, CONTROL_STAGE)

    if target and initial_student:
        final_student = select_final_student(task, student, initial_student, target.config)
        if final_student is not student:
            predictor = create_predictor(final_student, task.overrides.device)
            evaluation = evaluate(predictor, task.val_samples, task.protocol)
            result = replace(result, student=final_student, evaluation=evaluation)
            runner.save_model(final_student)
    return result


def load_or_search_student(
    task: DistillationTask, target: SpeedupTarget, unpruned: Detector, runner: StageRunner, is_resumed: bool
) -> Detector:
    """Return the result of `search_student`, and save it as `INITIAL_STUDENT_FILE`.

    Args:
        task: The task on which the candidates are tried.
        target: The requested speed-up.
        unpruned: The teacher as one network with the student's classes.
        runner: Provides the run directory.
        is_resumed: Whether to return the saved student instead, if there is one.
    """
    if is_resumed and (runner.output_directory / INITIAL_STUDENT_FILE).exists():
        return native.read_detector(runner.output_directory / INITIAL_STUDENT_FILE)
    student = search_student(task, target, unpruned)
    path = runner.output_directory / INITIAL_STUDENT_FILE
    distributed.run_on_main_rank(lambda: native.write_detector(student, path))
    return student
