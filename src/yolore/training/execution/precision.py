"""The floating-point format and the memory format in which each device trains."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from yolore.training.config import Precision
from yolore.utils.errors import YoloreError, format_option

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_MIN_TENSOR_CORE_CAPABILITY = 7, 0
"""Volta's compute capability."""


def has_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 natively. Emulated bfloat16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _has_tensor_cores(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= _MIN_TENSOR_CORE_CAPABILITY


def select_dtype(device: torch.device, precision: Precision = "auto") -> torch.dtype:
    """Return the compute dtype for `precision`. Raises `YoloreError` if `device` does not support it.

    `auto` is bf16 where that is native, fp16 on other GPUs with tensor cores, and otherwise fp32.
    """
    if precision == "auto":
        precision = "bf16" if has_bf16(device) else "fp16" if _has_tensor_cores(device) else "fp32"
    if precision == "bf16" and not has_bf16(device):
        raise YoloreError(f"{format_option('precision', 'bf16')}: {device} has no bf16; use fp16 or fp32")
    if precision == "fp16" and device.type == "mps":
        raise YoloreError(f"{format_option('precision', 'fp16')}: mps trains in fp32 only")
    return DTYPES[precision]


def select_memory_format(device: torch.device, dtype: torch.dtype) -> torch.memory_format:
    """Return the faster memory format for `dtype` on `device`: channels-last for oneDNN and tensor cores."""
    # Only GPUs that support bf16 also use their tensor cores for fp32.
    uses_tensor_cores = _has_tensor_cores(device) and (dtype != torch.float32 or has_bf16(device))
    return torch.channels_last if device.type == "cpu" or uses_tensor_cores else torch.contiguous_format


class _ContiguousBatchNorm(TorchFunctionMode):
    """On MPS, BatchNorm's gradients are wrong for any other memory format before the fix pytorch#188371."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.batch_norm:
            args = args[0].contiguous(), *args[1:]
        return function(*args, **(kwargs or {}))


class _DepthwiseInFp32(TorchFunctionMode):
    """oneDNN has fast bf16 gradients for a depthwise convolution only at kernel size 3 and stride 1.

    Other sizes and strides, which MobileNet and YOLOX-Nano use, take up to 100 times as long as in fp32.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.conv2d and len(args) == 7 and torch.is_grad_enabled():  # As `nn.Conv2d` calls it.
            inputs, weight, bias, stride, padding, dilation, groups = args
            if groups == inputs.shape[1] > 1 and (weight.shape[-1] > 3 or stride != (1, 1)):
                with torch.autocast("cpu", enabled=False):
                    outputs = function(
                        inputs.float(), weight.float(), bias, stride, padding, dilation, groups
                    )
                return outputs.to(torch.get_autocast_dtype("cpu"))
        return function(*args, **(kwargs or {}))


@contextmanager
def use_mixed_precision(device: torch.device, dtype: torch.dtype | None = None) -> Iterator[None]:
    """Run forward passes on `device` in `dtype`. The default is bf16 or fp32, which need no loss scaling."""
    if dtype is None:
        dtype = torch.bfloat16 if has_bf16(device) else torch.float32
    with ExitStack() as contexts:
        if device.type == "mps":
            contexts.enter_context(_ContiguousBatchNorm())
        elif dtype != torch.float32:
            contexts.enter_context(torch.autocast(device.type, dtype, cache_enabled=False))
            if device.type == "cpu":
                contexts.enter_context(_DepthwiseInFp32())
        yield
