"""Score thresholding and non-maximum suppression of a network's dense output."""

from itertools import accumulate, pairwise

import cv2
import numpy as np

from yolore.inference.predictor import Thresholds
from yolore.inference.runtimes import Runtime
from yolore.structures import box_arrays
from yolore.structures.samples import Array, Detections, make_class_mask

_MAX_CANDIDATES = 30_000


def batched_nms(
    boxes: Array, scores: Array, labels: Array, iou_threshold: float, max_detections: int
) -> Array:
    """Return the indices that per-class non-maximum suppression keeps, by descending score.

    Args:
        boxes: (N, 4) x1, y1, x2, y2.
        scores: (N,) confidences.
        labels: (N,) class indices.
        iou_threshold: The IoU above which a box suppresses one with a lower score.
        max_detections: The maximum length of the result.
    """
    order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
    # Only a higher score suppresses a box, so a prefix of `order` suffices once enough of it is kept.
    candidate_count = 3 * max_detections
    while True:
        top_indices = order[:candidate_count]
        rectangles = box_arrays.to_ltwh(boxes[top_indices])
        top_scores = scores[top_indices]
        top_labels = labels[top_indices]
        keep_mask = np.zeros(len(top_indices), bool)
        # `NMSBoxesBatched` compares boxes across classes, which is 25% slower at evaluation thresholds.
        for label in set(top_labels.tolist()):
            (rows,) = (top_labels == label).nonzero()
            keep_mask[rows[cv2.dnn.NMSBoxes(rectangles[rows], top_scores[rows], 0, iou_threshold)]] = True
        if keep_mask.sum() >= max_detections or candidate_count >= len(order):
            return top_indices[keep_mask][:max_detections]
        candidate_count *= 3


def select_detections(output: Array, runtime: Runtime, thresholds: Thresholds) -> Detections:
    """Return the detections that `thresholds` select from one image's (4 + C, A) `output` of `runtime`.

    Boxes are in the network input's pixels. Each head is suppressed independently.
    """
    boxes = box_arrays.from_xywh(output[:4].T.astype(float))
    names = np.array(runtime.names, object)
    is_multi_label = thresholds.multi_label or runtime.is_nms_free
    head_detections = []
    for start, end in pairwise(accumulate(runtime.head_class_counts, initial=0)):
        head_names = names[start:end]
        head_scores = output[4 + start : 4 + end]
        mask = head_scores > thresholds.conf
        if not is_multi_label:
            mask &= np.arange(end - start)[:, None] == head_scores.argmax(0)
        if thresholds.classes is not None:
            mask &= make_class_mask(head_names, thresholds.classes)[:, None]
        labels, anchors = mask.nonzero()
        scores = head_scores[labels, anchors]
        if len(set(head_names)) < len(head_names):  # Outputs that share a name suppress each other.
            labels = np.array([runtime.names.index(name, start) - start for name in head_names])[labels]
        if runtime.is_nms_free:
            keep_indices = np.argsort(-scores, kind="stable")[: thresholds.max_det]
        else:
            keep_indices = batched_nms(boxes[anchors], scores, labels, thresholds.iou, thresholds.max_det)
        head_detections.append(
            Detections(
                boxes[anchors[keep_indices]],
                scores[keep_indices].astype(float),
                head_names[labels[keep_indices]],
            )
        )
    return head_detections[0] if len(head_detections) == 1 else Detections.concatenate(head_detections)
