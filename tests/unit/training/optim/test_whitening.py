"""Muon's updates in whitened coordinates."""

import copy

import pytest
import torch
from support.helpers import build_test_detector
from support.optimizers import compute_first_muon_update
from torch import nn

from yolore.datasets.reading import read_dataset
from yolore.training.optim.whitening import Whitener, WhiteningPreconditioner, measure_whitening


def make_positive_definite(size):
    x = torch.randn(size, size)
    return x @ x.T / size + torch.eye(size) / 2


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_update_is_the_polar_factor_in_whitened_coordinates(memory_format):
    # The two kernels have the same shape when flattened, but different factors.
    layers = nn.Sequential(nn.Conv2d(4, 6, 3, bias=False), nn.Conv2d(36, 6, 1, bias=False))
    layers.to(memory_format=memory_format)
    whiteners = {
        "0.weight": Whitener(make_positive_definite(9), make_positive_definite(4)),
        "1.weight": Whitener(make_positive_definite(1), make_positive_definite(36)),
    }
    gradients = [torch.randn(layer.weight.shape) for layer in layers]
    updates = compute_first_muon_update(layers, gradients, WhiteningPreconditioner(whiteners))
    for whitener, gradient, update in zip(whiteners.values(), gradients, updates, strict=True):
        dense = torch.kron(whitener.channels, whitener.spatial)
        left, _, right = torch.linalg.svd(gradient.flatten(1) @ dense, full_matrices=False)
        assert torch.cosine_similarity(-(left @ right @ dense).flatten(), update.flatten(), 0) > 0.97


def test_measure_whitening_skips_depthwise_kernels_and_keeps_the_model_unchanged(tiny_dataset):
    detector = build_test_detector("yolox-nano").train()
    initial_state = copy.deepcopy(detector.state_dict())
    whiteners = measure_whitening(detector, read_dataset(tiny_dataset).get_split("train")[:8]).whiteners
    layers = dict(detector.build_network().named_modules())
    assert {layers[name.removesuffix(".weight")].groups for name in whiteners} == {1}
    assert all(factor.isfinite().all() for whitener in whiteners.values() for factor in whitener)
    assert all(torch.equal(value, initial_state[name]) for name, value in detector.state_dict().items())
