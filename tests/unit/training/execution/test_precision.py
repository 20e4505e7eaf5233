"""Each device's dtype and memory format."""

import pytest
import torch
from support.helpers import CPU
from torch import nn

from yolore import YoloreError
from yolore.training.execution.precision import select_dtype, select_memory_format, use_mixed_precision


@pytest.mark.parametrize(
    ("kernel_size", "stride", "groups", "is_fp32"), [(5, 1, 8, True), (3, 2, 8, True), (5, 2, 1, False)]
)
def test_cpu_computes_slow_depthwise_convolutions_in_fp32(kernel_size, stride, groups, is_fp32):
    conv = nn.Conv2d(8, 8, kernel_size, stride, groups=groups)
    inputs = torch.randn(2, 8, 9, 9)
    with use_mixed_precision(CPU, torch.bfloat16):
        outputs = conv(inputs)
    assert outputs.dtype == torch.bfloat16
    actual, expected = (torch.autograd.grad(y.sum(), conv.weight)[0] for y in (outputs, conv(inputs)))
    assert torch.allclose(actual, expected, atol=1e-5) == is_fp32


@pytest.mark.parametrize(
    ("major", "dtype", "memory_format"),
    [
        (6, torch.float32, torch.contiguous_format),
        (7, torch.float16, torch.channels_last),
        (8, torch.bfloat16, torch.channels_last),
    ],
)
def test_gpu_dtype_and_memory_format_depend_on_compute_capability(major, dtype, memory_format, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 5))
    # An old GPU also reports bf16 support, unless emulation is excluded.
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: major >= 8 or including_emulation
    )
    cuda = torch.device("cuda", 0)
    assert select_dtype(cuda) == dtype and select_memory_format(cuda, dtype) == memory_format
    assert (select_memory_format(cuda, torch.float32) == torch.channels_last) == (major >= 8)


@pytest.mark.parametrize("has_bf16", [True, False])
def test_cpu_uses_bf16_only_with_native_support(has_bf16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    assert select_dtype(CPU) == (torch.bfloat16 if has_bf16 else torch.float32)
    with use_mixed_precision(CPU):
        assert torch.is_autocast_enabled("cpu") == has_bf16
    if not has_bf16:
        with pytest.raises(YoloreError, match="cpu has no bf16"):
            select_dtype(CPU, "bf16")


def test_batch_norm_on_mps_gets_contiguous_inputs():
    mps = torch.device("mps")
    assert select_memory_format(mps, select_dtype(mps)) == torch.contiguous_format
    inputs = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    with use_mixed_precision(mps):
        assert nn.BatchNorm2d(3)(inputs).is_contiguous()
