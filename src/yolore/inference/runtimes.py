"""The interface through which `NumpyPredictor` executes a network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array
from yolore.utils.hardware import get_default_thread_count


class Runtime(Protocol):
    """A network with NumPy input and output. See `inference.onnx_runtime` and `models.runtime`."""

    names: tuple[str, ...]
    head_class_counts: Sequence[int]
    """The class count of each head. The first is the main head, and the others are branches."""
    preprocessing: Preprocessing
    device: str = "cpu"
    input_size: tuple[int, int] | None = None
    """The required width and height of the input. None if any multiples of the stride are accepted."""
    is_nms_free: bool = False
    """Whether the network outputs one box per object, so that it needs no suppression."""

    def __call__(self, images: Array, thread_count: int, conf: float = 0.0) -> Array:
        """Run the network on the (B, H, W, 3) RGB bytes `images`, with `thread_count` CPU threads.

        Returns (B, 4 + C, A): centre x, centre y, width and height in input pixels, then a score per class.
        Anchors with no score above `conf` may be omitted. It is thread-safe.
        """

    @contextmanager
    def reserve_threads(self) -> Iterator[int]:
        """Provide the total thread count that concurrent calls within the block may use."""
        yield get_default_thread_count()
