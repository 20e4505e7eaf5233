"""Inference optimisations: BatchNorm fusion, the channels-last layout and direct oneDNN convolutions."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from yolore.models.blocks import Conv


def fuse_conv_bn[M: nn.Module](module: M) -> M:
    """Return an inference-only copy of `module`, with each `Conv`'s BatchNorm fused into its convolution."""
    module = copy.deepcopy(module).eval()
    for block in module.modules():
        if isinstance(block, Conv):
            block.fuse()
    module.requires_grad_(False)
    return to_channels_last(module)


def to_channels_last[M: nn.Module](module: M) -> M:
    """Convert `module` in place to the channels-last layout, which is fastest in oneDNN and cuDNN."""
    return module.to(memory_format=torch.channels_last)


def _has_onednn_operators() -> bool:
    """Return whether the operators of `_OneDnnConv2d` exist. They are private, so a release may drop them."""
    names = "_reorder_convolution_weight", "_convolution_pointwise"
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, name) for name in names)


class _OneDnnConv2d(nn.Conv2d):
    """A convolution that calls the private oneDNN operators that `torch.compile` uses for frozen weights."""

    _packed_weight: Tensor | None = None
    """The weight in oneDNN's blocked layout, to which PyTorch would otherwise convert it on every call."""

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_packed_weight": None}

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.enabled):
            return super().forward(x)
        onednn = torch.ops.mkldnn
        geometry = self.padding, self.stride, self.dilation, self.groups
        if self._packed_weight is None:
            self._packed_weight = onednn._reorder_convolution_weight(self.weight, *geometry, x.shape)
        return onednn._convolution_pointwise.default(
            x, self._packed_weight, self.bias, *geometry, "none", [], ""
        )


def enable_onednn[M: nn.Module](module: M) -> M:
    """Make the inference-only `module` call oneDNN directly for its CPU convolutions, and return it.

    On one thread, PyTorch runs 1x1 kernels as matrix products, which can take twice as long. If this PyTorch
    build lacks oneDNN or its private operators, `module` keeps the public convolution.
    """
    if _has_onednn_operators():
        for layer in module.modules():
            if (
                type(layer) is nn.Conv2d
                and layer.padding_mode == "zeros"
                and isinstance(layer.padding, tuple)
            ):
                layer.__class__ = _OneDnnConv2d
    return module
