"""Process-wide settings. The command line changes them, and the Python API restores what it changes."""

import ctypes
import functools
import logging
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from yolore.utils.hardware import get_cpu_quota, get_default_thread_count, limit_to_quota

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MAX_ADAPTIVE_BLOCK_SIZE = 2**25 - 2**14


def tune_process() -> None:
    """Configure logging, telemetry, threads and the allocator, irreversibly.

    Only the command line calls it, and it must do so before OpenCV is imported.
    """
    # The decoders would add their own lines to yolore's message on each damaged file.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    logging.getLogger("tifffile").disabled = True
    warnings.filterwarnings("ignore", message="Image size")
    # A metrics logger must send data only to the user's server or store, not to its vendor.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    if get_cpu_quota():  # These libraries size their thread pools by the host's core count.
        for name in "OMP_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM":
            os.environ.setdefault(name, str(get_default_thread_count()))
    if platform.libc_ver()[0] == "glibc":
        # Otherwise glibc returns each large tensor to the kernel, only to fault it in again on the next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**30)


@functools.cache
def warm_allocator() -> None:
    """Allocate and free one large block, without changing a setting or touching a page.

    glibc raises its mmap threshold to the largest freed block, up to 32 MB, and then retains up to twice as
    much memory between batches. The page faults that this avoids take 8% of prediction time at 640 px.
    """
    bytes(_MAX_ADAPTIVE_BLOCK_SIZE)


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Within the block, limit the threads of PyTorch and OpenCV, if imported, to a container's CPU quota."""
    accessors = {"torch": ("get_num_threads", "set_num_threads"), "cv2": ("getNumThreads", "setNumThreads")}
    with ExitStack() as stack:
        for name in accessors.keys() & sys.modules.keys() if get_cpu_quota() else ():
            get_threads, set_threads = (getattr(sys.modules[name], accessor) for accessor in accessors[name])
            if (limit := limit_to_quota(original_count := get_threads())) < original_count:
                set_threads(limit)
                stack.callback(set_threads, original_count)
        yield


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the state of PyTorch's global random generators when the block exits."""
    torch = sys.modules.get("torch")
    if torch is None:
        try:
            yield
        finally:
            if imported_torch := sys.modules.get("torch"):
                imported_torch.seed()  # A random seed, as after a fresh import.
        return
    seed = torch.initial_seed()
    cpu_state = torch.get_rng_state()
    cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    try:
        yield
    finally:
        if torch.initial_seed() != seed:
            torch.manual_seed(seed)  # This also seeds devices that are not initialised yet.
        torch.set_rng_state(cpu_state)
        torch.cuda.set_rng_state_all(cuda_states)
