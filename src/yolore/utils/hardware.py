"""The CPU cores and memory that are available to this process, and a threaded map."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def _get_local_world_size() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def _read_cgroup_files(controller: str, *names: str) -> Iterator[list[str]]:
    """Yield the tokens of the files `names`, for this process's cgroup and each ancestor that has them.

    `controller` is that of a cgroup v1 hierarchy, or empty for v2.
    """
    for line in _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        # A container may see the host's path here, while its own cgroup is mounted at the root.
        for level in (leaf := Path(group.lstrip("/"))), *leaf.parents:
            with suppress(OSError):
                yield " ".join(
                    (_CGROUP_ROOT / controller / level / name).read_text() for name in names
                ).split()


@cache
def get_cpu_quota() -> int | None:
    """Return the CPU quota of this process's cgroups in cores, rounded up. None if there is no quota."""
    limits = (
        *_read_cgroup_files("", "cpu.max"),
        *_read_cgroup_files("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    )
    return min(
        (math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit()), default=None
    )


def count_available_cores() -> int:
    """Return the number of cores that affinity and quota allow, divided among the host's ranks."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(affinity_count, get_cpu_quota() or affinity_count) // _get_local_world_size())


def limit_to_quota(thread_count: int) -> int:
    """Return `thread_count`, limited to a container's CPU quota unless `OMP_NUM_THREADS` is higher."""
    return min(thread_count, get_default_thread_count()) if get_cpu_quota() else thread_count


def get_default_thread_count() -> int:
    """Return `OMP_NUM_THREADS` if it is set, as PyTorch does, and otherwise the available core count."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return int(setting) if setting.isdigit() and int(setting) else count_available_cores()


def get_host_memory() -> int:
    """Return the host's memory in bytes, within a container's limit, divided among the host's ranks."""
    limits = *_read_cgroup_files("", "memory.max"), *_read_cgroup_files("memory", "memory.limit_in_bytes")
    sizes = [psutil.virtual_memory().total, *(int(limit) for (limit,) in limits if limit.isdigit())]
    return min(sizes) // _get_local_world_size()


def prefetch_map[T, R](
    function: Callable[[T], R], items: Iterable[T], worker_count: int, depth: int = 2
) -> Iterator[R]:
    """Yield `function(item)` for each item, in order, computing ahead in threads.

    Args:
        function: It is called from worker threads.
        items: It is consumed lazily.
        worker_count: The number of threads.
        depth: The maximum number of pending results per worker.
    """
    pool = ThreadPoolExecutor(worker_count)
    pending_futures: deque[Future[R]] = deque()
    try:
        for item in items:
            pending_futures.append(pool.submit(function, item))
            if len(pending_futures) >= worker_count * depth:
                yield pending_futures.popleft().result()
        while pending_futures:
            yield pending_futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
