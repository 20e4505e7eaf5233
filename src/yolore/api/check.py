"""The `check` command. It imports PyTorch only if `model` is a checkpoint."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from yolore.api.commands import define_command
from yolore.api.datasets import apply_renames, match_model_classes
from yolore.api.options.datasets import CheckOptions
from yolore.api.results.datasets import CheckResult, DatasetProblem, LabelFinding, SplitCounts
from yolore.api.runs import directories
from yolore.datasets import archives
from yolore.datasets.audit import audit_dataset
from yolore.datasets.dataset import Dataset
from yolore.datasets.reading import read_dataset
from yolore.labelling import check_outputs
from yolore.labelling.findings import (
    DEFAULT_MIN_FINDING_SCORE,
    MIN_DETECTION_SCORE,
    Finding,
    rank_label_errors,
    require_shared_classes,
)
from yolore.utils.console import log
from yolore.utils.files import get_cache_directory

if TYPE_CHECKING:
    from yolore.inference.predictor import Predictor


def _open_optional_predictor(options: CheckOptions) -> "Predictor | None":
    if options.model is None:
        return None
    # Imported lazily, so that a check with no model starts faster.
    from yolore.api.model import open_predictor
    from yolore.inference.predictor import Thresholds

    return open_predictor(options.model, options, Thresholds(conf=MIN_DETECTION_SCORE))


def _search_label_errors(dataset: Dataset, predictor: "Predictor", min_score: float) -> list[Finding]:
    from yolore.evaluation.scoring import detect_samples, make_scoring_thresholds

    require_shared_classes(dataset, predictor.names)
    samples = dataset.get_split("all")
    thresholds = replace(predictor.thresholds, max_det=make_scoring_thresholds(samples).max_det)
    detections = detect_samples(predictor.with_thresholds(thresholds), samples, "Checking labels")
    return rank_label_errors(samples, detections, predictor.names, min_score)


def _claim_output_directory(options: CheckOptions, dataset: Dataset) -> Path:
    """Return the output directory. It is in the cache if the default one would be inside `dataset`."""
    root = dataset.path if dataset.path.is_dir() else dataset.path.parent
    is_inside_dataset = Path.cwd().is_relative_to(root.resolve()) and not archives.is_archive(dataset.path)
    if options.out is not None or not is_inside_dataset:
        return directories.claim_directory(options.out, "check", check_outputs.OUTPUT_PATTERNS)
    directory = get_cache_directory("check")
    for stale_path in directory.glob("findings*"):
        stale_path.unlink()
    return directory


@define_command(CheckOptions)
def check(options: CheckOptions) -> CheckResult:
    """Audit a data set, and with a model find label errors. The keywords are the fields of `options`."""
    predictor = _open_optional_predictor(options)
    (dataset,) = apply_renames([read_dataset(options.data)], options.rename)
    dataset = audit_dataset(match_model_classes(dataset, predictor.names if predictor else ()))
    counts_by_split = {
        split: SplitCounts(**check_outputs.count_split(dataset.splits.get(split, [])))
        for split in ("train", "val", *dataset.splits)
    }
    log(dataset.format_summary(with_examples=False))
    log(check_outputs.make_counts_table(dataset.classes, counts_by_split).render_for_terminal())
    min_score = DEFAULT_MIN_FINDING_SCORE if options.conf is None else options.conf
    findings = _search_label_errors(dataset, predictor, min_score) if predictor else None
    output_directory = _claim_output_directory(options, dataset)
    check_outputs.write_problems(dataset, output_directory)
    check_outputs.write_contact_sheet(dataset, output_directory)
    result = CheckResult(
        format=dataset.format,
        classes=list(dataset.classes),
        splits=counts_by_split,
        problems=[DatasetProblem(**asdict(problem)) for problem in dataset.problems],
        model_labelled=dataset.model_labelled_count,
        folder=output_directory,
    )
    if findings is not None:
        check_outputs.write_findings(findings, dataset.classes, output_directory)
        result["findings"] = [LabelFinding(**finding.to_json()) for finding in findings]
    return result
