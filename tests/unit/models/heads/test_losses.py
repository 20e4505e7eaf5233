"""Label assignment and the supervised losses of each head type."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from support.helpers import (
    build_test_detector,
    make_test_batch,
)

from yolore.models.heads import task_aligned
from yolore.structures import boxes

MODEL_NAMES = ["yolov8n", "yolo26n", "yolox-nano"]


@cache
def build_network(name):
    """Return a network that the tests share, so they must not change its parameters."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return build_test_detector(name).build_network()


def compute_total_loss(network, outputs, batch):
    return sum(network.compute_loss(outputs, batch).values())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_padding_boxes_do_not_change_the_losses(name):
    network, images = build_network(name), torch.rand(2, 3, 64, 64)
    outputs, rows = network(images), [[0, 1, 5, 5, 40, 30], [1, 2, 20, 10, 60, 60]]
    padded = make_test_batch(images, rows + [[0, 0, 0, 0, 30, 30]] * 5, 3)
    actual = network.compute_loss(outputs, replace(padded, is_valid=torch.arange(7) < 2))
    torch.testing.assert_close(actual, network.compute_loss(outputs, make_test_batch(images, rows, 3)))


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_unannotated_class_has_no_gradient(name):
    network, images = build_network(name), torch.rand(2, 3, 64, 64)
    batch = make_test_batch(images, [[0, 1, 5, 5, 40, 30]], 3, annotated=[False, True, True])
    biases = [layer.bias for layer in network.head.classifiers]
    gradients = torch.autograd.grad(compute_total_loss(network, network(images), batch), biases)
    assert (sum(gradient.abs() for gradient in gradients) > 0).tolist() == [False, True, True]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_ignored_region_has_no_background_loss_for_its_class(name):
    network, images = build_network(name), torch.rand(2, 3, 64, 64)
    outputs = network(images)
    batch = make_test_batch(images, [[1, 2, 0, 0, 32, 64]], 3)
    batch = replace(batch, is_valid=torch.tensor([False]), is_ignored=torch.tensor([True]))
    (gradient,) = torch.autograd.grad(compute_total_loss(network, outputs, batch), outputs.logits)
    is_inside = outputs.points[:, 0] <= 32
    assert (gradient[1, is_inside, 2] == 0).all() and (gradient[1, is_inside, :2] > 0).all()
    assert torch.equal(batch.compute_background_weights(outputs.points)[1, :, 2] == 0, is_inside)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_tile_weight_scales_the_background_loss(name):
    network, images = build_network(name), torch.rand(1, 3, 64, 64)
    outputs = network(images)

    def compute_background_loss(weight):
        batch = make_test_batch(images, [[0, 0, 0, 0, 1, 1]], 3, weight)
        return compute_total_loss(network, outputs, replace(batch, is_valid=torch.tensor([False])))

    torch.testing.assert_close(compute_background_loss(0.5), compute_background_loss(1.0) / 2)


def test_box_that_contains_no_anchor_is_assigned_to_the_nearest():
    images = torch.rand(1, 3, 64, 64)
    outputs = build_test_detector("yolo26n").build_network().eval()(images)
    assigned = task_aligned.assign_anchors(outputs, make_test_batch(images, [[0, 0, 5, 5, 11, 11]], 3))
    best_iou = boxes.compute_ciou(torch.tensor([5.0, 5, 11, 11]), outputs.boxes[0, 0]).item()
    assert assigned.target_scores.max().item() == pytest.approx(best_iou, rel=0.01) and best_iou > 0.01
    assert {0, 1, 8, 9} <= set(assigned.anchor_indices[assigned.target_scores > 0].tolist())
