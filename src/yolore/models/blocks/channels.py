"""Channel concatenation and slicing whose gradients are dense channels-last tensors on a CPU.

The backward passes of PyTorch's operators return strided views or another memory layout, on which CPU
elementwise kernels are several times slower.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def _is_training_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.requires_grad and torch.is_grad_enabled()


class _ConcatWithDenseGradients(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *feature_maps: Tensor) -> Tensor:
        context.widths = [x.shape[1] for x in feature_maps]
        return torch.cat(feature_maps, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        parts = gradient.split(context.widths, 1)
        return tuple(part.contiguous(memory_format=torch.channels_last) for part in parts)


def concat_channels(feature_maps: Sequence[Tensor]) -> Tensor:
    """Return `torch.cat(feature_maps, 1)` for (B, C, H, W) `feature_maps`."""
    return (
        _ConcatWithDenseGradients.apply(*feature_maps)
        if any(map(_is_training_on_cpu, feature_maps))
        else torch.cat(list(feature_maps), 1)
    )


def slice_second_half(x: Tensor) -> Tensor:
    """Return the second half of the channels of the (B, C, H, W) tensor `x`, contiguous in channels-last."""
    half = x.shape[1] // 2
    if _is_training_on_cpu(x):
        return x.permute(0, 2, 3, 1)[..., half:].contiguous().permute(0, 3, 1, 2)
    return x[:, half:].contiguous(memory_format=torch.channels_last)
