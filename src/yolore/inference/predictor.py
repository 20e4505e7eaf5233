"""The interface through which all other packages run a model: images in, `Detections` out."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, Detections
from yolore.utils.errors import YoloreError


@dataclass(frozen=True)
class Thresholds:
    """The settings that select detections from a network's output."""

    conf: float = 0.25
    """A detection's score must exceed this."""
    iou: float = 0.7
    """The IoU above which a box suppresses a box of the same class with a lower score."""
    max_det: int = 300
    """The maximum detection count per head, so that a branch never displaces another head's detections."""
    multi_label: bool = False
    """Whether an anchor yields every class above `conf`, as AP requires, or only its top class."""
    classes: Collection[str] | None = None
    """The class names to report. None reports all."""


class Prediction(NamedTuple):
    """A predictor's output for one image."""

    detections: Detections
    size: tuple[int, int]
    """The image's width and height."""
    speed: dict[str, float]
    """Milliseconds for `preprocess` (including image decoding), `inference` and `postprocess`."""
    candidates: Detections | None = None
    """If requested, the multi-label detections, from which AP is computed."""


class Predictor(Protocol):
    """A model with its inference settings. It is immutable: each `with_*` method returns a new predictor.

    Only source pixels and final detections cross this interface. An implementation chooses its own runtime,
    device and intermediate types. `numpy_predictor.NumpyPredictor` is the one over a NumPy `Runtime`.
    """

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, in output order."""

    @property
    def head_class_counts(self) -> Sequence[int]:
        """The number of consecutive `names` that each head predicts. Heads after the first are branches."""

    @property
    def device(self) -> str:
        """The device that runs the network, such as `cpu` or `cuda:0`."""

    @property
    def preprocessing(self) -> Preprocessing:
        """How source images are scaled, tiled and resized."""

    @property
    def input_size(self) -> tuple[int, int] | None:
        """The fixed width and height of the network input. None if it follows each image's aspect ratio."""

    @property
    def thresholds(self) -> Thresholds:
        """The settings that select the detections."""

    def with_thresholds(self, thresholds: Thresholds) -> Self:
        """Return a predictor that uses `thresholds`."""

    def with_score_threshold(self, conf: float) -> Self:
        """Return a predictor with the score threshold `conf`, and the other thresholds unchanged."""

    def with_tile(self, tile: int | None) -> Self:
        """Return a predictor that splits images into tiles of `tile` pixels. None disables tiling."""

    def with_input_size(self, input_size: tuple[int, int] | None) -> Self:
        """Return a predictor that letterboxes to the width and height `input_size`.

        A model that accepts only one input size keeps that size.
        """

    def with_names(self, names: Sequence[str]) -> Self:
        """Return a predictor that reports its classes as `names`. Outputs of equal name are one class."""

    def predict_stream[T](
        self,
        items: Iterable[T],
        read_pixels: Callable[[T], Array],
        is_live: bool = False,
        with_candidates: bool = False,
    ) -> Iterator[tuple[T, Prediction | YoloreError]]:
        """Yield each item with its prediction, or with the `YoloreError` that reading it raised, in order.

        Args:
            items: One object per image. It is consumed lazily, and may be endless.
            read_pixels: Returns an item's (H, W, 3) BGR bytes. It may be called from worker threads.
            is_live: If true, no item is taken before the previous prediction has been consumed.
            with_candidates: Whether to compute `Prediction.candidates`.
        """

    def open_forward_timer(self) -> AbstractContextManager[Callable[[], float]]:
        """Provide a function that runs the network on one blank image, on one thread, and returns seconds.

        The time excludes preprocessing and suppression. Thread settings are restored on exit.
        """
