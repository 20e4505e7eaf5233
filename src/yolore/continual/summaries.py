"""The measurements of an extension, as records. Field names are JSON keys, and docstrings are user docs."""

from yolore.structures.record import Record


class ScoreChange(Record):
    """The scores of a group of classes before and after an extension. Those without labels are null."""

    before: float | None
    """The AP50 of the old model, at its own image size."""
    after: float | None
    """The AP50 of the new model."""
    interval: tuple[float, float] | None
    """The 95% confidence interval of `after`."""
    objects: int | None
    """The number of labelled objects."""
    tp: int | None
    """The number of true positives at confidence 0.25."""
    fp: int | None
    """The number of false positives at confidence 0.25."""
    agreement: tuple[int, int] | None
    """For old classes without labels: the number of the old model's detections above 0.5 that the new model
    repeats above 0.25, and their total."""


class ClassChange(ScoreChange):
    """The scores of one class before and after an extension. Those without labels are null."""

    new: bool
    """Whether this run added the class."""


class OldSceneRecall(Record):
    """The recall of held-out objects of the new classes that are pasted into old scenes."""

    method: str
    """A sentence that states how the images were composed."""
    scenes: str
    """`old` for held-out old images, or `generated` if there are none."""
    objects: int
    """The number of distinct objects."""
    images: int
    """The number of composed images, each with one object."""
    conf: float
    """The confidence threshold of `tp`, `fp` and `recall`."""
    tp: int
    """The number of true positives."""
    fp: int
    """The number of false positives."""
    recall: float
    """The fraction of the pasted objects that are detected."""
    map50: float
    """The mean AP at an IoU of 0.5."""
    interval: tuple[float, float]
    """The 95% confidence interval of `recall`."""


class FalsePositiveSummary(Record):
    """The false positives of the new classes in held-out old images."""

    conf: float
    """The confidence threshold."""
    images: int
    """The number of images that were checked."""
    images_with_alarm: int
    """The number of images with at least one false positive."""
    share: float
    """`images_with_alarm` divided by `images`."""
    interval: tuple[float, float]
    """The 95% confidence interval of `share`."""
    classes: dict[str, int]
    """The number of false positives by class name."""


class ForgettingSummary(Record):
    """The loss of accuracy on the old classes, measured on held-out old images."""

    images: int
    """The number of held-out images."""
    against_labels: bool
    """False if the old model's detections replaced the labels of some class."""
    drop: float
    """The mAP50 that the old classes lose in the returned model."""
    drop_as_trained: float
    """The mAP50 that they lost before the weights were interpolated to meet --max-drop."""
    kept_share: float
    """The interpolation factor of the returned model: 0 is the old weights, and 1 the trained weights."""
    separate_branch: bool
    """Whether the new classes got their own branch, because sharing one exceeded --max-drop."""


class CandidateScores(Record):
    """The held-out scores by which the branched and the consolidated model are compared."""

    map50: float
    """The mAP50 on the new validation images."""
    alarm_share: float
    """The fraction of the old images with a false positive of a new class."""
    alarm_share_bound: float
    """The upper bound of the 95% confidence interval of `alarm_share`."""


class ConsolidationSummary(Record):
    """The choice between the model with a branch and its consolidation into one network."""

    branched: CandidateScores
    """The scores of the model with a branch."""
    folded: CandidateScores
    """The scores of the consolidated model."""
    drop: float
    """The mAP50 that the old classes lose in the consolidated model."""
    verdict: str
    """`kept` if the consolidated model is returned. Otherwise the reason: `gains too little`, `forgets` or
    `false alarms`."""


class UnlabelledObject(Record):
    """A likely object of a new class in an old image."""

    image: str
    """The path of the image."""
    name: str
    """The class name."""
    conf: float
    """The confidence of the detection."""
    xyxy: list[float]
    """x1, y1, x2, y2 in pixels."""
