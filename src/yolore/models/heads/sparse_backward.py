"""A sparse backward pass for box towers, which computes only the cells with a non-zero gradient.

The box losses involve about ten anchors per object. With frozen BatchNorm statistics, the gradient is zero
beyond a few cells from those anchors, so a CPU can skip the rest.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.blocks import Conv, Sequential

_MAX_DENSITY = 0.5
"""The fraction of cells with a non-zero gradient above which the dense backward pass is faster."""


class _SparseConv3x3(torch.autograd.Function):
    """A 3x3 convolution with a stride and a padding of 1, and no bias."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        output = F.conv2d(x, weight, padding=1)
        ctx.save_for_backward(x.to(output.dtype), weight.to(output.dtype))  # In autocast's dtype.
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        batch_size, channels, height, width = x.shape
        channels_last_gradient = gradient.permute(0, 2, 3, 1)
        image_indices, rows, columns = channels_last_gradient.abs().amax(-1).nonzero(as_tuple=True)
        if len(image_indices) > _MAX_DENSITY * batch_size * height * width:
            geometry = (1, 1), (1, 1), (1, 1), False, (0, 0), 1
            return torch.ops.aten.convolution_backward(gradient, x, weight, None, *geometry, (1, 1, 0))[:2]

        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
        offsets = (torch.arange(3)[:, None] * (width + 2) + torch.arange(3)).flatten()
        indices = (
            ((image_indices * (height + 2) + rows) * (width + 2) + columns)[:, None] + offsets
        ).flatten()
        patches = padded.flatten(0, 2).index_select(0, indices).view(len(image_indices), 9 * channels)
        cell_gradients = channels_last_gradient[image_indices, rows, columns]
        patch_gradients = cell_gradients @ weight.permute(0, 2, 3, 1).flatten(1)
        x_gradient = padded.new_zeros(padded.shape)
        x_gradient.view(-1, channels).index_add_(0, indices, patch_gradients.view(-1, channels))
        weight_gradient = (cell_gradients.T @ patches).view(-1, 3, 3, channels)
        return x_gradient[:, 1:-1, 1:-1].permute(0, 3, 1, 2), weight_gradient.permute(0, 3, 1, 2)


def _has_sparse_gradient(block: Conv) -> bool:
    conv = block.conv
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.groups
    return geometry == ((3, 3), (1, 1), (1, 1), 1) and conv.bias is None and not block.norm.training


def run_box_tower(tower: nn.Module, x: Tensor) -> Tensor:
    """Return `tower(x)` for the (B, C, H, W) tensor `x`, with the sparse backward pass where it applies."""
    if not (x.is_cpu and x.requires_grad) or torch.compiler.is_compiling():
        return tower(x)
    for block in tower if isinstance(tower, Sequential) else [tower]:
        if isinstance(block, Conv) and _has_sparse_gradient(block):
            x = block.act(block.norm(_SparseConv3x3.apply(x, block.conv.weight)))
        else:
            x = block(x)
    return x
