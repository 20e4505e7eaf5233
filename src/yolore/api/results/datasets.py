"""The results of `check` and `label`."""

from pathlib import Path

from yolore.structures.record import Record


class SplitCounts(Record):
    """The size of one split of a data set."""

    images: int
    """The number of images."""
    background: int
    """The number of images with no box."""
    boxes: int
    """The number of boxes."""
    ignored: int
    """The number of those boxes that are marked as crowd or difficult."""
    classes: dict[str, int]
    """The number of boxes by class name."""


class DatasetProblem(Record):
    """A file or label that was repaired, skipped or found suspect."""

    kind: str
    """The category, such as `dropped box` or `unreadable image`."""
    file: str
    """The path of the affected file."""
    detail: str
    """A description of the problem."""
    line: int | None
    """The line number in `file`, if the problem is on one line."""


class LabelFinding(Record):
    """A disagreement between the model and the labels."""

    kind: str
    """`missing label`, `wrong class`, `misplaced box` or `no object`."""
    file: str
    """The path of the image."""
    score: float
    """The strength of the disagreement, from 0 to 1."""
    xyxy: list[float]
    """x1, y1, x2, y2 in pixels: the predicted box if there is one, and otherwise the labelled box."""
    name: str | None
    """The predicted class, if there is a prediction."""
    label: str | None
    """The labelled class, if there is a label."""


class CheckResult(Record):
    """The audit of a data set."""

    format: str
    """The detected label format."""
    classes: list[str]
    """The class names."""
    splits: dict[str, SplitCounts]
    """The counts by split name. `train` and `val` are always present."""
    problems: list[DatasetProblem]
    """Every problem in the files and labels."""
    model_labelled: int
    """The number of images whose labels come from a model and have not been corrected."""
    folder: Path
    """The output directory."""
    findings: list[LabelFinding] | None = None
    """Likely label errors, highest score first. Only with --model."""


class LabelResult(Record):
    """The data set that `label` wrote."""

    folder: Path
    """The directory of the data set."""
    images: int
    """The number of images."""
    boxes: int
    """The number of model-labelled boxes."""
    classes: list[str]
    """The class names."""
    splits: dict[str, int]
    """The number of images in `train` and in `val`."""
    skipped: list[str]
    """One message for each input that could not be read."""
