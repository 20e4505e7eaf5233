"""The `extend` command."""

import copy
from functools import partial

from yolore.api.commands import define_command
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.api.model import load_detector_copy, resolve_preprocessing
from yolore.api.options.common import as_list
from yolore.api.options.training import ExtendOptions
from yolore.api.results import ExtendResult
from yolore.api.runs.job import Job
from yolore.continual.branch import select_reusable_val
from yolore.continual.evaluation import evaluate_extension
from yolore.continual.negatives.synthetic import NEGATIVES_DIRECTORY
from yolore.continual.pipeline import BRANCHED_MODEL_FILE, extend_detector
from yolore.continual.plan import STAGE_NAMES, ExtensionRequest
from yolore.continual.replay.data import build_replay_data
from yolore.continual.replay.update import update_replay_memory
from yolore.continual.task import Task
from yolore.continual.transplant import TRANSPLANT_DIRECTORY
from yolore.formats.saving import save_ultralytics_copy
from yolore.models.detector import Detector
from yolore.report import extension as extension_report
from yolore.report.extension_notes import UNLABELLED_FILE, make_notes
from yolore.report.verdict import format_verdict
from yolore.structures.class_names import match_classes
from yolore.training.runner import METHOD_FILE
from yolore.training.session import MODEL_FILE
from yolore.utils import distributed
from yolore.utils.errors import YoloreError, format_option

_OUTPUTS = (
    *STAGE_NAMES,
    *(BRANCHED_MODEL_FILE, METHOD_FILE, UNLABELLED_FILE, "model.pt"),
    *(NEGATIVES_DIRECTORY, TRANSPLANT_DIRECTORY),
)


def _load_old_model(options: ExtendOptions) -> Detector:
    if options.model is None:
        raise YoloreError(f"{format_option('model')} is required")
    model = load_detector_copy(options.model, options.names)
    if options.keep:
        return model.select_classes(match_classes(as_list(options.keep), model.names, format_option("keep")))
    return model


def _build_task(job: Job[ExtendOptions], old_model: Detector) -> tuple[Task, str]:
    """The task that the options describe, and its evaluation protocol."""
    options = job.options
    model = copy.copy(old_model)
    model.preprocessing = resolve_preprocessing(old_model.preprocessing, options)
    new_sources = as_list(options.data)
    datasets = read_datasets([*new_sources, *as_list(options.old_data or ())], options.rename, model.names)
    datasets = job.track_datasets(datasets)
    new_datasets = datasets[: len(new_sources)]
    new_data = CombinedDataset.from_datasets(new_datasets, options.fraction)
    new_data.require_labels(options.data)
    old_datasets = [
        each.filter_classes([*model.names, *new_data.classes]) for each in datasets[len(new_sources) :]
    ]
    task = Task(
        model=model,
        samples=new_data.train,
        classes=new_data.classes,
        overrides=job.overrides,
        get_output_directory=lambda: job.output_directory,
        val=new_data.val,
        reusable_val=select_reusable_val(new_datasets) if options.fraction == 1 else (),
        replay=build_replay_data(model, old_datasets, new_data.val, options.memory, job.overrides),
    )
    return task, options.protocol or CombinedDataset.from_datasets(datasets).protocol


@define_command(ExtendOptions)
def extend(options: ExtendOptions) -> ExtendResult:
    """Add classes to a trained detector, or update known ones. The keywords are the fields of `options`."""
    with Job(options, _OUTPUTS) as job:
        options = job.options
        old_model = _load_old_model(options)
        task, protocol = _build_task(job, old_model)
        request = ExtensionRequest(
            options.method, None if options.max_drop is None else options.max_drop / 100
        )
        result = extend_detector(task, request, partial(job.train, protocol=protocol))

        job.save_model(result.model)
        model_path = job.output_directory / MODEL_FILE
        checkpoint_path = distributed.run_on_main_rank(
            lambda: save_ultralytics_copy(result.model, model_path)
        )
        trained_val = task.reusable_val if result.validated_model else ()
        job.save_memory(update_replay_memory(task, result.model, options.memory, trained_val))

        evaluation = evaluate_extension(task, old_model, result.model, result.validated_model, protocol)
        verdict, notes = format_verdict(evaluation), make_notes(task, result, evaluation)
        unlabelled_objects = extension_report.list_unlabelled_objects(evaluation.unlabelled)
        if unlabelled_objects and distributed.get_rank() == 0:
            extension_report.write_unlabelled_csv(job.output_directory / UNLABELLED_FILE, unlabelled_objects)
        sections = extension_report.make_sections(evaluation, verdict, notes, protocol)
        assert result.stage_result
        return ExtendResult(
            **job.finish(result.model, result.stage_result, evaluation.evaluation, sections),
            method=result.method_name,
            pt=checkpoint_path,
            verdict=verdict,
            change=evaluation.classes,
            old_classes=evaluation.old_classes,
            new_classes=evaluation.new_classes,
            old_scene_recall=evaluation.transplant.summarize() if evaluation.transplant else None,
            false_alarms=evaluation.false_positives,
            guard=result.forgetting,
            fold=result.consolidation,
            to_label=unlabelled_objects,
            notes=notes,
        )
