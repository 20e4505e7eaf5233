from itertools import product
from statistics import fmean

from support.loss_reference import (
    ANCHOR_INDICES,
    BATCH,
    IMAGE_COUNT,
    assert_losses,
    compute_bce,
    compute_confidences,
    compute_kl_divergence,
    compute_mse,
    compute_overlap,
    compute_scores,
    make_random_outputs,
    sigmoid,
    softmax,
)
from torchvision.ops import distance_box_iou

from yolore.losses.responses import DenseResponseLoss, YoloxKdLoss


def test_yolox_kd_loss_matches_equations_1_to_3_and_13_to_16():
    student, teacher = make_random_outputs("offset"), make_random_outputs("offset")

    def average_levels(compute_loss):
        levels = range(64), range(64, 80), range(80, 84)
        level_means = [fmean(map(compute_loss, product(range(IMAGE_COUNT), level))) for level in levels]
        return 0.5 * sum(level_means) / (IMAGE_COUNT * 3)

    def compute_class_loss(index):
        return compute_kl_divergence(*(softmax(each.logits[index].tolist()) for each in (teacher, student)))

    def compute_objectness_loss(index):
        return compute_bce(sigmoid(teacher.objectness[index]), sigmoid(student.objectness[index]))

    assert_losses(
        YoloxKdLoss()(student, teacher, BATCH),
        kd_bbox=average_levels(
            lambda index: compute_mse(student.regression[index], teacher.regression[index])
        ),
        kd_obj=average_levels(compute_objectness_loss),
        kd_cls=average_levels(compute_class_loss),
    )


def test_dense_response_loss_matches_its_definition_across_families():
    student, teacher = make_random_outputs("offset"), make_random_outputs()
    confidences = compute_confidences(teacher)
    class_loss = sum(
        abs(target - score) * compute_bce(target, score)
        for index in ANCHOR_INDICES
        for target, score in zip(compute_scores(teacher, index), compute_scores(student, index), strict=True)
    )
    box_losses = [1 - compute_overlap(distance_box_iou, student, teacher, index) for index in ANCHOR_INDICES]
    assert_losses(
        DenseResponseLoss(2, 3)(student, teacher, BATCH),
        kd_cls=2 * class_loss / sum(confidences),
        kd_box=3 * fmean(box_losses, confidences),
    )
