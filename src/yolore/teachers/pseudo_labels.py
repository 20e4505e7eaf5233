"""Pseudo-labels: a model's detections as labels of the classes that an image is not annotated for.

Every object that this module adds has `is_model_labelled` set.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from yolore.evaluation.scoring import detect_samples
from yolore.inference.predictor import Predictor, Thresholds
from yolore.structures.box_arrays import compute_iou
from yolore.structures.samples import Detections, ObjectKind, Sample, make_class_mask
from yolore.utils.console import log, warn
from yolore.utils.errors import format_option


@dataclass(frozen=True)
class PseudoLabelConfig:
    """The settings that turn detections into labels."""

    conf: float = 0.5
    """A detection becomes an object if its score exceeds this."""
    max_det: int = 3000
    """The maximum number of detections per image and head."""
    ignored_conf_fraction: float = 0.2
    """In `annotate_samples`, a score from this fraction of `conf` up to `conf` gives an ignored region."""
    duplicate_iou: float = 0.5
    """Such a region is dropped if its IoU with a pseudo-label of the same class exceeds this."""

    @property
    def thresholds(self) -> Thresholds:
        """The predictor thresholds that yield the objects."""
        return Thresholds(conf=self.conf, max_det=self.max_det)


_DEFAULT_CONFIG = PseudoLabelConfig()


def select_pseudo_labels(detections: Detections, classes: Collection[str], conf: float) -> Detections:
    """Return the `detections` that become labels: those of `classes` with a score above `conf`."""
    return detections[make_class_mask(detections.names, classes) & (detections.scores > conf)]


def select_unannotated_samples(samples: Sequence[Sample], classes: Collection[str]) -> list[Sample]:
    """Return the `samples` that are not annotated for at least one of `classes`."""
    return [sample for sample in samples if not sample.annotated.issuperset(classes)]


def detect_unannotated_samples(
    predictor: Predictor, samples: Sequence[Sample], classes: Collection[str], title: str = "Labelling"
) -> dict[Sample, Detections]:
    """Return the detections in each readable image that is not annotated for all of `classes`.

    Args:
        predictor: The model and its thresholds.
        samples: The candidate images.
        classes: The classes that select the images. The detections are not restricted to them.
        title: The label of the progress bar.
    """
    samples = select_unannotated_samples(samples, classes)
    pairs = zip(samples, detect_samples(predictor, samples, title), strict=True)
    return {sample: detections for sample, detections in pairs if detections is not None}


def _find_unlabelled_classes(sample: Sample, classes: Collection[str]) -> frozenset[str]:
    """Return those of `classes` for which `sample` has neither annotation nor an earlier model's labels."""
    return frozenset(classes) - sample.annotated - sample.present_classes


def add_pseudo_labels(
    samples: Sequence[Sample],
    predictor: Predictor,
    classes: Collection[str] | None = None,
    config: PseudoLabelConfig = _DEFAULT_CONFIG,
) -> list[Sample]:
    """Add a model's confident detections as objects, without marking their classes as annotated.

    The rest of each image is therefore not background. This suits a teacher whose scores supervise it.

    Args:
        samples: The images. A class that an image is annotated for, or has an object of, is not labelled.
        predictor: The model. Its thresholds are replaced by those of `config`.
        classes: The classes to label. By default all of the predictor's.
        config: The thresholds.
    """
    classes = predictor.names if classes is None else classes
    by_sample = detect_unannotated_samples(predictor.with_thresholds(config.thresholds), samples, classes)

    def label_sample(sample: Sample) -> Sample:
        if not (detections := by_sample.get(sample)):
            return sample
        labels = select_pseudo_labels(detections, _find_unlabelled_classes(sample, classes), config.conf)
        return sample.with_objects(labels.to_objects())

    return [label_sample(sample) for sample in samples]


def annotate_sample(
    sample: Sample,
    detections: Detections,
    classes: Collection[str],
    config: PseudoLabelConfig = _DEFAULT_CONFIG,
) -> Sample:
    """Add confident detections as objects and the others as ignored regions, and mark the classes annotated.

    Args:
        sample: The image. A class that it is annotated for, or has an object of, is unchanged.
        detections: The model's detections in the image.
        classes: The classes to annotate.
        config: The thresholds.
    """
    classes = _find_unlabelled_classes(sample, classes)
    labels = select_pseudo_labels(detections, classes, config.conf)
    uncertain = detections[make_class_mask(detections.names, classes) & (detections.scores <= config.conf)]
    # A low-score duplicate of a label adds no information, and would exclude the background inside its box.
    is_overlapping = compute_iou(uncertain.boxes[:, None], labels.boxes) > config.duplicate_iou
    uncertain = uncertain[~(is_overlapping & (uncertain.names[:, None] == labels.names)).any(1)]
    sample = sample.with_objects(labels.to_objects()).with_objects(uncertain.to_objects(ObjectKind.CROWD))
    return sample.mark_annotated(classes)


def annotate_samples(
    samples: Sequence[Sample],
    predictor: Predictor,
    classes: Collection[str],
    config: PseudoLabelConfig = _DEFAULT_CONFIG,
) -> list[Sample]:
    """Annotate images with `annotate_sample`, for a teacher that provides boxes but no dense scores.

    Args:
        samples: The images. Unreadable ones are returned unchanged.
        predictor: The model. Its thresholds are replaced by those of `config`.
        classes: The classes to annotate.
        config: The thresholds.
    """
    if not select_unannotated_samples(samples, classes):
        warn(
            "A teacher that gives only boxes adds nothing to labelled images; add unlabelled ones to "
            + format_option("data")
        )
        return list(samples)
    thresholds = replace(config.thresholds, conf=config.ignored_conf_fraction * config.conf, classes=classes)
    by_sample = detect_unannotated_samples(predictor.with_thresholds(thresholds), samples, classes)
    annotated = {sample: annotate_sample(sample, each, classes, config) for sample, each in by_sample.items()}
    box_count = sum(len(after.targets) - len(before.targets) for before, after in annotated.items())
    log(f"The teacher labelled {len(annotated):,} images with {box_count:,} boxes above {config.conf:g}")
    return [annotated.get(sample, sample) for sample in samples]
