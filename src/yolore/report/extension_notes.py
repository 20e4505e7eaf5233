"""The notes under the closing table of `extend`: what its figures do not show."""

from yolore.continual.consolidation import Verdict
from yolore.continual.evaluation import ExtensionEvaluation
from yolore.continual.pipeline import BRANCHED_MODEL_FILE, ExtensionResult
from yolore.continual.summaries import ConsolidationSummary, FalsePositiveSummary, ForgettingSummary
from yolore.continual.task import Task
from yolore.continual.transplant import TRANSPLANT_DIRECTORY
from yolore.datasets.replay_memory import get_original_name
from yolore.report.tables import format_interval, format_percent
from yolore.report.verdict import describe_old_class_change
from yolore.structures.class_names import format_class_names
from yolore.utils.errors import format_option

UNLABELLED_FILE = "to-label.csv"
_MAX_NAMED_IMAGES = 5


def _describe_false_positives(summary: FalsePositiveSummary | None, has_old_images: bool) -> str:
    if summary is None:
        reason = (
            "There are too few old images to hold any out" if has_old_images else "There are no old images"
        )
        return (
            f"{reason}, so false positives of the new classes in old scenes could not be measured. "
            f"A directory of unlabelled photos of those scenes as {format_option('old_data')} would measure "
            "and reduce them."
        )
    return (
        f"False positives: a new class is detected in {summary.images_with_alarm:,} of {summary.images:,} "
        f"held-out old images at confidence {summary.conf:g}. That is {format_percent(summary.share)}%, "
        f"with a 95% interval of {format_interval(summary.interval)}%. "
        "An unlabelled object there counts as one."
    )


def _describe_forgetting(summary: ForgettingSummary) -> str:
    reference = "their labels" if summary.against_labels else "the old model's own detections"
    method = f"on {summary.images:,} images, against {reference}"
    change = format_percent(-summary.drop, "+")
    if summary.kept_share == 1 and not summary.separate_branch:
        return f"Forgetting: the old classes' mAP50 changed by {change} points {method}."
    if summary.separate_branch:
        outcome = "The new classes therefore have a separate branch, which slows `predict`."
    elif summary.kept_share:
        outcome = f"With {summary.kept_share:.0%} of the update kept, their mAP50 changes by {change}."
    else:
        outcome = "The whole update is therefore reverted, and the weights are the old ones."
    return (
        f"Forgetting: as trained, the old classes lost {format_percent(summary.drop_as_trained)} mAP50 "
        f"{method}. {outcome} {format_option('max_drop')} allows more."
    )


def _describe_consolidation(summary: ConsolidationSummary) -> str:
    outcomes: dict[str, str] = {
        Verdict.KEPT: f"It is the result. {BRANCHED_MODEL_FILE} is the model with the branch.",
        Verdict.INSUFFICIENT_GAIN: "That is no clear gain, so the branch is kept.",
        Verdict.FORGETTING: f"The branch is therefore kept. {format_option('max_drop')} allows more.",
        Verdict.FALSE_POSITIVES: (
            f"But it reports a new class in {format_percent(summary.folded.alarm_share)}% of the old images, "
            f"against {format_percent(summary.branched.alarm_share)}%, so the branch is kept."
        ),
    }
    return (
        f"One plain network scores {format_percent(summary.folded.map50)} mAP50 on the new data, where the "
        f"branch scores {format_percent(summary.branched.map50)}, and changes the old classes' mAP50 by "
        f"{format_percent(-summary.drop, '+')}. {outcomes[summary.verdict]}"
    )


def _describe_size_change(evaluation: ExtensionEvaluation, has_old_images: bool) -> str:
    old, new = evaluation.old_preprocessing, evaluation.new_preprocessing
    changes = []
    if old.imgsz != new.imgsz:
        changes.append(f"{format_option('imgsz', new.imgsz)} (the old model's own is {old.imgsz})")
    if old.tile != new.tile:
        changes.append(format_option("tile", new.tile))
    cost = (
        describe_old_class_change(evaluation.old_classes)
        or "the cost could not be measured, since the old model detects nothing in these images"
    )
    caveat = "" if has_old_images else " With no old images, that is not measured in the old scenes."
    return f"{' and '.join(changes)} changes the old classes' detections: {cost}.{caveat}"


def make_notes(task: Task, result: ExtensionResult, evaluation: ExtensionEvaluation) -> list[str]:
    """The notes on the `result` of `task` and on its `evaluation`."""
    has_old_images = bool(task.replay.train or task.replay.val)
    notes = []
    if evaluation.transplant:
        notes.append(
            f"Recall in the old scenes: {evaluation.transplant.description} "
            f"They are in {TRANSPLANT_DIRECTORY}/."
        )
    if task.new_classes:
        notes.append(_describe_false_positives(evaluation.false_positives, has_old_images))
    if result.validated_model:
        notes.append(
            f"The scores are from before the last stage, in which the {len(task.reusable_val)} held-out "
            "images also trained the model."
        )
    if evaluation.unlabelled:
        names = ", ".join(map(get_original_name, list(evaluation.unlabelled)[:_MAX_NAMED_IMAGES]))
        notes.append(
            f"{len(evaluation.unlabelled):,} old images appear to contain an unlabelled new class, "
            f"such as {names}. {UNLABELLED_FILE} lists the model-labelled boxes. "
            f"Label those images and add them to {format_option('data')}."
        )
    if result.consolidation:
        notes.append(_describe_consolidation(result.consolidation))
    if result.forgetting:
        notes.append(_describe_forgetting(result.forgetting))
    if evaluation.old_preprocessing != evaluation.new_preprocessing:
        notes.append(_describe_size_change(evaluation, has_old_images))
    if result.skipped_classes:
        notes.append(
            f"Not updated: {format_class_names(result.skipped_classes)}. The default method also learns "
            f"their new labels if {format_option('old_data')} shows the model's other classes."
        )
    unmeasured = [
        name
        for name, change in evaluation.classes.items()
        if not (change.new or change.agreement) and change.after is None
    ]
    if unmeasured and not evaluation.is_old_network_frozen:
        notes.append(f"No image that was measured shows {format_class_names(unmeasured)}.")
    return notes
