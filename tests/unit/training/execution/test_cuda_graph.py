"""The clean-up after a failed CUDA graph capture, against mocks of PyTorch."""

from types import SimpleNamespace

import pytest
import torch

from yolore.training.execution.cuda_graph import CaptureStream


@pytest.mark.parametrize("pytorch_cleans_up", [False, True])
def test_failed_capture_resets_the_allocator_and_the_generator(pytorch_cleans_up, monkeypatch):
    """PyTorch 2.11 and 2.12 do not clean up. In later versions, releasing the pool twice is an error."""
    calls = []

    def raise_capture_error(*arguments, **options):
        raise RuntimeError("capture was invalidated")

    generator = SimpleNamespace(clone_state=lambda: "cloned state", graphsafe_set_state=calls.append)
    end_allocation = raise_capture_error if pytorch_cleans_up else lambda *pool: calls.append(("end", *pool))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(reset=lambda: calls.append("reset")))
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: (0, 7))
    monkeypatch.setattr(torch.cuda, "graph", raise_capture_error)
    monkeypatch.setattr(torch.cuda, "default_generators", (None, generator))
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", end_allocation, raising=False)
    monkeypatch.setattr(
        torch._C, "_cuda_releasePool", lambda *pool: calls.append(("free", *pool)), raising=False
    )
    with pytest.raises(RuntimeError, match="invalidated"):
        CaptureStream(torch.device("cuda", 1)).capture_graph(lambda: None)
    allocator_calls = ["reset"] if pytorch_cleans_up else [("end", 1, (0, 7)), ("free", 1, (0, 7))]
    assert calls == [*allocator_calls, "cloned state"]
