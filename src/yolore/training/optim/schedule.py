"""The scheduled values of an update, as a tensor, so that a captured CUDA graph follows the schedule."""

from typing import NamedTuple

import torch
from torch import Tensor

from yolore.training.config import TrainConfig
from yolore.training.optim.weight_average import compute_average_rate


class Schedule(NamedTuple):
    """The scalar elements of the tensor that `compute_schedule` returns."""

    lr: Tensor
    bias_lr: Tensor
    momentum: Tensor
    average_rate: Tensor
    """The weight of the current parameters in their moving average."""
    update_number: Tensor
    """The number of the update, from 1, including skipped ones."""


def compute_schedule(config: TrainConfig, epoch: float, update_number: int) -> Tensor:
    """Return the (5,) `Schedule` of `config` after `epoch` epochs, for `update_number` (from 1)."""
    return torch.tensor([*config.get_rates(epoch), compute_average_rate(update_number), update_number])
