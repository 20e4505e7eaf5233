"""Weight updaters for small modules."""

import torch

from yolore.training.config import TrainConfig
from yolore.training.optim.optimizer import Optimizer
from yolore.training.optim.schedule import compute_schedule
from yolore.training.optim.updater import WeightUpdater


def create_updater(module, config, dtype=torch.float32, **optimizer_options):
    return WeightUpdater(module, Optimizer(module.named_parameters(), config, **optimizer_options), dtype)


def compute_first_muon_update(module, gradients, preconditioner):
    """Return each parameter's change in one Muon step with `gradients`, without weight decay or clipping."""
    config = TrainConfig(optimizer="muon", lrf=1, weight_decay=0, warmup_epochs=0, max_gradient_norm=1e9)
    initial_values = [parameter.detach().clone() for parameter in module.parameters()]
    updater = create_updater(module, config, preconditioner=preconditioner)
    loss = sum(
        (value * gradient).sum() for value, gradient in zip(module.parameters(), gradients, strict=True)
    )
    updater.update_weights(loss, compute_schedule(config, 0, 1))
    return [
        value.detach() - initial for value, initial in zip(module.parameters(), initial_values, strict=True)
    ]
