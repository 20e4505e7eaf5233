"""The sparse backward pass of box towers."""

import pytest
import torch

from yolore.models.blocks import Conv, Sequential
from yolore.models.heads.sparse_backward import run_box_tower


@pytest.mark.parametrize("density", [0, 0.05, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_sparse_gradients_equal_autograd(density, dtype):
    tower = Sequential([Conv(64, 64, 3), Conv(64, 64, 3)]).eval()
    x = torch.randn(2, 64, 9, 12, requires_grad=True)
    output_gradient = torch.randn(2, 64, 9, 12) * (torch.rand(2, 1, 9, 12) < density)
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        outputs = run_box_tower(tower, x), tower(x)
    actual, expected = (torch.autograd.grad(y, [x, *tower.parameters()], output_gradient) for y in outputs)
    assert torch.equal(*outputs)
    for gradient, reference in zip(actual, expected, strict=True):
        assert (gradient - reference).norm() <= 4 * torch.finfo(dtype).eps * reference.norm()
