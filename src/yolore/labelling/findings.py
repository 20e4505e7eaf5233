"""Finding probable label errors from the disagreements between a model's detections and the labels."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from yolore.datasets.dataset import Dataset
from yolore.structures.box_arrays import compute_ioa, compute_iou
from yolore.structures.class_names import format_class_names
from yolore.structures.samples import Detections, ObjectKind, Sample, make_class_mask
from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option

MIN_DETECTION_SCORE = 0.02
"""Score threshold for the detections that are compared with the labels."""
DEFAULT_MIN_FINDING_SCORE = 0.1
_MATCH_IOU_THRESHOLD = 0.5
"""Minimum IoU of two boxes of the same object."""
_NEARBY_IOU_THRESHOLD = 0.1
_CONTAINED_IOA_THRESHOLD = 0.7
"""Minimum fraction of a box's area within another box for it to count as a part of that box."""
_MISPLACED_WEIGHT = 0.5
_NO_OBJECT_SCORE = 0.2
"""Low, because a model's false negatives are far more common than spurious labels."""

FindingKind = Literal["missing label", "wrong class", "misplaced box", "no object"]


@dataclass(frozen=True)
class Finding:
    """A probable label error in one image."""

    sample: Sample
    kind: FindingKind
    score: float
    """The strength of the model's disagreement, from 0 to 1, for ranking."""
    box: list[float]
    """x1, y1, x2, y2: the model's box if it proposes one, and otherwise the label's."""
    predicted_class: str | None
    labelled_class: str | None

    def to_json(self) -> dict[str, Any]:
        """Return the finding as `check --json` prints it."""
        return {
            "kind": self.kind,
            "file": str(self.sample.path),
            "score": round(self.score, 4),
            "xyxy": [round(value, 1) for value in self.box],
            "name": self.predicted_class,
            "label": self.labelled_class,
        }


def _find_incorrect_labels(
    sample: Sample, detections: Detections, classes: Collection[str]
) -> Iterator[Finding]:
    # A detection that matches one label, such as a bicycle's rider, is no evidence against another label.
    is_overlapping = compute_iou(detections.boxes[:, None], sample.objects["box"]) >= _MATCH_IOU_THRESHOLD
    is_unmatched = ~(is_overlapping & (detections.names[:, None] == sample.objects["name"])).any(1)
    for target in sample.targets[make_class_mask(sample.targets["name"], classes)]:
        class_name, box = target["name"], target["box"]
        ious = compute_iou(detections.boxes, box)
        is_same_class = detections.names == class_name
        matching_score = detections.scores[(ious >= _MATCH_IOU_THRESHOLD) & is_same_class].max(initial=0)
        conflicting = detections[(ious >= _MATCH_IOU_THRESHOLD) & is_unmatched]
        nearby = detections[(ious >= _NEARBY_IOU_THRESHOLD) & is_same_class & is_unmatched]
        if len(conflicting) and conflicting.scores[0] > matching_score:
            score = float(conflicting.scores[0] - matching_score)
            yield Finding(sample, "wrong class", score, box.tolist(), conflicting.names[0], class_name)
        elif len(nearby) and not matching_score:
            score = _MISPLACED_WEIGHT * float(nearby.scores[0])
            yield Finding(sample, "misplaced box", score, nearby.boxes[0].tolist(), class_name, class_name)
        elif not (ious >= _NEARBY_IOU_THRESHOLD).any():
            yield Finding(sample, "no object", _NO_OBJECT_SCORE, box.tolist(), None, class_name)


def _find_missing_labels(sample: Sample, detections: Detections) -> Iterator[Finding]:
    objects, boxes = sample.objects, detections.boxes
    ious = compute_iou(boxes[:, None], objects["box"])
    is_contained = compute_ioa(boxes[:, None], objects["box"]) >= _CONTAINED_IOA_THRESHOLD
    is_same_class = detections.names[:, None] == objects["name"]
    is_in_crowd = is_contained & is_same_class & (objects["kind"] == ObjectKind.CROWD.value)
    is_matched = ((ious >= _MATCH_IOU_THRESHOLD) | is_in_crowd).any(1)
    # A box within a labelled object of its class is more often a false positive than a second object.
    penalties = np.where(is_contained & is_same_class, 0.5, ious).max(1, initial=0)
    remaining_indices = np.flatnonzero(~is_matched)
    while len(remaining_indices):
        index = remaining_indices[0]
        is_in_cluster = compute_iou(boxes[remaining_indices], boxes[index]) >= _MATCH_IOU_THRESHOLD
        is_in_cluster[0] = True
        # Noisy-OR over the classes: scores that are split between classes still indicate an object.
        cluster = detections[remaining_indices[is_in_cluster]]
        class_scores = [cluster.scores[cluster.names == name].max() for name in set(cluster.names)]
        score = (1 - np.prod(np.subtract(1, class_scores))) * (1 - penalties[index])
        yield Finding(
            sample, "missing label", float(score), boxes[index].tolist(), detections.names[index], None
        )
        remaining_indices = remaining_indices[~is_in_cluster]


def find_label_errors(
    sample: Sample, detections: Detections, model_classes: Collection[str]
) -> list[Finding]:
    """Compare the labels of `sample` with `detections`, for those `model_classes` that it is labelled for."""
    classes = sample.annotated.intersection(model_classes)
    detections = detections[make_class_mask(detections.names, classes)]
    findings = list(_find_incorrect_labels(sample, detections, classes))
    misplaced_boxes = [finding.box for finding in findings if finding.kind == "misplaced box"]
    missing_labels = _find_missing_labels(sample, detections)
    return findings + [finding for finding in missing_labels if finding.box not in misplaced_boxes]


def rank_label_errors(
    samples: Sequence[Sample],
    detections: Sequence[Detections | None],
    model_classes: Collection[str],
    min_score: float,
) -> list[Finding]:
    """Return the findings of all images, by descending score.

    Args:
        samples: The labelled images.
        detections: Each sample's detections, or None if its image was unreadable.
        model_classes: The classes that the model detects.
        min_score: Findings with a lower score are omitted.
    """
    findings = [
        finding
        for sample, sample_detections in zip(samples, detections, strict=True)
        if sample_detections is not None
        for finding in find_label_errors(sample, sample_detections, model_classes)
        if finding.score >= min_score
    ]
    return sorted(findings, key=lambda finding: -finding.score)


def require_shared_classes(dataset: Dataset, model_classes: Sequence[str]) -> None:
    """Raise `YoloreError` unless `dataset` has one of `model_classes`, and log the unshared classes."""
    data_only_classes = [name for name in dataset.classes if name not in model_classes]
    if len(data_only_classes) == len(dataset.classes):
        raise YoloreError(
            f"{dataset.path} has none of the model's classes ({format_class_names(model_classes)}); its "
            f"classes are {format_class_names(dataset.classes)}. Classes are matched by name: see "
            f"{format_option('rename')} and {format_option('names')}"
        )
    if data_only_classes:
        warn(f"Only in the data, so not checked: {format_class_names(data_only_classes)}")
    if model_only_classes := [name for name in model_classes if name not in dataset.classes]:
        log(f"Only in the model, so not checked: {format_class_names(model_only_classes)}")
