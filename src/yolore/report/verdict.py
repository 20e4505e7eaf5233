"""The summary lines that open the closing output and the report of `extend`."""

from yolore.continual.evaluation import ExtensionEvaluation
from yolore.continual.summaries import FalsePositiveSummary, ScoreChange
from yolore.continual.transplant import TransplantResult
from yolore.report.tables import format_agreement, format_interval, format_percent
from yolore.structures.class_names import format_class_names
from yolore.utils.errors import format_option

_MIN_RECALL_RATIO = 0.5
"""Below this fraction of the recall in their own scenes, the new classes fail in the old scenes."""
_MAX_FALSE_POSITIVE_RATE = 0.05


def _describe_new_scenes(change: ScoreChange) -> str:
    if change.after is None:
        return "New scenes: not measured, since no validation image has an object of a new class."
    return (
        f"New scenes: finds {change.tp:,} of {change.objects:,} objects. False positives: {change.fp:,}. "
        f"mAP50 is {format_percent(change.after)} (95% interval {format_interval(change.interval)})."
    )


def _describe_old_scenes(
    transplant: TransplantResult | None, false_positives: FalsePositiveSummary | None
) -> str:
    recall = "recall is not measured"
    if transplant:
        scenes = "generated scenes in their place" if transplant.is_generated else "them"
        recall = (
            f"finds {transplant.recall:.0%} of the objects pasted into {scenes} "
            f"(95% interval {format_interval(transplant.interval)}%)"
        )
    if false_positives is None:
        return f"Old scenes: {recall}. False positives are not measured."
    return (
        f"Old scenes: {recall}, with a false positive in {false_positives.images_with_alarm:,} of "
        f"{false_positives.images:,} images."
    )


def describe_old_class_change(change: ScoreChange) -> str:
    """The measured part of the old classes' `change`, as a clause. Empty if nothing was measured."""
    parts = []
    if change.before is not None and change.after is not None:
        parts.append(
            f"their mAP50 goes from {format_percent(change.before)} to {format_percent(change.after)}"
        )
    if change.agreement:
        parts.append(f"{format_agreement(change.agreement)} confident detections are repeated")
    return ", and ".join(parts)


def _describe_old_classes(evaluation: ExtensionEvaluation) -> str:
    change = describe_old_class_change(evaluation.old_classes)
    if not evaluation.is_old_network_frozen:
        return f"Old classes: {change or 'their weights changed, and no image could measure the effect'}."
    if evaluation.old_preprocessing == evaluation.new_preprocessing:
        return "Old classes: unchanged."
    return f"Old classes: unchanged weights, at another input size{change and f', where {change}'}."


def format_verdict(evaluation: ExtensionEvaluation) -> list[str]:
    """The lines that state whether the model of `evaluation` works."""
    if not evaluation.new_class_names:
        return [_describe_old_classes(evaluation)]
    change, transplant, false_positives = (
        evaluation.new_classes,
        evaluation.transplant,
        evaluation.false_positives,
    )
    lines = [
        f"Added: {format_class_names(evaluation.new_class_names)}.",
        _describe_new_scenes(change),
        _describe_old_scenes(transplant, false_positives),
        _describe_old_classes(evaluation),
    ]
    own_recall = change.tp / change.objects if change.tp and change.objects else 0
    if transplant and transplant.recall < _MIN_RECALL_RATIO * own_recall:
        lines.append(
            "The new classes depend on their backgrounds. Label them in images of the old scenes, "
            f"and add those to {format_option('data')}."
        )
    if false_positives and false_positives.interval[0] > _MAX_FALSE_POSITIVE_RATE:
        lines.append(
            f"False positives are frequent. More {format_option('epochs')} or "
            f"{format_option('old_data')} reduce them."
        )
    return lines
