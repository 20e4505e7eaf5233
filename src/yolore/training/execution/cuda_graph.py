"""CUDA graph capture that leaves PyTorch usable if the capture fails."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from yolore.utils import distributed

_failed_graphs: list[torch.cuda.CUDAGraph] = []
"""The pinned-memory allocator still references these graphs, so they must never be freed."""


class CaptureStream:
    """A CUDA stream for capture. Run a function on it first, to allocate that function's workspaces."""

    def __init__(self, device: torch.device) -> None:
        """Create the stream on `device`."""
        self._device = device
        self._stream = torch.cuda.Stream(device)

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run the `with` block on this stream, ordered with the work before and after it."""
        outer_stream = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(outer_stream)
        with torch.cuda.stream(self._stream):
            yield
        outer_stream.wait_stream(self._stream)

    def capture_graph(self, function: Callable[[], Tensor]) -> "CapturedGraph":
        """Record the kernels of `function` without running them. Call this inside `activate`.

        Raises `RuntimeError` if the capture fails.
        """
        graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        try:
            # The loader's thread allocates pinned memory meanwhile, which the global error mode forbids.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                result = function()
        except RuntimeError:
            self._end_failed_capture(graph, pool)
            raise
        return CapturedGraph(graph, result)

    def _end_failed_capture(self, graph: torch.cuda.CUDAGraph, pool: tuple[int, int]) -> None:
        """PyTorch 2.11 and 2.12 raise before they reset the allocator and the generator (pytorch#180395)."""
        device_index = self._device.index
        try:
            torch._C._cuda_endAllocateToPool(device_index, pool)
        except RuntimeError:  # PyTorch has already ended the allocation.
            graph.reset()
        else:
            torch._C._cuda_releasePool(device_index, pool)
            _failed_graphs.append(graph)
        generator = torch.cuda.default_generators[device_index]
        generator.graphsafe_set_state(generator.clone_state())  # A cloned state is never in capture mode.


class CapturedGraph:
    """A call replays the captured function. Its result is valid until the next call."""

    def __init__(self, graph: torch.cuda.CUDAGraph, result: Tensor) -> None:
        """`result` is the tensor that each replay of `graph` overwrites."""
        self._graph = graph
        self._result = result
        if distributed.get_world_size() > 1:
            atexit.register(self.release_memory)  # NCCL does not shut down while a graph holds its kernels.

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._result

    def release_memory(self) -> None:
        """Free the graph's memory. It cannot be replayed afterwards."""
        atexit.unregister(self.release_memory)
        self._graph.reset()
