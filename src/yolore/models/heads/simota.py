"""YOLOX's SimOTA assignment and its losses."""

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.models.heads.assignment import Assignment, compute_bce, map_box_chunks, resolve_conflicts
from yolore.structures import boxes
from yolore.structures.tensors import Batch, HeadOutputs, Losses

_CENTRE_RADIUS = 1.5
_CANDIDATES_PER_LEVEL = 9  # The centre radius covers at most 3 x 3 cells.
_TOP_K = 10
_IOU_GAIN = 5.0


@torch.no_grad()
def assign_anchors(outputs: HeadOutputs, batch: Batch) -> Assignment:
    """Assign the boxes of `batch` to anchors of `outputs` with SimOTA (Ge et al. 2021).

    Each box selects the k lowest-cost anchors near its centre, where k is the sum of its ten highest IoUs.
    """
    candidate_count = min(_CANDIDATES_PER_LEVEL * len(outputs.grids), len(outputs.points))
    top_k = min(_TOP_K, candidate_count)

    def find_nearest_anchors(chunk: slice) -> tuple[Tensor, ...]:
        offset = (outputs.points - boxes.compute_centres(batch.boxes[chunk, None])).abs() / outputs.strides
        return tuple(offset.amax(-1).topk(candidate_count, largest=False))

    distance, nearest_indices = map_box_chunks(find_nearest_anchors, batch, outputs)
    anchor_indices = batch.image_indices[:, None] * len(outputs.points) + nearest_indices
    is_near = (distance < _CENTRE_RADIUS) & batch.is_valid[:, None]
    iou = boxes.compute_iou(outputs.boxes.flatten(0, 1)[anchor_indices], batch.boxes[:, None])
    iou = torch.where(is_near, iou, 0)

    probability = outputs.scores.flatten(0, 1)[anchor_indices].sqrt()
    is_label = batch.labels[:, None, None] == torch.arange(probability.shape[-1], device=probability.device)
    class_cost = -torch.where(is_label, probability, 1 - probability).log().clamp(min=-100).sum(-1)
    cost = torch.where(is_near, class_cost - 3 * (iou + 1e-8).log(), torch.inf)

    dynamic_k = iou.topk(top_k).values.sum(1, keepdim=True).floor().clamp(min=1)
    cost, lowest_cost_indices = cost.topk(top_k, largest=False)
    anchor_indices = anchor_indices.gather(1, lowest_cost_indices)
    is_selected = cost.isfinite() & (torch.arange(top_k, device=dynamic_k.device) < dynamic_k)
    positive_mask = resolve_conflicts(
        anchor_indices, is_selected, -cost, len(outputs.logits) * len(outputs.points)
    )
    box_indices = torch.arange(len(cost), device=dynamic_k.device)[:, None].expand_as(cost)
    return Assignment(
        anchor_indices,
        box_indices,
        positive_mask,
        torch.where(positive_mask, iou.gather(1, lowest_cost_indices), 0),
    )


def compute_simota_loss(outputs: HeadOutputs, batch: Batch) -> Losses:
    """Return YOLOX's `iou`, `obj`, `cls` and `l1` losses of `outputs` against the labels of `batch`.

    `l1` is zero while mosaic is enabled. A class contributes only where it is annotated.
    """
    assert outputs.objectness is not None
    assignment = assign_anchors(outputs, batch)
    weights = assignment.positive_mask.float()
    positive_count = weights.sum().clamp(min=1)
    target_boxes = batch.boxes[:, None]
    points, strides = assignment.gather_anchors(outputs)
    annotated = batch.compute_background_weights(outputs.points)

    iou_loss = 1 - boxes.compute_iou(assignment.gather(outputs.boxes), target_boxes).square()
    offsets = (boxes.compute_centres(target_boxes) - points) / strides + 0.5
    encoded_targets = torch.cat([offsets, (boxes.compute_sizes(target_boxes) / strides + 1e-8).log()], -1)
    l1_loss = (assignment.gather(outputs.regression) - encoded_targets).abs().sum(-1)

    is_label = batch.labels[:, None, None] == torch.arange(annotated.shape[-1], device=positive_count.device)
    class_loss = compute_bce(
        assignment.gather(outputs.logits), is_label * assignment.target_scores[..., None]
    )
    class_loss = (class_loss * ((assignment.gather(annotated) > 0) | is_label)).sum(-1)

    # Where some classes are not annotated, an unassigned anchor may still contain an object. The loss there
    # penalises only the scores of the annotated classes, and not the objectness that all classes share.
    has_object = assignment.scatter(weights, torch.zeros_like(batch.labels), outputs.objectness)
    partial_label_loss = (F.softplus(outputs.score_logits) * annotated).sum(-1, keepdim=True)
    objectness_weight = torch.where(has_object > 0, 1, annotated.amin(-1, keepdim=True))
    objectness_loss = torch.where(
        objectness_weight > 0,
        compute_bce(outputs.objectness, has_object) * objectness_weight,
        partial_label_loss,
    )
    return {
        "iou": _IOU_GAIN * (iou_loss * weights).sum() / positive_count,
        "obj": objectness_loss.sum() / positive_count,
        "cls": (class_loss * weights).sum() / positive_count,
        "l1": batch.is_mosaic_off * (l1_loss * weights).sum() / positive_count,
    }
