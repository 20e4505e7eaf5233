"""The PyTorch implementation of the `Runtime` interface in `inference`."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.predictor import Thresholds
from yolore.inference.runtimes import Runtime
from yolore.models.detector import Detector
from yolore.models.fusion import enable_onednn, fuse_conv_bn
from yolore.structures.samples import Array
from yolore.utils.hardware import limit_to_quota


class ThreadedRuntime(Runtime):
    """The base of PyTorch runtimes: sets the thread count on a CPU, and uses one thread for a GPU."""

    def __init__(self, device: torch.device) -> None:
        """`device` is the device on which the batches run."""
        self.device = str(device)
        self._gpu_thread = ThreadPoolExecutor(1)
        self._has_changed_thread_count = False

    def __getstate__(self) -> dict[str, Any]:
        """Omit the executor, which cannot be pickled. A copy creates its own."""
        return vars(self) | {"_gpu_thread": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _gpu_thread=ThreadPoolExecutor(1))

    def _run_batch(self, images: Array, conf: float) -> Array:
        raise NotImplementedError

    @contextmanager
    def reserve_threads(self) -> Iterator[int]:
        """Yield PyTorch's thread count, limited to the CPU quota. Restore it on exit if a call changed it."""
        thread_count = torch.get_num_threads()
        try:
            yield limit_to_quota(thread_count)
        finally:
            if self._has_changed_thread_count:  # Setting it also clears oneDNN's kernel cache.
                torch.set_num_threads(thread_count)
                self._has_changed_thread_count = False

    def __call__(self, images: Array, thread_count: int, conf: float = 0.0) -> Array:
        """Return the (B, 4 + C, A) output for the (B, H, W, 3) uint8 RGB `images`.

        A CPU uses `thread_count` threads. Anchors with no score above `conf` may be omitted.
        """
        if self.device == "cpu":
            if torch.get_num_threads() != thread_count:
                torch.set_num_threads(thread_count)
                self._has_changed_thread_count = True
            return self._run_batch(images, conf)
        # cuDNN builds a plan per thread and input shape, so one thread runs batches of few distinct sizes.
        power_of_two = 1 << (len(images) - 1).bit_length()
        padded = np.resize(images, (power_of_two, *images.shape[1:]))
        return self._gpu_thread.submit(self._run_batch, padded, conf).result()[: len(images)]


class TorchRuntime(ThreadedRuntime):
    """Runs a fused copy of a detector's current weights."""

    def __init__(self, detector: Detector, device: torch.device) -> None:
        """Copy `detector` to `device`."""
        super().__init__(device)
        self.names = detector.names
        self.head_class_counts = [len(head_names) for head_names in detector.names_by_head]
        self.preprocessing = detector.preprocessing
        self._network = enable_onednn(fuse_conv_bn(detector)).to(device)

    @torch.inference_mode()
    def _run_batch(self, images: Array, conf: float) -> Array:
        pixels = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2)
        output = self._network(pixels.float().div_(255), conf)
        if conf:
            # Only anchors with a score above `conf` are copied to the host, in their order within each image.
            is_candidate = output[:, 4:].amax(1) > conf
            anchor_indices = (
                is_candidate.logical_not().byte().argsort(stable=True)[:, : int(is_candidate.sum(1).max())]
            )
            output = output.take_along_dim(anchor_indices[:, None], 2)
        return output.cpu().numpy()


def create_predictor(detector: Detector, device: torch.device) -> NumpyPredictor:
    """Return a predictor with default thresholds for a copy of `detector` on `device`."""
    return NumpyPredictor(TorchRuntime(detector, device), detector.preprocessing, Thresholds())
