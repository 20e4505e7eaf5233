"""Dynamic loss scaling, against PyTorch's kernel."""

import torch
from support.helpers import CPU

from yolore.training.optim import loss_scale


def test_factor_matches_pytorch(monkeypatch):
    monkeypatch.setattr(loss_scale, "_GROWTH_INTERVAL", 3)
    scale = loss_scale.LossScale(CPU)
    expected, growth_tracker = scale.factor.clone(), torch.zeros((), dtype=torch.int32)
    outcomes = torch.rand(60) < 0.75
    for is_finite in outcomes:
        scale.update_factor(is_finite)
        torch._amp_update_scale_(expected, growth_tracker, (~is_finite).float(), 2, 0.5, 3)
        assert scale.factor == expected
    assert scale.skipped_steps == (~outcomes).sum()
