"""Expected AP without labels: each reference detection is an object with the probability of its score.

Using only the reference model's confident detections as labels would hide most of a drop in accuracy,
because AP depends mainly on the ranking of the low-score detections.
"""

from collections.abc import Sequence

import numpy as np

from yolore.structures.box_arrays import compute_iou
from yolore.structures.samples import Array, Detections

_MIN_EXPECTED_OBJECT_COUNT = 1.0
_MATCH_IOU_THRESHOLD = 0.5


def _compute_match_probabilities(reference: Detections, detections: Detections) -> Array:
    """Return (D,) for each of `detections` the score of the `reference` box that it matches first, or 0."""
    probabilities = np.zeros(len(detections))
    if len(reference) and len(detections):
        iou = compute_iou(detections.boxes[:, None], reference.boxes)
        iou[detections.names[:, None] != reference.names] = 0
        matched_indices = np.flatnonzero(iou.max(1) >= _MATCH_IOU_THRESHOLD)
        reference_indices, first_indices = np.unique(iou[matched_indices].argmax(1), return_index=True)
        probabilities[matched_indices[first_indices]] = reference.scores[reference_indices]
    return probabilities


def compute_expected_ap50(
    references: Sequence[Detections], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, float]:
    """Return the expected AP50 of `detections` against `references`, which both have one entry per image.

    The result has each of `classes` whose reference scores sum to at least 1.
    """
    if not references:
        return {}
    pairs = zip(references, detections, strict=True)
    probabilities = np.concatenate([_compute_match_probabilities(*pair) for pair in pairs])
    order = np.argsort(-np.concatenate([each.scores for each in detections]), kind="stable")
    probabilities = probabilities[order]
    names = np.concatenate([each.names for each in detections])[order]
    all_references = Detections.concatenate(references)
    ap_by_class = {}
    for name in classes:
        expected_object_count = all_references.scores[all_references.names == name].sum()
        if expected_object_count >= _MIN_EXPECTED_OBJECT_COUNT:
            expected_tp = probabilities[names == name]
            # The precision at a rank is conditional on that detection being correct, so it counts as 1.
            precision = (expected_tp.cumsum() - expected_tp + 1) / np.arange(1, len(expected_tp) + 1)
            ap_by_class[name] = float((expected_tp * precision).sum() / expected_object_count)
    return ap_by_class
