"""Linear interpolation between two state dicts."""

import torch
from torch import nn

from yolore.models.interpolation import interpolate_weights


def create_state(module, value):
    return {name: torch.full_like(tensor, value) for name, tensor in module.state_dict().items()}


def test_interpolate_weights_sets_only_the_floating_point_tensors_of_both_states():
    norm = nn.BatchNorm1d(1)
    start_state, end_state = create_state(norm, 2), create_state(norm, 6)
    del start_state["bias"], end_state["running_var"]
    interpolate_weights(norm, start_state, end_state, 0.25)
    actual = {name: tensor.item() for name, tensor in norm.state_dict().items()}
    assert actual == {"weight": 3, "running_mean": 3, "bias": 0, "running_var": 1, "num_batches_tracked": 0}


def test_interpolate_weights_accepts_the_state_of_the_module_itself():
    norm = nn.BatchNorm1d(1)
    interpolate_weights(norm, norm.state_dict(), create_state(norm, 5), 0.25)
    assert (norm.weight.item(), norm.bias.item()) == (2, 1.25)
