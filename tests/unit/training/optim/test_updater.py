"""The interaction of the optimiser, the weight average and the loss scale."""

import copy

import pytest
import torch
from support.optimizers import create_updater
from torch import nn

from yolore.training.config import TrainConfig
from yolore.training.optim.schedule import compute_schedule


def test_weight_average_lags_and_a_second_swap_restores_the_weights():
    module, config = nn.BatchNorm2d(1), TrainConfig(warmup_epochs=0)
    updater = create_updater(module, config)
    updater.update_weights(module(torch.randn(2, 1, 2, 2) + 5).sum(), compute_schedule(config, 0, 10**6))
    live_state = copy.deepcopy(module.state_dict())
    updater.average.swap_weights()
    assert module.bias.item() == pytest.approx(1e-4 * live_state["bias"].item(), rel=1e-2)
    assert module.running_mean.item() == pytest.approx(1e-4 * live_state["running_mean"].item(), rel=1e-2)
    updater.average.swap_weights()
    torch.testing.assert_close(module.state_dict(), live_state, rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["muon", "sgd", "adamw"])
def test_overflowed_updates_change_only_the_loss_scale(optimizer):
    """The reference is the same run without loss scaling and without the overflowing steps."""
    config = TrainConfig(optimizer=optimizer, warmup_epochs=0, lr0=0.01)
    network = nn.Sequential(
        nn.Conv2d(3, 16, 3, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 2, 1)
    )
    reference_network = copy.deepcopy(network)
    updater = create_updater(network, config, torch.float16)
    reference = create_updater(reference_network, config)
    overflow_by_update = {1: "gradient", 2: "forward", 5: "loss"}
    applied_count = 0
    for update_number in range(1, 8):
        inputs, overflow = torch.randn(4, 3, 6, 6), overflow_by_update.get(update_number)
        updater.begin_step()
        loss = network(inputs * torch.inf if overflow == "forward" else inputs).square().mean()
        loss = {"gradient": loss * 1e36, "loss": loss + torch.inf}.get(overflow, loss)
        schedule = compute_schedule(config, 0, update_number)
        assert updater.update_weights(loss, schedule) == (overflow is None)
        if overflow is None:
            applied_count += 1
            reference_schedule = torch.cat([schedule[:-1], torch.tensor([applied_count])])
            reference.update_weights(reference_network(inputs).square().mean(), reference_schedule)
    assert updater.loss_scale.factor == 2**13
    assert torch.equal(updater.optimizer.weights, reference.optimizer.weights)
    assert torch.equal(updater.statistics.read_values(), reference.statistics.read_values())
    torch.testing.assert_close(updater.average.get_state(), reference.average.get_state(), rtol=0, atol=0)
