"""The `distill` command."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from yolore.api.commands import define_command
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.api.initialization import get_initialization_defaults, load_parent_names
from yolore.api.model import Model, resolve_preprocessing
from yolore.api.options.common import as_list
from yolore.api.options.training import DistillOptions
from yolore.api.results import DistillResult
from yolore.api.runs.directories import require_unused_directory
from yolore.api.runs.job import Job
from yolore.api.students import build_detector
from yolore.api.teachers import load_teachers, open_teacher, read_origins
from yolore.distillation.comparison import compare_models, measure_unscored_agreement
from yolore.distillation.methods import DISTILLATION_METHODS
from yolore.distillation.pipeline import (
    CONTROL_STAGE,
    INITIAL_STUDENT_FILE,
    DistillationResult,
    label_training_samples,
    load_or_search_student,
    run_distillation,
)
from yolore.distillation.scaling import match_scaling
from yolore.distillation.student_search import SpeedupTarget
from yolore.distillation.task import DistillationTask
from yolore.models.detector import Detector
from yolore.models.families import get_families_by_model_name
from yolore.report import tables
from yolore.report.coverage import describe_coverage, make_notes_tables
from yolore.report.distillation import make_latency_sections
from yolore.structures.class_names import match_classes
from yolore.teachers.pseudo_labels import PseudoLabelConfig
from yolore.teachers.screening import ScreeningResult, screen_teachers
from yolore.teachers.teacher_models import TeacherModel, make_teacher_predictor
from yolore.training.method_settings import build_method, parse_method
from yolore.training.overrides import AUGMENTATION_FIELD_BY_OPTION
from yolore.training.presets import TrainPreset
from yolore.training.runner import METHOD_FILE
from yolore.training.session import MODEL_FILE, STATE_FILE
from yolore.utils.devices import select_device
from yolore.utils.errors import YoloreError, format_option

DEFAULT_STUDENT = "yolox-nano"
_MAX_IMGSZ_FROM_PREDICTOR = 640
"""Limits the size that a student inherits from a transformer, whose input is larger than a YOLO needs."""


def _get_student_options(options: DistillOptions) -> DistillOptions:
    """Return `options` with the default student, and without `names`, which applies to the teacher."""
    return replace(options, model=options.model or DEFAULT_STUDENT, names=())


def _make_speedup_target(
    options: DistillOptions, teacher: TeacherModel, device: torch.device
) -> SpeedupTarget | None:
    if not options.speedup:
        return None
    for name in "model", "backbone", "weights":
        if getattr(options, name):
            raise YoloreError(
                f"{format_option('speedup')} derives the student from the teacher, so it cannot be combined "
                f"with {format_option(name)}"
            )
    if not isinstance(teacher, Detector):
        raise YoloreError(
            f"{format_option('speedup')} prunes the first teacher, which must be a checkpoint; for one that "
            f"gives only boxes, choose a student with {format_option('model')}"
        )
    return SpeedupTarget(teacher, options.speedup, device, is_imgsz_fixed=bool(options.imgsz))


def _require_no_augmentation(options: DistillOptions) -> None:
    names = [name for name in AUGMENTATION_FIELD_BY_OPTION if getattr(options, name)]
    if options.augment not in (None, "none"):
        names.append("augment")
    if names:
        raise YoloreError(
            f"{format_option('offline', True)} caches the outputs for unaugmented images, so it cannot be "
            f"combined with {format_option(names[0])}"
        )


def _resolve_classes(options: DistillOptions, models: Sequence[Model], available: Sequence[str]) -> list[str]:
    """Return the student's classes: those that `options` selects from `available`, or else all of them."""
    option = format_option("classes")
    classes = match_classes(as_list(options.classes), available, option) or list(dict.fromkeys(available))
    for model in models:
        if set(model.names.values()).isdisjoint(classes):
            raise YoloreError(f"{model} has none of the classes in {option}, so it would teach nothing")
    return classes


def _build_student(
    options: DistillOptions,
    teachers: Sequence[TeacherModel],
    classes: Sequence[str],
    target: SpeedupTarget | None,
) -> Detector:
    """Return the student before any pruning. A named model inherits its teachers' input size and tiles."""
    if target:
        student = target.teacher.with_classes(classes)
        student.preprocessing = resolve_preprocessing(student.preprocessing, options)
        return student
    options = _get_student_options(options)
    if options.model in get_families_by_model_name():
        teacher = max(teachers, key=lambda each: each.preprocessing.imgsz)
        imgsz = teacher.preprocessing.imgsz
        if not isinstance(teacher, Detector):
            imgsz = min(max(imgsz + -imgsz % 32, 64), _MAX_IMGSZ_FROM_PREDICTOR)
        tile = options.tile or teacher.preprocessing.tile
        options = replace(options, imgsz=options.imgsz or imgsz, tile=tile)
    return build_detector(options, classes)


def _report_result(
    job: Job[DistillOptions],
    models: Sequence[Model],
    teachers: Sequence[TeacherModel],
    screening: ScreeningResult,
    task: DistillationTask,
    result: DistillationResult,
) -> DistillResult:
    """Compare the models of `result` with the unscreened `teachers`, and write the report."""
    options, val_samples = job.options, task.val_samples
    latency_device = select_device(options.latency_device)
    latency_teachers = [
        make_teacher_predictor(open_teacher(model, options, latency_device), latency_device)
        for model in models
    ]
    rows = compare_models(
        teachers,
        result.models_by_role,
        val_samples,
        task.protocol,
        job.device,
        latency_teachers,
        latency_device,
    )
    agreement = measure_unscored_agreement(teachers, result.student, val_samples, job.device)
    agreement = {
        name: counts for name, counts in agreement.items() if name not in screening.hallucinated_classes
    }
    speedup = rows[0].latency_ms / rows[len(teachers)].latency_ms
    notes = [
        f"{finding}. Those images were used as background, and that teacher gave only boxes"
        for finding in screening.findings
    ]
    notes += describe_coverage(result.student.names, task.samples, val_samples, agreement)
    if options.speedup and speedup < options.speedup:
        requested = format_option("speedup", options.speedup)
        notes.append(f"The last timing gave a speed-up of {speedup:.2f}, below {requested}")
    sections = [
        tables.make_comparison_table(rows),
        *make_latency_sections(rows, str(latency_device)),
        *tables.make_score_tables(result.evaluation),
        *([tables.make_agreement_table(agreement)] if agreement else []),
        *make_notes_tables(notes),
    ]
    run_result = job.finish(result.student, result.stage_result, result.evaluation, sections)
    return DistillResult(**run_result, speedup=speedup, comparison=rows, agreement=agreement, notes=notes)


@define_command(DistillOptions)
def distill(options: DistillOptions) -> DistillResult:
    """Distil one or more teachers into a student. The keywords are the fields of `options`."""
    with Job(options, [CONTROL_STAGE, INITIAL_STUDENT_FILE, METHOD_FILE]) as job:
        options = job.options
        # Checked early, because labelling and pruning are slow and precede the first file.
        if options.out and not options.resume:
            require_unused_directory(
                options.out, [MODEL_FILE, STATE_FILE, INITIAL_STUDENT_FILE], is_resumable=True
            )
        method = build_method(DISTILLATION_METHODS, *parse_method(options.method))
        latency_device = select_device(options.latency_device)
        preferred_names = load_parent_names(_get_student_options(options))
        models = load_teachers(options, preferred_names)
        teachers = [open_teacher(model, options, job.device) for model in models]
        target = _make_speedup_target(options, teachers[0], latency_device)
        is_offline = options.offline and not all(model.is_inference_only for model in models)
        if is_offline:
            _require_no_augmentation(options)

        teacher_classes = [name for teacher in teachers for name in teacher.names]
        datasets = read_datasets(
            options.data, options.rename, teacher_classes, preferred_names=preferred_names
        )
        datasets = job.track_datasets(datasets)
        data = CombinedDataset.from_datasets(datasets, options.fraction)
        classes = _resolve_classes(options, models, teacher_classes + data.classes)
        labelled_samples = [sample for sample in data.train if not sample.annotated.isdisjoint(classes)]
        if options.control and not labelled_samples:
            raise YoloreError(
                f"{format_option('control', True)} trains without a teacher, so it needs labelled images"
            )
        student = _build_student(options, teachers, classes, target)
        match_scaling(student, teachers, data.train)

        screening = ScreeningResult(teachers, datasets)
        if not options.trust_teachers:
            screening = screen_teachers(
                teachers, list(map(str, models)), datasets, classes, options.conf, job.device
            )
        samples = CombinedDataset.from_datasets(screening.datasets, options.fraction).train
        pseudo_label_config = PseudoLabelConfig(options.conf)
        task = DistillationTask(
            teachers=screening.teachers,
            samples=label_training_samples(screening, samples, classes, job.device, pseudo_label_config),
            method=method,
            overrides=job.overrides,
            preset=TrainPreset() if target else get_initialization_defaults(_get_student_options(options)),
            val_samples=[sample.filter_classes(classes) for sample in data.val],
            protocol=options.protocol or data.protocol,
            is_offline=is_offline,
            pseudo_label_config=pseudo_label_config,
            origins=[origin for model in models for origin in read_origins(model)],
            control_samples=labelled_samples if options.control else (),
        )
        if target:
            student = load_or_search_student(task, target, student, job, options.resume)
        result = run_distillation(task, student, job, target)
        return _report_result(job, models, teachers, screening, task, result)
