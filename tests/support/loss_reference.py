"""Random head outputs, and plain-Python formulas against which the losses are checked anchor by anchor."""

import math
from itertools import product
from statistics import fmean

import pytest
import torch

from support.helpers import CPU, make_test_batch
from yolore.structures.tensors import Grid, HeadOutputs, make_anchor_points

IMAGE_COUNT, ANCHOR_COUNT, CLASS_COUNT = 2, 84, 3
ANCHOR_INDICES = list(product(range(IMAGE_COUNT), range(ANCHOR_COUNT)))
"""Every (image, anchor) index."""


def make_empty_batch(annotated=False):
    return make_test_batch(torch.zeros(IMAGE_COUNT, 3, 64, 64), [], CLASS_COUNT, annotated=annotated)


BATCH = make_empty_batch()


def make_random_outputs(box_coding="distribution", level_strides=(8, 16, 32)):
    grids = tuple(Grid(stride, 64 // stride, 64 // stride) for stride in level_strides)
    points, strides = make_anchor_points(grids, CPU)
    shape = IMAGE_COUNT, len(points)
    logits = 2 * torch.randn(*shape, CLASS_COUNT) - 3
    if box_coding == "distance":
        regression = 4 * torch.rand(*shape, 4)
    else:
        regression = torch.randn(*shape, 4 if box_coding == "offset" else 64)
    return HeadOutputs(
        logits=logits,
        regression=regression,
        box_coding=box_coding,
        boxes=torch.cat([points - 3 - 9 * torch.rand(*shape, 2), points + 3 + 9 * torch.rand(*shape, 2)], -1),
        grids=grids,
        points=points,
        strides=strides,
        objectness=torch.randn(*shape, 1) if box_coding == "offset" else None,
        features={
            f"{part}_{grid.stride}": torch.randn(IMAGE_COUNT, 2, grid.height, grid.width)
            for part in ("backbone", "neck")
            for grid in grids
        },
    )


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def softmax(logits, temperature=1):
    powers = [math.exp(logit / temperature) for logit in logits]
    return [power / sum(powers) for power in powers]


def compute_bce(target, probability):
    return -target * math.log(probability) - (1 - target) * math.log(1 - probability)


def compute_kl_divergence(targets, probabilities):
    return sum(p * math.log(p / q) for p, q in zip(targets, probabilities, strict=True))


def compute_mse(first, second):
    pairs = zip(first.flatten().tolist(), second.flatten().tolist(), strict=True)
    return fmean((x - y) ** 2 for x, y in pairs)


def compute_scores(outputs, index):
    objectness = 1 if outputs.objectness is None else sigmoid(outputs.objectness[index].item())
    return [objectness * sigmoid(logit) for logit in outputs.logits[index].tolist()]


def compute_confidences(outputs):
    """Return the maximum score at each of `ANCHOR_INDICES`."""
    return [max(compute_scores(outputs, index)) for index in ANCHOR_INDICES]


def compute_side_distributions(outputs, index, temperature):
    return [softmax(side, temperature) for side in outputs.regression[index].view(4, 16).tolist()]


def compute_overlap(overlap_function, student, teacher, index):
    return overlap_function(student.boxes[index][None], teacher.boxes[index][None]).item()


def assert_losses(losses, **expected):
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-4)
