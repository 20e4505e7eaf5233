"""Collective operations between the processes that torchrun starts.

With one process every collective is a no-op, and PyTorch is not imported.
"""

import atexit
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


_HOST_TIMEOUT = timedelta(days=30)
"""The main rank may run alone for hours, as to cache teacher outputs. A process exit is detected at once."""


def init_process_group(device: "str | torch.device") -> None:
    """Make `device` the current device and, under torchrun, join the process group."""
    is_cuda = str(device).startswith("cuda")
    is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if not (is_cuda or is_distributed):
        return
    import torch

    if is_cuda:
        torch.cuda.set_device(device)
    if is_distributed and not torch.distributed.is_initialized():
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if is_cuda else "gloo")
        atexit.register(torch.distributed.destroy_process_group)


def _get_distributed_module() -> Any:
    """Return `torch.distributed` if this process has joined a group. It never imports PyTorch."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


@cache
def _create_host_group(world_group: object) -> Any:
    return _get_distributed_module().new_group(backend="gloo", timeout=_HOST_TIMEOUT)


def _get_host_group() -> Any:
    """Return a Gloo group of all ranks. Its messages neither wait for a GPU nor have NCCL's timeout."""
    return _create_host_group(_get_distributed_module().group.WORLD)


def get_world_size() -> int:
    """Return the number of ranks, which is 1 without a process group."""
    return module.get_world_size() if (module := _get_distributed_module()) else 1


def get_rank() -> int:
    """Return this process's rank, which is 0 without a process group."""
    return module.get_rank() if (module := _get_distributed_module()) else 0


def get_shard[T](items: Sequence[T]) -> Sequence[T]:
    """Return this rank's shard of `items`."""
    return items[get_rank() :: get_world_size()]


def _all_gather[T](value: T) -> list[T]:
    if get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * get_world_size()
    _get_distributed_module().all_gather_object(values, value, _get_host_group())
    return values


def gather_shards[T](shard: list[T]) -> list[T]:
    """Invert `get_shard`: return the items of every rank's `shard`, in their original order."""
    shards = _all_gather(shard)
    return [shards[index % len(shards)][index // len(shards)] for index in range(sum(map(len, shards)))]


def gather_first_error(error: str | None) -> str | None:
    """Return the `error` of the lowest rank that has one, so that all ranks handle the same error."""
    return next(filter(None, _all_gather(error)), None)


def all_reduce_max(value: int) -> int:
    """Return the maximum of `value` over all ranks. It is fast enough to call at every step."""
    if get_world_size() == 1:
        return value
    import torch

    maximum = torch.tensor(value)
    _get_distributed_module().all_reduce(maximum, _get_distributed_module().ReduceOp.MAX, _get_host_group())
    return int(maximum)


def all_reduce_mean(tensor: "torch.Tensor") -> None:
    """Replace `tensor` with its mean over the ranks."""
    if get_world_size() > 1:
        _get_distributed_module().all_reduce(tensor)
        tensor /= get_world_size()


def run_on_main_rank[T](action: Callable[[], T]) -> T:
    """Call `action` on the main rank only. The other ranks wait, and all return its result."""
    if get_world_size() == 1:
        return action()
    host_group = _get_host_group()  # Its creation is a collective, so it precedes `action`.
    result: list[Any] = [action() if get_rank() == 0 else None]
    _get_distributed_module().broadcast_object_list(result, 0, host_group)
    return result[0]
