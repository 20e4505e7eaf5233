"""Device selection, and the messages on unusable GPUs."""

import shutil

import pytest
import torch
from support.helpers import CPU

from yolore import YoloreError
from yolore.utils import devices
from yolore.utils.devices import select_device


@pytest.fixture(autouse=True)
def hide_accelerators(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check: None)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices._select_default_device.cache_clear()
    yield
    devices._select_default_device.cache_clear()


def test_no_warning_without_a_gpu(capfd):
    assert select_device(None) == CPU and not capfd.readouterr().err


@pytest.mark.parametrize(
    ("cuda_version", "reason"), [(None, "built without CUDA"), ("13.0", "update the driver")]
)
def test_unused_gpu_warns_once_with_the_reason(cuda_version, reason, monkeypatch, capfd):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)
    assert select_device("cpu") == CPU and not capfd.readouterr().err
    assert select_device(None) == select_device(None) == CPU
    assert capfd.readouterr().err.count(reason) == 1
    with pytest.raises(YoloreError, match=f"device=0 is not available.*{reason}"):
        select_device(0)


def test_no_warning_for_a_hidden_gpu(monkeypatch, capfd):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert select_device(None) == CPU and not capfd.readouterr().err


def test_available_mps_is_suggested(monkeypatch, capfd):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert select_device(None) == CPU and "device='mps'" in capfd.readouterr().err


@pytest.mark.parametrize("has_kernels", [True, False])
def test_gpu_is_selected_only_if_a_kernel_runs(has_kernels, monkeypatch, capfd):
    def create_ones(*shape, device):
        if not has_kernels:
            raise RuntimeError("CUDA error: no kernel image is available\nDebugging advice.")
        return torch.full(shape, 1.0)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check: torch.device("cuda"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", create_ones)
    if has_kernels:
        assert select_device(None) == select_device(0) == torch.device("cuda", 0)
        return
    assert select_device(None) == CPU and "no kernel image is available)" in capfd.readouterr().err
    with pytest.raises(YoloreError, match="cannot run on cuda:0"):
        select_device("cuda")
