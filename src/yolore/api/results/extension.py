"""The result of `extend`."""

from pathlib import Path

from yolore.api.results.training import RunResult
from yolore.continual.summaries import (
    ClassChange,
    ConsolidationSummary,
    FalsePositiveSummary,
    ForgettingSummary,
    OldSceneRecall,
    ScoreChange,
    UnlabelledObject,
)


class ExtendResult(RunResult):
    """The extended model, and its comparison with the old one."""

    method: str
    """The method that produced the returned model."""
    pt: Path | None
    """The model as a checkpoint for Ultralytics, if it derives from one."""
    verdict: list[str]
    """Lines that summarise the accuracy in the new scenes, in the old scenes and on the old classes."""
    change: dict[str, ClassChange]
    """The scores by class name."""
    old_classes: ScoreChange
    """The scores of the old classes together."""
    new_classes: ScoreChange
    """The scores of the new classes together."""
    old_scene_recall: OldSceneRecall | None
    """The recall of the new classes in old scenes, if the validation split has objects of them."""
    false_alarms: FalsePositiveSummary | None
    """The false positives of the new classes in old scenes, if old images are held out."""
    guard: ForgettingSummary | None
    """The check of --max-drop, if one was made."""
    fold: ConsolidationSummary | None
    """The consolidation of the branch into one network, if it was tried."""
    to_label: list[UnlabelledObject]
    """Likely objects of the new classes that the old images have no label for."""
    notes: list[str]
    """Warnings about what could not be measured, and about options that cost the old classes accuracy."""
