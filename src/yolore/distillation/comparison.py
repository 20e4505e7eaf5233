"""Comparison of the teachers, the student and the control."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from yolore.evaluation.latency import measure_latencies
from yolore.evaluation.metrics import ComparisonRow
from yolore.evaluation.operating_point import count_false_positives_at_recall
from yolore.evaluation.scoring import Evaluation, evaluate, find_scorable_classes, measure_agreement
from yolore.inference.predictor import Predictor
from yolore.models.detector import Detector
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample
from yolore.teachers.teacher_models import TeacherModel, make_teacher_predictor


def _make_row(
    role: str, model: TeacherModel, seconds: float, evaluation: Evaluation | None, equal_recall: float
) -> ComparisonRow:
    scores: dict[str, Any] = {}
    if evaluation:
        scores = {
            key: evaluation.metrics[key] for key in ("protocol", "map50", "map", "tp", "fp", "precision")
        }
        scores["classes"] = list(evaluation.classes)
        scores["equal_recall"] = equal_recall
        scores["fp_at_equal_recall"] = count_false_positives_at_recall(evaluation.matches, equal_recall)
    return ComparisonRow(
        role=role,
        architecture=model.architecture.name if isinstance(model, Detector) else "boxes only",
        parameters=model.parameter_count if isinstance(model, Detector) else None,
        imgsz=model.preprocessing.imgsz,
        latency_ms=1000 * seconds,
        **scores,
    )


def compare_models(
    teachers: Sequence[TeacherModel],
    students: Mapping[str, tuple[Detector, Evaluation | None]],
    val_samples: Sequence[Sample],
    protocol: str,
    device: torch.device,
    latency_teachers: Sequence[Predictor],
    latency_device: torch.device,
) -> list[ComparisonRow]:
    """Return a row for each teacher and then each student, scored on the classes that the teachers have.

    A higher threshold alone reduces false positives, so these are also counted at equal recall: that of the
    last model at its highest F1 score.

    Args:
        teachers: The teachers. Each is scored on its own classes.
        students: By role, the `student` and any `control`, each with its evaluation on all its classes.
        val_samples: The validation images.
        protocol: The AP protocol.
        device: The device for scoring.
        latency_teachers: Predictors of `teachers` on `latency_device`.
        latency_device: The device on which latency is measured.
    """
    teacher_classes = {name for teacher in teachers for name in teacher.names}
    classes = [name for name in students["student"][0].names if name in teacher_classes]
    val_samples = [sample.filter_classes(classes) for sample in val_samples]
    models: dict[str, tuple[TeacherModel, Evaluation | None]] = {}
    for number, teacher in enumerate(teachers, 1):
        role = f"teacher {number}" if len(teachers) > 1 else "teacher"
        models[role] = teacher, evaluate(make_teacher_predictor(teacher, device), val_samples, protocol)
    for role, (student, evaluation) in students.items():
        if len(classes) < len(student.names):
            evaluation = evaluate(create_predictor(student, device), val_samples, protocol)
        models[role] = student, evaluation

    last = list(models.values())[-1][1]
    equal_recall = last.compute_operating_point(last.metrics.suggested_conf or 1).recall if last else 0
    latency_students = [create_predictor(student, latency_device) for student, _ in students.values()]
    latencies = measure_latencies([*latency_teachers, *latency_students])
    return [
        _make_row(role, model, seconds, evaluation, equal_recall)
        for (role, (model, evaluation)), seconds in zip(models.items(), latencies, strict=True)
    ]


def measure_unscored_agreement(
    teachers: Sequence[TeacherModel], student: Detector, val_samples: Sequence[Sample], device: torch.device
) -> dict[str, tuple[int, int]]:
    """Return by class how many of a teacher's detections the student reproduces, and their total.

    Args:
        teachers: The reference models.
        student: The model to compare.
        val_samples: The images. Classes that have a labelled object in them are scored instead, and omitted.
        device: The device on which a `Detector` runs.
    """
    unscored_classes = set(student.names).difference(find_scorable_classes(val_samples, student.names))
    agreement = {}
    for teacher in teachers:
        if unscored_classes.intersection(teacher.names):
            reference = make_teacher_predictor(teacher, device)
            agreement.update(measure_agreement(reference, create_predictor(student, device), val_samples))
    return {name: counts for name, counts in agreement.items() if name in unscored_classes}
