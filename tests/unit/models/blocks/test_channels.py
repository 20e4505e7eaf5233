"""Channel concatenation and slicing with dense gradients."""

import torch

from yolore.models.blocks.channels import concat_channels, slice_second_half


def test_cpu_gradients_equal_pytorch_and_are_channels_last():
    x, y = (
        torch.randn(2, width, 3, 3).to(memory_format=torch.channels_last).requires_grad_() for width in (5, 2)
    )
    output_gradient = torch.randn(2, 5, 3, 3).to(memory_format=torch.channels_last)
    actual = torch.autograd.grad(concat_channels([slice_second_half(x), y]), [x, y], output_gradient)
    expected = torch.autograd.grad(torch.cat([x[:, 2:], y], 1), [x, y], output_gradient)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    assert all(gradient.is_contiguous(memory_format=torch.channels_last) for gradient in actual)
