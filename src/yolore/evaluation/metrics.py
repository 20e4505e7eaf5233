"""Typed evaluation results. Field names are the keys that `--json` prints, and scores range from 0 to 1."""

from yolore.structures.record import Record


class ClassMetrics(Record):
    """The scores of one class."""

    ap50: float
    """Average precision at IoU 0.5."""
    ap: float
    """Average precision, averaged over the IoU thresholds from 0.5 to 0.95."""
    objects: int
    """The number of labelled objects of the class."""


class OperatingPoint(Record):
    """Counts and rates at one confidence threshold and IoU 0.5, for the detections that `predict` returns."""

    conf: float
    """The confidence threshold of `tp`, `fp` and the rates derived from them."""
    tp: int
    """The number of true positives."""
    fp: int
    """The number of false positives."""
    precision: float
    """`tp` / (`tp` + `fp`)."""
    recall: float
    """`tp` divided by the number of labelled objects."""
    detected_share: float
    """Of the images with a labelled object, the fraction with a true positive."""
    false_alarm_share: float
    """Of all images, the fraction with a false positive."""


class Metrics(OperatingPoint):
    """A model's scores on a set of labelled images."""

    protocol: str
    """The definition of average precision: `coco`, `voc` or `voc07`."""
    map50: float
    """The mean of the classes' `ap50`."""
    map: float
    """The mean of the classes' `ap`."""
    images: int
    """The number of scored images."""
    classes: dict[str, ClassMetrics]
    """The scores by class name, for the model's classes that have a labelled object."""
    suggested_conf: float | None
    """The confidence threshold with the highest F1 score. None if there is no true positive."""
    map75: float | None = None
    """Mean average precision at IoU 0.75. `coco` protocol only."""
    map_small: float | None = None
    """`map` for objects with an area below 32 x 32 pixels. `coco` protocol only."""
    map_medium: float | None = None
    """`map` for objects with an area from 32 x 32 to 96 x 96 pixels. `coco` protocol only."""
    map_large: float | None = None
    """`map` for objects with an area above 96 x 96 pixels. `coco` protocol only."""
    ar1: float | None = None
    """Average recall with 1 detection per class and image. `coco` protocol only."""
    ar10: float | None = None
    """Average recall with up to 10 detections per class and image. `coco` protocol only."""
    ar100: float | None = None
    """Average recall with up to 100 detections per class and image. `coco` protocol only.

    The key names the limit, so it is `ar300` if `max_det` is 300 or an image has 300 objects.
    """


class ComparisonRow(Record):
    """One model in the comparison that ends a distillation run. The scores need labelled images."""

    role: str
    """`student`, `control` or `teacher`. Several teachers are numbered, as in `teacher 2`."""
    architecture: str
    """The architecture's name, or `boxes only` for an ONNX or Hugging Face teacher."""
    parameters: int | None
    """The number of parameters. None for a `boxes only` teacher."""
    imgsz: int
    """The input size in pixels."""
    latency_ms: float
    """The time of one forward pass on one square image, in milliseconds."""
    protocol: str | None = None
    """The definition of average precision: `coco`, `voc` or `voc07`."""
    map50: float | None = None
    """Mean average precision at IoU 0.5."""
    map: float | None = None
    """Mean average precision, averaged over the IoU thresholds from 0.5 to 0.95."""
    tp: int | None = None
    """The number of true positives at confidence 0.25."""
    fp: int | None = None
    """The number of false positives at confidence 0.25."""
    precision: float | None = None
    """`tp` / (`tp` + `fp`)."""
    classes: list[str] | None = None
    """The names of the scored classes."""
    equal_recall: float | None = None
    """The recall of the last row's model at its highest F1 score. It is the same in every row."""
    fp_at_equal_recall: int | None = None
    """The number of false positives at `equal_recall`. None if the model never reaches that recall."""
