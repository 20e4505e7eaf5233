"""The results of `train`, `distill`, `scenario` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

from yolore.evaluation.metrics import ComparisonRow, Metrics
from yolore.structures.record import Record

if TYPE_CHECKING:
    from yolore.api.model import Model


class RunResult(Record):
    """The fields of every command that trains one model."""

    model: "Model"
    """The trained model. JSON has the path of its file."""
    best: Path | None
    """The checkpoint of the epoch with the highest validation mAP50, if one was saved."""
    folder: Path
    """The run directory."""
    classes: list[str]
    """The model's class names, in the order of their indices."""
    epochs: int
    """The number of completed epochs."""
    images_per_second: float
    """The training throughput."""
    metrics: Metrics | None
    """The model's metrics on the validation split, if that has boxes to score."""


class TrainResult(RunResult):
    """A trained model and its metrics."""

    notes: list[str]
    """Warnings about classes that were not learned or not scored, and about overlapping splits."""


class DistillResult(RunResult):
    """The student, and its comparison with the teachers."""

    speedup: float
    """The latency of the first teacher divided by that of the student."""
    comparison: list[ComparisonRow]
    """One row for each teacher, then the student, then the model of --control."""
    agreement: dict[str, tuple[int, int]]
    """For each class without labels: the number of confident teacher detections that the student repeats,
    and their total."""
    notes: list[str]
    """Warnings about hallucinating teachers, unscored classes and a --speedup that was not reached."""


class ScenarioRow(Record):
    """One method on one class split. Scores are the scenario's `metric`, averaged over the seeds."""

    tasks: str
    """The class split, such as `15p5`."""
    method: str
    """The method, as it was given in --methods."""
    old: float | None
    """The final score on the classes of the first task."""
    new: float | None
    """The final score on the classes of the later tasks."""
    all: float
    """The final score on all classes."""
    old_by_task: float | None
    """The score on the earlier classes after each later task, averaged over those tasks."""
    new_by_task: float | None
    """The score on each later task's own classes after that task, averaged over those tasks."""
    all_deviation: float | None
    """The standard deviation of `all` over the seeds, if there are several."""
    curve: list[float]
    """The score on the classes learned so far, after each task."""
    forgetting: dict[str, float]
    """By class name: the AP lost between the end of the class's own task and the end of the last task."""


class ScenarioResult(Record):
    """The comparison of continual-learning methods."""

    results: list[ScenarioRow]
    """One row for each combination of --tasks and --methods."""
    protocol: str
    """The evaluation protocol."""
    metric: str
    """`mAP50-95` under the coco protocol, and otherwise `mAP50`."""
    seeds: list[int]
    """The seeds that were run."""
    folder: Path
    """The run directory."""


class DemoRow(Record):
    """The scores of one of the demo's models."""

    model: str
    """`before`, `fine-tuning` or `yolore extend`."""
    old: float | None
    """The mAP50 on the old classes."""
    new: float | None
    """The mAP50 on the new classes, if the model has them."""


class DemoResult(Record):
    """The comparison of fine-tuning with `extend` on generated images."""

    results: list[DemoRow]
    """One row for each model."""
    protocol: str
    """The evaluation protocol."""
    folder: Path
    """The run directory."""
