"""Metrics at one confidence threshold and IoU 0.5, which describe a deployed detector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolore.evaluation.matching import MatchResult
from yolore.evaluation.metrics import OperatingPoint
from yolore.structures.box_arrays import compute_ioa, compute_iou
from yolore.structures.samples import Array, Detections, ObjectKind, Sample

DEFAULT_CONF = 0.25
_MATCH_IOU_THRESHOLD = 0.5
_MIN_REFERENCE_SCORE = 0.5


def compute_operating_point(matches: MatchResult, samples: Sequence[Sample], conf: float) -> OperatingPoint:
    """Return the counts and rates of the `matches` in `samples` with a score of at least `conf`.

    Precision is equation 9 of the YOLOX-ViT paper.
    """
    is_selected = matches.scores >= conf
    is_tp = is_selected & matches.true_positives[:, 0]
    is_fp = is_selected & matches.false_positives[:, 0]
    tp, fp = int(is_tp.sum()), int(is_fp.sum())
    positive_image_count = sum(len(sample.targets) > 0 for sample in samples)
    return OperatingPoint(
        conf=conf,
        tp=tp,
        fp=fp,
        precision=tp / max(tp + fp, 1),
        recall=tp / max(matches.object_counts.total(), 1),
        detected_share=len(set(matches.image_indices[is_tp])) / max(positive_image_count, 1),
        false_alarm_share=len(set(matches.image_indices[is_fp])) / len(samples),
    )


def find_best_f1_threshold(matches: MatchResult) -> float | None:
    """Return the confidence threshold with the highest F1 score. None if `matches` has no true positive."""
    scores, tp, fp = matches.compute_cumulative_counts()
    if not tp.any():
        return None
    f1 = 2 * tp / (tp + fp + matches.object_counts.total())
    return float(scores[f1.argmax()])


def count_false_positives_at_recall(matches: MatchResult, recall: float) -> int | None:
    """Count the false positives in `matches` at the highest threshold that reaches `recall`, if one does."""
    scores, tp, fp = matches.compute_cumulative_counts()
    index = np.searchsorted(tp, recall * matches.object_counts.total() - 1e-9)
    return int(fp[scores >= scores[index]][-1]) if index < len(tp) else None


class ConfusionEntry(NamedTuple):
    """A labelled object and the detection of any class that matches it."""

    sample: Sample
    box: Array
    """The detection's box, or the object's if there is no detection."""
    true_class: str | None
    """None for a false positive on background."""
    predicted_class: str | None
    """None for a false negative."""
    score: float


def _list_image_confusion_entries(sample: Sample, detections: Detections) -> list[ConfusionEntry]:
    objects = sample.objects
    iou = compute_iou(detections.boxes[:, None], objects["box"])
    ioa = compute_ioa(detections.boxes[:, None], objects["box"])
    is_unmatched = objects["kind"] == ObjectKind.OBJECT.value
    overlap = np.where(objects["kind"] == ObjectKind.CROWD.value, ioa, iou)
    is_ignored = ((overlap >= _MATCH_IOU_THRESHOLD) & ~is_unmatched).any(1)
    is_overlapping = iou >= _MATCH_IOU_THRESHOLD
    is_same_class = detections.names[:, None] == objects["name"]
    true_classes = {}
    # A detection of the object's class has priority, even if one of another class has a higher score.
    for is_eligible in is_overlapping & is_same_class, is_overlapping:
        for index in range(len(detections)):
            if index not in true_classes and (is_candidate := is_eligible[index] & is_unmatched).any():
                object_index = np.where(is_candidate, iou[index], 0).argmax()
                is_unmatched[object_index] = False
                true_classes[index] = objects["name"][object_index]
    rows = zip(detections.boxes, detections.names, detections.scores, strict=True)
    entries = [
        ConfusionEntry(sample, box, true_classes.get(index), name, score)
        for index, (box, name, score) in enumerate(rows)
        if index in true_classes or not is_ignored[index]
    ]
    return entries + [
        ConfusionEntry(sample, row["box"], row["name"], None, 0.0) for row in objects[is_unmatched]
    ]


def list_confusion_entries(
    samples: Sequence[Sample], detections: Sequence[Detections], conf: float
) -> list[ConfusionEntry]:
    """Return the confusion matrix entries of `samples` and their `detections` that score at least `conf`."""
    return [
        entry
        for sample, image_detections in zip(samples, detections, strict=True)
        for entry in _list_image_confusion_entries(sample, image_detections[image_detections.scores >= conf])
    ]


def count_agreement(
    references: Sequence[Detections], detections: Sequence[Detections]
) -> dict[str, tuple[int, int]]:
    """Return by class the number of `references` that `detections` reproduce, and the number of references.

    Both sequences have one entry per image. References count from a score of 0.5, and detections from 0.25.
    """
    counts: dict[str, tuple[int, int]] = {}
    for reference, other in zip(references, detections, strict=True):
        reference = reference[reference.scores >= _MIN_REFERENCE_SCORE]
        other = other[other.scores >= DEFAULT_CONF]
        is_overlapping = compute_iou(reference.boxes[:, None], other.boxes) >= _MATCH_IOU_THRESHOLD
        has_match = (is_overlapping & (reference.names[:, None] == other.names)).any(1)
        for name, is_matched in zip(reference.names, has_match, strict=True):
            matched_count, total_count = counts.get(name, (0, 0))
            counts[name] = matched_count + int(is_matched), total_count + 1
    return counts
