import math
from dataclasses import replace
from statistics import fmean

import pytest
import torch
from support.loss_reference import (
    ANCHOR_COUNT,
    ANCHOR_INDICES,
    BATCH,
    CLASS_COUNT,
    assert_losses,
    compute_bce,
    compute_confidences,
    compute_mse,
    compute_overlap,
    compute_scores,
    compute_side_distributions,
    make_empty_batch,
    make_random_outputs,
)
from torchvision.ops import box_iou, distance_box_iou

from yolore.losses.lwf import LwfLoss, WeightedLogitLoss, YoloLwfLoss


def compute_box_error(student, teacher, index):
    actual, target = student.regression[index], teacher.regression[index]
    if teacher.box_coding != "distance":
        return compute_mse(actual, target)
    left, top, right, bottom = target.tolist()
    half_size = torch.tensor([max((left + right) / 2, 1), max((top + bottom) / 2, 1)] * 2)
    return compute_mse(actual / half_size, target / half_size)


def compute_cross_entropy(targets, probabilities):
    return -sum(p * math.log(q) for p, q in zip(targets, probabilities, strict=True))


@pytest.mark.parametrize("box_coding", ["distribution", "distance", "offset"])
@pytest.mark.parametrize(
    "settings", [{}, {"ce": False}, {"wce": False}, {"cls_iou": False}, {"printed_iou": True}], ids=str
)
def test_yolo_lwf_loss_matches_equations_1_to_6(settings, box_coding):
    student, teacher = make_random_outputs(box_coding), make_random_outputs(box_coding)
    loss = YoloLwfLoss(**settings)
    box_losses, class_losses = [], []
    for index in ANCHOR_INDICES:
        targets = compute_scores(teacher, index)
        if loss.ce and box_coding == "distribution":
            distributions = (compute_side_distributions(each, index, 2) for each in (teacher, student))
            box_loss = fmean(map(compute_cross_entropy, *distributions))
        else:
            box_loss = compute_box_error(student, teacher, index) / (2 if loss.ce else 1)
        box_losses.append((max(targets) if loss.wce else 1) * box_loss)
        weight = 1
        if loss.printed_iou:
            weight = 1 - compute_overlap(box_iou, student, teacher, index)
        elif loss.cls_iou:
            weight = (1 + compute_overlap(distance_box_iou, student, teacher, index)) / 2
        class_losses.append(weight * fmean(map(compute_bce, targets, compute_scores(student, index))))
    scale = ANCHOR_COUNT / 8400
    assert_losses(
        loss(student, teacher, BATCH),
        lwf_reg=500 * scale * fmean(box_losses),
        lwf_cls=4000 * scale * fmean(class_losses),
    )


def test_yolo_lwf_loss_is_masked_by_new_labels_but_not_by_replay_labels():
    student, teacher, loss = make_random_outputs(), make_random_outputs(), YoloLwfLoss()
    annotated_batch = make_empty_batch(annotated=True)
    assert_losses(loss(student, teacher, annotated_batch), lwf_reg=0, lwf_cls=0)
    replay_batch = replace(annotated_batch, is_replayed=~BATCH.is_replayed)
    torch.testing.assert_close(loss(student, teacher, replay_batch), loss(student, teacher, BATCH))


@pytest.mark.parametrize("loss_class", [YoloLwfLoss, WeightedLogitLoss])
@pytest.mark.parametrize(
    ("is_replayed", "annotated", "factor"),
    [(True, False, 4), (True, [False, True, False], 1), (False, False, 1)],
)
def test_unlabelled_gain_applies_only_to_unannotated_replay_images(
    loss_class, is_replayed, annotated, factor
):
    student, teacher = make_random_outputs(), make_random_outputs()
    batch = replace(make_empty_batch(annotated), is_replayed=torch.full_like(BATCH.is_replayed, is_replayed))
    expected = {name: factor * loss for name, loss in loss_class()(student, teacher, batch).items()}
    assert all(expected.values())
    torch.testing.assert_close(loss_class(unlabelled_gain=4)(student, teacher, batch), expected)


def test_overlap_weight_has_no_gradient():
    student = make_random_outputs()
    student.boxes.requires_grad_()
    assert not YoloLwfLoss()(student, make_random_outputs(), BATCH)["lwf_cls"].requires_grad


def test_lwf_loss_is_the_mse_of_all_outputs():
    student, teacher = make_random_outputs(), make_random_outputs()
    box_error = 64 * compute_mse(student.regression, teacher.regression)
    class_error = CLASS_COUNT * compute_mse(student.logits, teacher.logits)
    assert_losses(LwfLoss()(student, teacher, BATCH), lwf=(box_error + class_error) / (64 + CLASS_COUNT))


def test_weighted_logit_loss_excludes_annotated_classes():
    student, teacher = make_random_outputs(), make_random_outputs()
    squared_errors = (student.logits - teacher.logits).square()
    errors = [squared_errors[index][[0, 2]].sum().item() / CLASS_COUNT for index in ANCHOR_INDICES]
    losses = WeightedLogitLoss(2)(student, teacher, make_empty_batch([False, True, False]))
    assert_losses(losses, logits=2 * fmean(errors, compute_confidences(teacher)))
