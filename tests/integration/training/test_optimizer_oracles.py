"""The flat-tensor optimiser, against `torch.optim`."""

import copy
from dataclasses import replace

import pytest
import torch
from support.optimizers import create_updater
from torch import nn

from yolore.models.families.spec import ReferenceHyperparameters
from yolore.training.config import TrainConfig
from yolore.training.optim.schedule import compute_schedule
from yolore.training.optimizer_presets import build_adamw_config


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_optimizer_matches_pytorch(optimizer):
    network = nn.Sequential(nn.Conv2d(3, 5, 3, bias=False), nn.BatchNorm2d(5), nn.ReLU(), nn.Conv2d(5, 2, 1))
    reference = copy.deepcopy(network)
    config = TrainConfig(4) if optimizer == "sgd" else build_adamw_config(ReferenceHyperparameters(), 4, 8)
    config = replace(config, warmup_epochs=2, max_gradient_norm=1)
    groups = [
        {"params": [reference[0].weight, reference[3].weight], "weight_decay": config.weight_decay},
        {"params": [reference[1].weight], "weight_decay": 0},
        {"params": [reference[1].bias, reference[3].bias], "weight_decay": 0},
    ]
    if optimizer == "sgd":
        oracle = torch.optim.SGD(groups, momentum=0.9, nesterov=True)
    else:
        oracle = torch.optim.AdamW(groups, betas=(0.9, 0.99))
    updater = create_updater(network, config)
    for update_number in range(1, 9):
        inputs, epoch = torch.randn(4, 3, 6, 6), update_number / 3
        updater.update_weights(network(inputs).square().sum(), compute_schedule(config, epoch, update_number))
        rates = config.get_rates(epoch)
        for group, lr in zip(oracle.param_groups, (rates.lr, rates.lr, rates.bias_lr), strict=True):
            group.update(lr=lr, momentum=rates.momentum)
        oracle.zero_grad()
        reference(inputs).square().sum().backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 1)
        oracle.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_muon_matches_pytorch_and_uses_adamw_for_final_layers():
    network = nn.Sequential(
        *(nn.Linear(*shape, bias=False) for shape in [(17, 21), (21, 17), (17, 21), (21, 2)])
    )
    reference, initial = copy.deepcopy(network), copy.deepcopy(network)
    config = TrainConfig(
        optimizer="muon", lrf=1, momentum=0.9, weight_decay=0.1, warmup_epochs=0, max_gradient_norm=1e9
    )
    oracles = (
        torch.optim.Muon(
            [layer.weight for layer in reference[:3]], 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW([reference[3].weight], 0.01, (0.9, 0.99), weight_decay=0.1),
    )
    # PyTorch's Muon always orthogonalises in bf16.
    updater = create_updater(network, config, torch.bfloat16, final_layers=[network[3].weight])
    for update_number in range(1, 5):
        gradients = [torch.randn_like(layer.weight) for layer in network]
        loss = sum(
            (layer.weight * gradient).sum() for layer, gradient in zip(network, gradients, strict=True)
        )
        updater.update_weights(loss, compute_schedule(config, 0, update_number))
        for layer, gradient in zip(reference, gradients, strict=True):
            layer.weight.grad = gradient
        for oracle in oracles:
            oracle.step()
    for actual, expected, start in zip(network, reference, initial, strict=True):
        assert (actual.weight - expected.weight).norm() < 0.05 * (expected.weight - start.weight).norm()
