from dataclasses import replace

import pytest
import torch
from support.helpers import OLD_CLASSES
from support.loss_reference import BATCH, make_random_outputs

from yolore.losses.features import FeatureCorrelationLoss, FeatureMseLoss
from yolore.losses.lwf import LwfLoss
from yolore.losses.responses import DenseResponseLoss
from yolore.teachers.grid_alignment import align_to_grids
from yolore.teachers.loss_term import TeacherLossTerm


def compute_losses(losses, student, teacher):
    loss_term = TeacherLossTerm(lambda _: teacher, OLD_CLASSES, OLD_CLASSES, losses)
    return loss_term.compute_losses(student, teacher, BATCH, None)


@pytest.mark.parametrize(("teacher_strides", "has_common_maps"), [((8, 16, 32, 64), True), ((64,), False)])
def test_teacher_with_other_strides_is_aligned_to_the_student_grids(teacher_strides, has_common_maps):
    student = make_random_outputs(level_strides=(4, 8, 16))
    teacher = make_random_outputs("distance", teacher_strides)
    losses = compute_losses([DenseResponseLoss(), FeatureCorrelationLoss()], student, teacher)
    expected = DenseResponseLoss()(student, align_to_grids(teacher, student.grids), BATCH)
    torch.testing.assert_close({name: losses[name] for name in expected}, expected)
    assert (losses.get("pkd_objects", 0) > 0) == has_common_maps


def test_one_to_one_towers_are_distilled_only_from_one_to_one_towers():
    student, teacher = make_random_outputs("distance"), make_random_outputs("distance")
    student_one_to_one, teacher_one_to_one = (
        replace(make_random_outputs("distance"), features={}) for _ in range(2)
    )
    losses = [LwfLoss(), FeatureMseLoss()]
    one_to_many_losses = compute_losses(losses, student, teacher)
    student = replace(student, one_to_one=student_one_to_one)
    torch.testing.assert_close(compute_losses(losses, student, teacher), one_to_many_losses)
    total = one_to_many_losses["lwf"] + LwfLoss()(student_one_to_one, teacher_one_to_one, BATCH)["lwf"]
    actual = compute_losses(losses, student, replace(teacher, one_to_one=teacher_one_to_one))
    torch.testing.assert_close(actual, one_to_many_losses | {"lwf": total})
