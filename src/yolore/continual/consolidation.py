"""When the default method consolidates its branch into one network, and which of the two models it keeps."""

from dataclasses import dataclass
from enum import StrEnum

from yolore.continual.evaluation import measure_false_positives
from yolore.continual.hybrid import HybridMethod, is_large_task
from yolore.continual.summaries import CandidateScores, ConsolidationSummary
from yolore.continual.task import Task
from yolore.evaluation.scoring import evaluate
from yolore.models.detector import Detector
from yolore.structures.samples import find_present_classes
from yolore.training.presets import TrainPreset, resolve_epochs


@dataclass(frozen=True)
class ConsolidationConfig:
    """The thresholds for trying and for accepting a consolidation."""

    min_gain: float = 0.02
    """Of mAP50 on the new data. With half as many new classes as old, it offsets one point on the old."""
    min_new_images: int = 500
    """With fewer, the old network learns the new classes hardly better than a branch does."""
    min_val_images: int = 50
    """Of the old and of the new validation images. With fewer, sampling noise would select the model."""


class Verdict(StrEnum):
    """The outcome of a consolidation. The values appear in `--json`."""

    KEPT = "kept"
    INSUFFICIENT_GAIN = "gains too little"
    FORGETTING = "forgets"
    FALSE_POSITIVES = "false alarms"


def should_try_consolidation(task: Task, config: ConsolidationConfig) -> bool:
    """Whether a plain network may outscore a branch on `task`, and `config` allows a reliable comparison."""
    budget = HybridMethod.epoch_budget
    return (
        is_large_task(task)
        and len(task.samples) >= config.min_new_images
        and resolve_epochs(TrainPreset(budget), task.overrides, len(task.samples)) >= budget.min_epochs
        and min(len(task.val), len(task.replay.val)) >= config.min_val_images
        and find_present_classes(task.val).issuperset(task.new_classes)
        and find_present_classes(task.replay.val).issuperset(task.model.names)
    )


def score_candidate(model: Detector, task: Task) -> CandidateScores:
    """Score `model` on the new and the old validation images of `task`."""
    predictor = task.create_predictor(model)
    evaluation = evaluate(predictor, task.val, "voc")
    false_positives = measure_false_positives(predictor, task.replay.val, task.new_classes)
    assert evaluation and false_positives
    return CandidateScores(
        map50=evaluation.metrics.map50,
        alarm_share=false_positives.share,
        alarm_share_bound=false_positives.interval[1],
    )


def select_model(
    branched: CandidateScores,
    consolidated: CandidateScores,
    drop: float,
    max_drop: float,
    config: ConsolidationConfig,
) -> ConsolidationSummary:
    """Prefer the `branched` model, which preserves the old network, unless `consolidated` is clearly better.

    `drop` is the old classes' loss of mAP50 in the consolidated model, and may be at most `max_drop`.
    `config` sets the required gain.
    """
    if consolidated.map50 < branched.map50 + config.min_gain:
        verdict = Verdict.INSUFFICIENT_GAIN
    elif drop > max_drop:
        verdict = Verdict.FORGETTING
    elif consolidated.alarm_share > branched.alarm_share_bound:
        verdict = Verdict.FALSE_POSITIVES
    else:
        verdict = Verdict.KEPT
    return ConsolidationSummary(branched=branched, folded=consolidated, drop=drop, verdict=verdict)
