"""Average precision (AP) under the COCO and VOC protocols."""

from collections.abc import Sequence
from typing import Any

import hotcoco
import numpy as np

from yolore.evaluation.matching import MatchResult
from yolore.structures.box_arrays import to_ltwh
from yolore.structures.samples import Array, Detections, ObjectKind, Sample

PROTOCOLS = {"coco": "COCO, 101-point", "voc": "VOC, all-point", "voc07": "VOC 2007, 11-point"}
"""The display name of each protocol."""
_RECALL_STEP_COUNTS = {"coco": 100, "voc07": 10}
_IOU_75_INDEX = 5
"""The index of 0.75 in `IOU_THRESHOLDS`."""
_IGNORED_AREA = 1e11
"""COCO ignores an object whose area is outside every size bin, without treating it as a crowd."""


def compute_average_precision(
    true_positives: Array, false_positives: Array, object_count: int, protocol: str
) -> float:
    """Return the area under one class's interpolated precision-recall curve.

    Args:
        true_positives: (D,) how many true positives each detection counts as, in descending score order.
        false_positives: (D,) how many false positives each detection counts as.
        object_count: The number of labelled objects of the class.
        protocol: A key of `PROTOCOLS`, which selects the recall values that are sampled.
    """
    cumulative_tp = true_positives.cumsum()
    precision = cumulative_tp / np.maximum(cumulative_tp + false_positives.cumsum(), 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if step_count := _RECALL_STEP_COUNTS.get(protocol):
        indices = np.searchsorted(cumulative_tp * step_count, np.arange(step_count + 1) * object_count)
        return float(np.append(envelope, 0)[indices].mean())
    return float((envelope * true_positives).sum() / object_count)


def compute_voc_ap(matches: MatchResult, classes: Sequence[str], protocol: str) -> Array:
    """Return the (classes, 10) AP of `matches` under `protocol`, for each of `classes` and IoU threshold."""
    ap_table = []
    for name in classes:
        is_class = matches.names == name
        object_count = matches.object_counts[name]
        columns = zip(matches.true_positives[is_class].T, matches.false_positives[is_class].T, strict=True)
        ap_table.append([compute_average_precision(tp, fp, object_count, protocol) for tp, fp in columns])
    return np.array(ap_table)


def _build_coco_ground_truth(samples: Sequence[Sample], category_ids: dict[str, int]) -> hotcoco.COCO:
    images = []
    annotations: list[dict[str, object]] = []
    for image_id, sample in enumerate(samples, 1):
        images.append({"id": image_id, "width": sample.size[0], "height": sample.size[1], "file_name": ""})
        objects = sample.filter_classes(category_ids).objects
        for bbox, row in zip(to_ltwh(objects["box"]).tolist(), objects, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[row["name"]],
                    "bbox": bbox,
                    "area": _IGNORED_AREA if row["kind"] == ObjectKind.DIFFICULT else float(row["area"]),
                    "iscrowd": int(row["kind"] == ObjectKind.CROWD),
                }
            )
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    return hotcoco.COCO({"images": images, "annotations": annotations, "categories": categories})


def _average_valid_scores(scores: Array) -> float | None:
    """Return the mean of `scores` without the -1 entries, which mark COCO bins that have no object."""
    valid_scores = scores[scores >= 0]
    return float(valid_scores.mean()) if valid_scores.size else None


def compute_coco_ap(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str], max_det: int
) -> tuple[Array, dict[str, Any]]:
    """Return the (classes, 10) AP at each IoU threshold, and the other COCO metrics by `Metrics` key.

    Args:
        samples: The labelled images.
        detections: Each sample's detections, which must all be of `classes`.
        classes: The classes to score.
        max_det: The maximum number of detections per class and image that count.
    """
    category_ids = {name: category_id for category_id, name in enumerate(classes, 1)}
    rows = [np.empty((0, 7))]
    for image_id, image_detections in enumerate(detections, 1):
        categories = [category_ids[name] for name in image_detections.names]
        image_ids = np.full(len(image_detections), image_id)
        boxes = to_ltwh(image_detections.boxes)
        rows.append(np.column_stack([image_ids, boxes, image_detections.scores, categories]))
    ground_truth = _build_coco_ground_truth(samples, category_ids)
    evaluator = hotcoco.COCOeval(ground_truth, ground_truth.load_res(np.concatenate(rows)), "bbox")
    limits = [min(1, max_det), min(10, max_det), max_det]
    evaluator.params.max_dets = limits
    evaluator.evaluate()
    evaluator.accumulate()
    assert evaluator.eval is not None
    # COCO adds an epsilon to the denominator, so without rounding a perfect curve would score below 1.
    precision = np.round(evaluator.eval["precision"][..., -1], 12)  # (IoU, recall, class, size bin)
    recall = np.round(evaluator.eval["recall"], 12)  # (IoU, class, size bin, limit)
    metrics = {"map75": _average_valid_scores(precision[_IOU_75_INDEX, ..., 0])}
    for size_bin, size in enumerate(("small", "medium", "large"), 1):
        metrics[f"map_{size}"] = _average_valid_scores(precision[..., size_bin])
    for index, limit in enumerate(limits):
        metrics[f"ar{limit}"] = _average_valid_scores(recall[..., 0, index])
    return precision[..., 0].mean(1).T, metrics
