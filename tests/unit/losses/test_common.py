from dataclasses import replace

import pytest
import torch
from support.loss_reference import BATCH, make_random_outputs

from yolore.losses.erd import ErdLoss
from yolore.losses.lwf import LwfLoss, YoloLwfLoss


@pytest.mark.parametrize("loss", [LwfLoss(), ErdLoss(deviations=1), YoloLwfLoss()])
def test_regression_error_of_distances_is_scale_invariant(loss):
    student, teacher = make_random_outputs("distance"), make_random_outputs("distance")
    teacher = replace(teacher, regression=teacher.regression + 1)
    scaled = [replace(each, regression=5 * each.regression) for each in (student, teacher)]
    losses = loss(student, teacher, BATCH)
    torch.testing.assert_close(loss(*scaled, BATCH), losses)
    assert losses != loss(replace(student, regression=teacher.regression), teacher, BATCH)
