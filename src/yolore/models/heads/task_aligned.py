"""Task-aligned assignment (Feng et al. 2021), and the losses of the heads that use it."""

import torch
from torch import Tensor

from yolore.models.heads.assignment import (
    Assignment,
    compute_bce,
    compute_group_maximum,
    keep_first_in_group,
    map_box_chunks,
)
from yolore.structures import boxes
from yolore.structures.tensors import Batch, HeadOutputs, Losses

_TOP_K = 10
_ONE_TO_ONE_TOP_K = 7
_IOU_QUANTIZATION_STEPS = 2**24
_BOX_GAIN = 7.5
_CLASS_GAIN = 0.5
_SIDE_GAIN = 1.5
_INITIAL_ONE_TO_MANY_WEIGHT = 0.8
_FINAL_ONE_TO_MANY_WEIGHT = 0.1
"""The weight of the one-to-many losses at the start and the end of a run, if there is a one-to-one head."""


def _compute_alignment(logits: Tensor, iou: Tensor) -> Tensor:
    return logits.sigmoid().sqrt() * iou**6


@torch.no_grad()
def assign_anchors(outputs: HeadOutputs, batch: Batch, one_to_one: bool = False) -> Assignment:
    """Assign each box of `batch` to the anchors of `outputs` inside it with the best score^0.5 x CIoU^6.

    An anchor that several boxes select is assigned to the box, among all that contain it, with the highest
    CIoU to its prediction. With `one_to_one`, each box then keeps only its best anchor.
    """
    box_count = len(batch.boxes)
    anchor_count = len(outputs.points)
    top_k = min(_ONE_TO_ONE_TOP_K if one_to_one else _TOP_K, anchor_count)
    # A box narrower than two cells is enlarged for the selection, or it might contain no anchor.
    min_side = 2 * min(outputs.level_strides)
    box_range = torch.arange(box_count, device=batch.boxes.device)
    # Each anchor's highest IoU and that box's index, packed into one integer so that `amax` finds both.
    packed_best_box = box_range.new_zeros(len(outputs.logits), anchor_count)

    def select_candidates(chunk: slice) -> tuple[Tensor, ...]:
        target_boxes = batch.boxes[chunk, None]
        image_indices = batch.image_indices[chunk]
        half_size = boxes.compute_sizes(target_boxes).clamp(min=min_side) / 2
        is_inside = ((outputs.points - boxes.compute_centres(target_boxes)).abs() < half_size).all(
            -1
        ) & batch.is_valid[chunk, None]
        iou = boxes.compute_ciou(target_boxes, outputs.boxes.index_select(0, image_indices)).clamp(min=0)
        iou = torch.where(is_inside, iou, 0)
        packed = (iou * _IOU_QUANTIZATION_STEPS).long() * box_count + (box_count - 1 - box_range[chunk, None])
        packed_best_box.scatter_reduce_(0, image_indices[:, None].expand_as(packed), packed, "amax")
        return tuple(
            _compute_alignment(outputs.logits[image_indices, :, batch.labels[chunk]], iou).topk(top_k)
        )

    metric, selected_indices = map_box_chunks(select_candidates, batch, outputs)
    anchor_indices = batch.image_indices[:, None] * anchor_count + selected_indices
    total_anchor_count = packed_best_box.numel()
    positive_mask = keep_first_in_group(anchor_indices, metric > 0, total_anchor_count)
    selection_counts = metric.new_zeros(total_anchor_count).scatter_add(
        0, anchor_indices.flatten(), (metric > 0).float().flatten()
    )
    best_box_indices = box_count - 1 - packed_best_box.flatten()[anchor_indices] % box_count
    box_indices = torch.where(selection_counts[anchor_indices] > 1, best_box_indices, box_range[:, None])

    iou = boxes.compute_ciou(batch.boxes[box_indices], outputs.boxes.flatten(0, 1)[anchor_indices]).clamp(
        min=0
    )
    metric = _compute_alignment(outputs.logits.flatten(0, 1)[anchor_indices, batch.labels[box_indices]], iou)
    best_metric = compute_group_maximum(box_indices, positive_mask, metric, box_count)
    if one_to_one:
        positive_mask = keep_first_in_group(box_indices, positive_mask & (metric == best_metric), box_count)
    scaled_metric = torch.where(
        positive_mask, metric * compute_group_maximum(box_indices, positive_mask, iou, box_count), 0
    )
    return Assignment(
        anchor_indices,
        box_indices,
        positive_mask,
        _compute_target_scores(scaled_metric, best_metric.clamp(min=0)),
    )


def _compute_target_scores(scaled_metric: Tensor, best_metric: Tensor) -> Tensor:
    """Normalise `scaled_metric` by `best_metric`, so that each box's best anchor has its best IoU as target.

    Ultralytics' epsilon of 1e-9 zeroes the targets of a box that the predictions hardly overlap. If that
    affects nearly every box, as for a new head on tiny objects, training cannot start, so such a batch omits
    the epsilon.
    """
    damped = scaled_metric / (best_metric + 1e-9)
    exact = scaled_metric / best_metric.clamp(min=1e-30)
    return torch.where(damped.sum() < 0.1 * exact.sum(), exact, damped)


def _compute_distribution_focal_loss(regression: Tensor, sides: Tensor) -> Tensor:
    """Return the (N, K) cross-entropy of `regression` to the two bins around `sides` (Li et al. 2020)."""
    log_probabilities = regression.unflatten(-1, (4, -1)).log_softmax(-1)
    bin_count = log_probabilities.shape[-1]
    bins = torch.arange(bin_count, device=regression.device)
    target = (1 - (sides.clamp(0, bin_count - 1.01)[..., None] - bins).abs()).clamp(min=0)
    return -(target * log_probabilities).sum(-1).mean(-1)


def _compute_head_losses(outputs: HeadOutputs, batch: Batch, one_to_one: bool) -> Losses:
    assignment = assign_anchors(outputs, batch, one_to_one)
    weights = assignment.target_scores
    weight_sum = weights.sum().clamp(min=1)
    target_boxes = batch.boxes[assignment.box_indices]
    points, strides = assignment.gather_anchors(outputs)

    ciou_loss = 1 - boxes.compute_ciou(assignment.gather(outputs.boxes), target_boxes)
    targets = assignment.scatter(weights, batch.labels, outputs.logits)
    class_weights = torch.where(targets > 0, 1, batch.compute_background_weights(outputs.points))
    losses = {
        "box": _BOX_GAIN * (ciou_loss * weights).sum() / weight_sum,
        "cls": _CLASS_GAIN * (compute_bce(outputs.logits, targets) * class_weights).sum() / weight_sum,
    }
    regression = assignment.gather(outputs.regression)
    sides = boxes.to_side_distances(target_boxes, points)
    if outputs.box_coding == "distribution":
        losses["dfl"] = (
            _SIDE_GAIN
            * (_compute_distribution_focal_loss(regression, sides / strides) * weights).sum()
            / weight_sum
        )
    else:
        height, width = batch.images.shape[2:]
        error = (regression * strides - sides).abs()
        relative_error = (error[..., 0::2].mean(-1) / width + error[..., 1::2].mean(-1) / height) / 2
        losses["l1"] = _SIDE_GAIN * (relative_error * weights).sum() / weight_sum
    return losses


def compute_task_aligned_loss(outputs: HeadOutputs, batch: Batch) -> Losses:
    """Return the `box` (CIoU), `cls` and `dfl` or `l1` losses of `outputs` against the labels of `batch`.

    A class contributes only where it is annotated. A head without box distributions has `l1`, the side error
    relative to the image size. With a one-to-one head, the weight shifts linearly from the one-to-many losses
    to the one-to-one losses with `batch.progress`.
    """
    losses = _compute_head_losses(outputs, batch, one_to_one=False)
    if outputs.one_to_one is None:
        return losses
    one_to_one_losses = _compute_head_losses(outputs.one_to_one, batch, one_to_one=True)
    weight = (
        _INITIAL_ONE_TO_MANY_WEIGHT
        + (_FINAL_ONE_TO_MANY_WEIGHT - _INITIAL_ONE_TO_MANY_WEIGHT) * batch.progress
    )
    return {name: weight * loss + (1 - weight) * one_to_one_losses[name] for name, loss in losses.items()}
