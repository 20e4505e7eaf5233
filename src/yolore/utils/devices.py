"""Device selection. PyTorch is imported only when a device is selected."""

import os
import shutil
from functools import cache
from typing import TYPE_CHECKING

from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option, get_first_line

if TYPE_CHECKING:
    import torch

_INSTALL_URL = "https://pytorch.org/get-started/locally"


def select_device(name: "str | int | torch.device | None") -> "torch.device":
    """Return the device that `name` specifies: `cpu`, `cuda`, `cuda:1`, `0`, `mps`, or None for the default.

    Raises `YoloreError` if it is unavailable or cannot run a kernel.
    """
    import torch

    device_name = _select_default_device() if name is None else str(name).lower()
    if "," in device_name:
        raise YoloreError(
            f"{format_option('device')} takes one device; "
            "for several, run `torchrun --nproc-per-node N -m yolore`"
        )
    if device_name.isdigit():
        device_name = f"cuda:{device_name}"
    elif device_name == "cuda":
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    available_names = ["cpu"]
    if device_name.removesuffix(":0") != "cpu" and (
        accelerator := torch.accelerator.current_accelerator(True)
    ):
        available_names += [
            f"{accelerator.type}:{index}" for index in range(torch.accelerator.device_count())
        ]
    if (
        device_name not in available_names
        and f"{device_name}:0" not in available_names
        and device_name != "cpu:0"
    ):
        reason = _diagnose_missing_cuda() if device_name.startswith("cuda") else None
        option = format_option("device", device_name if name is None else name)
        message = f"{option} is not available; PyTorch finds {', '.join(available_names)}"
        raise YoloreError(f"{message}. {reason}" if reason else message)
    if device_name.startswith("cuda") and (reason := _diagnose_kernel_failure(device_name)):
        raise YoloreError(reason)
    return torch.device(device_name.replace("cpu:0", "cpu"))


@cache
def _select_default_device() -> str:
    """Return `cuda` if a GPU works, and otherwise `cpu`. The reason for an unused GPU is logged once."""
    import torch

    if not torch.cuda.is_available():
        reason = _diagnose_missing_cuda()
    elif "LOCAL_RANK" in os.environ:
        return "cuda"  # One rank cannot fall back to the CPU alone.
    elif not (reason := _diagnose_kernel_failure("cuda:0")):
        return "cuda"
    if reason:
        warn(f"Running on the CPU. {reason}")
    elif torch.backends.mps.is_available():
        log(f"Running on the CPU. `{format_option('device', 'mps')}` uses this Mac's GPU")
    return "cpu"


def _diagnose_missing_cuda() -> str | None:
    """Return why CUDA is unavailable, if NVIDIA's driver is installed and the GPUs are not hidden."""
    import torch

    if torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if torch.version.cuda is None:
        return (
            f"NVIDIA's driver is installed, but PyTorch {torch.__version__} was built without CUDA, "
            f"as PyPI's is on Windows. Install a CUDA build from {_INSTALL_URL}"
        )
    return (
        f"NVIDIA's driver is installed, but PyTorch's CUDA {torch.version.cuda} finds no GPU. "
        "If `nvidia-smi` shows one, update the driver "
        f"or install a build for an older CUDA from {_INSTALL_URL}"
    )


def _diagnose_kernel_failure(device: str) -> str | None:
    """Return why a kernel fails on `device`, if it does. PyTorch also lists GPUs that it does not support."""
    import torch

    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise YoloreError(
                f"{device} is out of memory; free it or select another with {format_option('device')}"
            ) from error
        return (
            f"PyTorch {torch.__version__} cannot run on {device} ({get_first_line(error)}). "
            f"Install a build that supports this GPU from {_INSTALL_URL}"
        )
    return None
