"""Matching of detections to labelled objects by the PASCAL VOC rule."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from yolore.structures.box_arrays import compute_ioa, compute_iou
from yolore.structures.samples import Array, Detections, ObjectKind, Sample

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)


class CumulativeCounts(NamedTuple):
    """Cumulative counts at IoU 0.5, with one entry per non-ignored detection, in descending score order."""

    scores: Array
    true_positives: Array
    false_positives: Array


@dataclass(frozen=True)
class MatchResult:
    """All D detections of a data set, in descending score order.

    A detection that matches a crowd or a difficult object is neither a true nor a false positive.
    """

    scores: Array
    """(D,) confidences."""
    names: Array
    """(D,) class names."""
    image_indices: Array
    """(D,) the index of each detection's sample."""
    true_positives: Array
    """(D, 10) booleans, with one column for each of `IOU_THRESHOLDS`."""
    false_positives: Array
    """(D, 10) booleans."""
    object_counts: Counter[str]
    """The number of labelled objects by class name."""

    def compute_cumulative_counts(self, class_name: str | None = None) -> CumulativeCounts:
        """Return the counts for the class `class_name`, or by default for all classes."""
        mask = self.true_positives[:, 0] | self.false_positives[:, 0]
        if class_name is not None:
            mask[mask] = self.names[mask] == class_name
        return CumulativeCounts(
            self.scores[mask], self.true_positives[mask, 0].cumsum(), self.false_positives[mask, 0].cumsum()
        )


def _find_nearest_objects(detections: Detections, objects: Array) -> tuple[Array, Array, Array]:
    """Find the row of `objects` of the same class that each of `detections` overlaps most.

    Returns three (D,) arrays: that row's index, its IoU (0 if the object is difficult), and the detection's
    overlap with ignored objects.
    """
    is_same_class = detections.names[:, None] == objects["name"]
    is_crowd = objects["kind"] == ObjectKind.CROWD.value
    iou = np.where(is_same_class & ~is_crowd, compute_iou(detections.boxes[:, None], objects["box"]), 0)
    nearest_indices = iou.argmax(1)
    max_iou = iou.max(1)
    is_difficult = objects["kind"][nearest_indices] == ObjectKind.DIFFICULT.value
    ignored_overlap = np.where(is_difficult, max_iou, 0)
    if is_crowd.any():
        ioa = np.where(is_same_class & is_crowd, compute_ioa(detections.boxes[:, None], objects["box"]), 0)
        ignored_overlap = np.maximum(ignored_overlap, ioa.max(1))
    return nearest_indices, np.where(is_difficult, 0, max_iou), ignored_overlap


def match_detections(samples: Sequence[Sample], detections: Sequence[Detections]) -> MatchResult:
    """Match `detections`, which have one entry per image, to the objects of `samples`.

    Each detection is assigned to the object of its class with the highest IoU. Of the detections that are
    assigned to one object, only the one with the highest score is a true positive.
    """
    offsets = np.cumsum([0, *map(len, detections)])
    object_ids = np.zeros(offsets[-1], int)
    iou = np.zeros(offsets[-1])
    ignored_overlap = np.zeros(offsets[-1])
    first_object_id = 0
    for sample, image_detections, offset in zip(samples, detections, offsets[:-1], strict=True):
        if len(sample.objects) and len(image_detections):
            rows = slice(offset, offset + len(image_detections))
            indices, iou[rows], ignored_overlap[rows] = _find_nearest_objects(
                image_detections, sample.objects
            )
            object_ids[rows] = first_object_id + indices
        first_object_id += len(sample.objects)

    scores = np.concatenate([np.empty(0), *(each.scores for each in detections)])
    names = np.concatenate([np.empty(0, object), *(each.names for each in detections)])
    order = np.argsort(-scores, kind="stable")
    object_ids = object_ids[order]
    iou = iou[order]
    true_positives = np.zeros((len(order), len(IOU_THRESHOLDS)), bool)
    for column, threshold in enumerate(IOU_THRESHOLDS):
        matched_indices = np.flatnonzero(iou >= threshold)
        _, first_indices = np.unique(object_ids[matched_indices], return_index=True)
        true_positives[matched_indices[first_indices], column] = True
    return MatchResult(
        scores=scores[order],
        names=names[order],
        image_indices=np.repeat(np.arange(len(samples)), np.diff(offsets))[order],
        true_positives=true_positives,
        false_positives=~true_positives & (ignored_overlap[order, None] < IOU_THRESHOLDS),
        object_counts=Counter(name for sample in samples for name in sample.targets["name"]),
    )
