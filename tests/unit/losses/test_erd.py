from dataclasses import replace
from statistics import fmean, stdev

import pytest
import torch
from support.loss_reference import (
    ANCHOR_COUNT,
    BATCH,
    IMAGE_COUNT,
    assert_losses,
    compute_kl_divergence,
    compute_mse,
    compute_scores,
    compute_side_distributions,
    make_random_outputs,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import nms

from yolore.losses import erd
from yolore.losses.erd import ErdLoss


def select_outliers(values):
    threshold = fmean(values) + stdev(values)
    return [index for index, value in enumerate(values) if value > threshold]


@pytest.mark.parametrize("chunk_size", [512, 5])
def test_erd_loss_matches_its_definition(chunk_size, monkeypatch):
    monkeypatch.setattr(erd, "_NMS_CHUNK_SIZE", chunk_size)
    student, teacher = make_random_outputs(), make_random_outputs()

    def compute_box_divergence(index):
        distributions = (compute_side_distributions(each, index, 10) for each in (teacher, student))
        return fmean(map(compute_kl_divergence, *distributions))

    class_losses, box_losses = [], []
    for image in range(IMAGE_COUNT):
        confidences = [max(compute_scores(teacher, (image, anchor))) for anchor in range(ANCHOR_COUNT)]
        selected = select_outliers(confidences)
        class_losses.append(compute_mse(student.logits[image, selected], teacher.logits[image, selected]))
        selected = select_outliers([max(row) for row in teacher.regression[image].tolist()])
        keep_indices = nms(teacher.boxes[image, selected], torch.tensor(confidences)[selected], 0.005)
        assert 1 < len(keep_indices) < len(selected)
        box_losses.append(100 * fmean(compute_box_divergence((image, selected[i])) for i in keep_indices))
    losses = ErdLoss(cls_gain=0.3, deviations=1)(student, teacher, BATCH)
    assert_losses(losses, erd_cls=0.3 * fmean(class_losses), erd_reg=fmean(box_losses))


def test_erd_loss_does_not_allocate_the_full_iou_matrix():
    """At 1280 px and batch size 16, that matrix would take 2.7 GiB."""
    byte_counts = []

    class AllocationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            byte_counts.append(getattr(result, "nbytes", 0))
            return result

    values = torch.empty(16, 33600, 4, device="meta")
    teacher = replace(make_random_outputs("distance"), logits=values, regression=values, boxes=values)
    with AllocationRecorder():
        ErdLoss()(teacher, teacher, BATCH)
    assert 2**20 < max(byte_counts) < 2**28
