"""The `val` command."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolore.api.commands import define_command
from yolore.api.datasets import match_model_classes, read_datasets, select_fraction
from yolore.api.model import open_predictor
from yolore.api.options.inference import ValOptions
from yolore.api.results import ValResult
from yolore.api.runs import directories
from yolore.datasets import coco_results
from yolore.datasets.dataset import Dataset
from yolore.evaluation.operating_point import count_false_positives_at_recall
from yolore.evaluation.scoring import (
    SCORING_THRESHOLDS,
    Evaluation,
    find_scorable_classes,
    make_scoring_thresholds,
    predict_samples,
)
from yolore.inference.predictor import Predictor
from yolore.report import tables
from yolore.report.coverage import describe_overlap
from yolore.structures.class_names import find_respellings, format_class_names
from yolore.structures.samples import Sample, find_present_classes
from yolore.utils import distributed
from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import StrPath, write_json
from yolore.utils.privacy import strip_directories

_OUTPUT_FILE_NAMES = "metrics.json", "predictions.json", "report.html"
_MODEL_OPTIONS = "iou", "imgsz", "tile", "names", "batch", "device"


def _require_shared_classes(
    samples: Sequence[Sample], model_classes: Sequence[str], dataset: Dataset, split: str
) -> None:
    if find_scorable_classes(samples, model_classes):
        return
    if not (present_classes := find_present_classes(samples)):
        raise YoloreError(
            f"{dataset.path}: the {'validation' if split == 'val' else split} split has no boxes to score in "
            f"its {len(samples):,} images; label some, or choose another {format_option('split')}"
        )
    raise YoloreError(
        f"{dataset.path} has no object of the model's classes ({format_class_names(model_classes)}); "
        f"its classes are {format_class_names(sorted(present_classes))}. Classes are matched by name: see "
        f"{format_option('rename')} and {format_option('names')}"
    )


def _unify_spellings(predictor: Predictor) -> Predictor:
    """Merge the classes of `predictor` that differ only in spelling, as the data set readers do."""
    changes = find_respellings(predictor.names)
    return (
        predictor.with_names([changes.get(name, name) for name in predictor.names]) if changes else predictor
    )


def _evaluate_model(
    predictor: Predictor, dataset: Dataset, options: ValOptions
) -> tuple[Evaluation, list[Path]]:
    """Return the evaluation of `predictor` on `dataset`, and the images that could not be decoded."""
    split = options.split or ("val" if dataset.splits.get("val") else "all")
    samples = select_fraction(dataset.get_split(split), options.fraction)
    if dataset.has_seeded_split and options.split is None:
        log(f"If the model never trained on this data, {format_option('split', 'all')} scores every image")
    names = predictor.names
    _require_shared_classes(samples, names, dataset, split)
    for note in describe_overlap(dataset.splits.get("train", []), samples) if split == "val" else ():
        warn(note)
    overrides = {name: getattr(options, name) for name in ("conf", "iou", "max_det")}
    thresholds = replace(
        make_scoring_thresholds(samples),
        **{name: value for name, value in overrides.items() if value is not None},
    )
    distributed.init_process_group(predictor.device)
    results = predict_samples(
        predictor.with_thresholds(thresholds), samples, "Validating", include_candidates=True
    )
    evaluation = Evaluation.from_predictions(
        samples, results, names, options.protocol or dataset.protocol, options.max_det
    )
    if not evaluation.classes:
        raise YoloreError(
            f"{dataset.path}: none of the images with an object of the model's classes is readable"
        )
    skipped_paths = [sample.path for sample, result in zip(samples, results, strict=True) if result is None]
    return evaluation, skipped_paths


def _evaluate_result_file(path: StrPath, dataset: Dataset, options: ValOptions) -> Evaluation:
    if unused_options := [name for name in _MODEL_OPTIONS if getattr(options, name) not in (None, ())]:
        raise YoloreError(
            f"{format_option(unused_options[0])} requires {format_option('model')}; the detections of "
            f"{format_option('predictions')} are scored unchanged"
        )
    # Other tools do not know the seeded split, so their results are scored on every image.
    split = options.split or ("all" if dataset.has_seeded_split else "val")
    samples = select_fraction(dataset.get_split(split), options.fraction)
    if dataset.has_seeded_split and options.split is None:
        log(
            f"Scoring every image; for results on the seeded split alone, add {format_option('split', 'val')}"
        )
    results = coco_results.read_results(Path(path).expanduser(), dataset, samples)
    _require_shared_classes(samples, dataset.classes, dataset, split)
    if options.conf:
        results = [detections[detections.scores >= options.conf] for detections in results]
    return Evaluation.from_predictions(
        samples, results, dataset.classes, options.protocol or dataset.protocol, options.max_det
    )


def _warn_about_unscored_classes(
    evaluation: Evaluation, dataset: Dataset, model_classes: Sequence[str]
) -> list[str]:
    """Warn about each class that has no score. Returns the classes of `dataset` that the model lacks."""
    unknown_classes = [name for name in dataset.classes if name not in model_classes]
    unlabelled_classes = [name for name in model_classes if name not in evaluation.classes]
    if unknown_classes:
        warn(
            f"Not scored, since the model lacks them (see {format_option('rename')}): "
            f"{format_class_names(unknown_classes)}"
        )
    if unlabelled_classes:
        warn(
            f"Not scored, since these images have no label of them: {format_class_names(unlabelled_classes)}"
        )
    return unknown_classes


def _write_outputs(evaluation: Evaluation, result: ValResult, dataset: Dataset, options: ValOptions) -> None:
    # Deferred, because importing matplotlib takes a second.
    from yolore.report import page, scores

    output_directory = directories.claim_directory(options.out, "val", _OUTPUT_FILE_NAMES)
    category_ids = coco_results.get_category_ids(dataset)
    entries = [
        entry
        for sample, detections in zip(evaluation.samples, evaluation.candidates, strict=True)
        for entry in coco_results.make_result_entries(
            coco_results.get_image_id(sample), detections, category_ids
        )
    ]
    write_json(output_directory / "predictions.json", entries, indent=None)
    write_json(output_directory / "metrics.json", result)
    sections = [
        *tables.make_score_tables(evaluation, options.conf),
        *scores.make_evaluation_sections(evaluation, options.model is not None),
    ]
    source_name = strip_directories(options.model or options.predictions)
    subtitle = f"{source_name} on {strip_directories(dataset.path.resolve())}"
    page.write_report_page(
        output_directory, "yolore val", subtitle, sections, strip_directories(vars(options))
    )


@define_command(ValOptions)
def val(options: ValOptions) -> ValResult:
    """Evaluate a model or a result file against labels. The keywords are the fields of `options`."""
    if (options.model is None) == (options.predictions is None):
        raise YoloreError(f"give either {format_option('model')} or {format_option('predictions')}")
    if options.out:
        directories.require_unused_directory(options.out, _OUTPUT_FILE_NAMES)
    (dataset,) = read_datasets([options.data], options.rename, require_images=options.model is not None)
    if options.model is not None:
        predictor = _unify_spellings(open_predictor(options.model, options, SCORING_THRESHOLDS))
        model_classes = predictor.names
        dataset = match_model_classes(dataset, model_classes)
        evaluation, skipped_paths = _evaluate_model(predictor, dataset, options)
    else:
        assert options.predictions is not None
        model_classes = dataset.classes
        evaluation, skipped_paths = _evaluate_result_file(options.predictions, dataset, options), []
    result = ValResult(**evaluation.metrics)
    if options.conf:
        result.update(evaluation.compute_operating_point(options.conf))
    log(tables.make_score_tables(evaluation, options.conf)[0].render_for_terminal())
    if not_in_model := _warn_about_unscored_classes(evaluation, dataset, model_classes):
        result["not_in_model"] = not_in_model
    if skipped_paths:
        warn(f"Not scored, since they cannot be decoded: {len(skipped_paths):,} images")
        result["skipped_images"] = [path.name for path in skipped_paths]
    if options.recall is not None:
        false_positive_count = count_false_positives_at_recall(evaluation.matches, options.recall)
        result["fp_at_recall"] = false_positive_count
        count_text = (
            "never reached" if false_positive_count is None else f"{false_positive_count:,} false positives"
        )
        log(f"At recall {options.recall:g}: {count_text}")
    if options.out:
        distributed.run_on_main_rank(lambda: _write_outputs(evaluation, result, dataset, options))
    return result
