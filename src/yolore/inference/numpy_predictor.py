"""The `Predictor` that preprocesses and postprocesses in NumPy, around any `Runtime`."""

import copy
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, chain, islice
from typing import Self

import numpy as np

from yolore.inference.letterbox import LetterboxedTile, letterbox_image
from yolore.inference.predictor import Prediction, Thresholds
from yolore.inference.runtimes import Runtime
from yolore.inference.suppression import select_detections
from yolore.inference.tile_merging import Window, merge_tiles
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, Detections
from yolore.utils.errors import YoloreError
from yolore.utils.hardware import count_available_cores, prefetch_map

_MAX_WORKERS = 8
_MAX_BATCH_SIZE = 16
_CPU_BATCH_PIXELS = 4 * 320**2
"""The maximum pixel count of a CPU batch. Larger batches exceed the CPU cache."""
_MIN_MERGED_SCORE = 0.01
"""The minimum score of tiled `detections` in evaluation. Merging is slow, and only AP needs lower scores."""


@dataclass
class _PreprocessedImage:
    """The network inputs of one image, and the time spent on it."""

    tiles: list[LetterboxedTile]
    preprocess_seconds: float
    inference_seconds: float = 0.0


def _merge_tiles_by_score_range(
    windows: Sequence[Window], tile_detections: Sequence[Detections]
) -> Detections:
    """Merge so that the detections above the default threshold equal those of a default prediction.

    They are merged separately, because a low-scoring fragment can enlarge the box that it merges into.
    """
    conf = Thresholds().conf
    confident = merge_tiles(windows, [detections[detections.scores > conf] for detections in tile_detections])
    merged = merge_tiles(windows, tile_detections)
    return Detections.concatenate([confident, merged[merged.scores < conf]])


@dataclass(frozen=True)
class NumpyPredictor:
    """Implements `Predictor`. It batches images, and overlaps their decoding with the network in threads."""

    runtime: Runtime
    preprocessing: Preprocessing
    thresholds: Thresholds
    batch_size: int | None = None
    """Images per forward pass. None selects it from the device and the image size."""
    requested_input_size: tuple[int, int] | None = None
    """The input's width and height, for a runtime that accepts any size."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.runtime.names

    @property
    def head_class_counts(self) -> Sequence[int]:
        return self.runtime.head_class_counts

    @property
    def device(self) -> str:
        return self.runtime.device

    @property
    def input_size(self) -> tuple[int, int] | None:
        return self.runtime.input_size or self.requested_input_size

    def with_thresholds(self, thresholds: Thresholds) -> Self:
        """Return a predictor that uses `thresholds`."""
        return replace(self, thresholds=thresholds)

    def with_score_threshold(self, conf: float) -> Self:
        """Return a predictor with the score threshold `conf`."""
        return self.with_thresholds(replace(self.thresholds, conf=conf))

    def with_tile(self, tile: int | None) -> Self:
        """Return a predictor with the tile size `tile`."""
        return replace(self, preprocessing=replace(self.preprocessing, tile=tile))

    def with_input_size(self, input_size: tuple[int, int] | None) -> Self:
        """Return a predictor that requests the width and height `input_size`."""
        return replace(self, requested_input_size=input_size)

    def with_names(self, names: Sequence[str]) -> Self:
        """Return a predictor with the class names `names`. It shares this predictor's weights."""
        runtime = copy.copy(self.runtime)
        runtime.names = tuple(names)
        return replace(self, runtime=runtime)

    @contextmanager
    def open_forward_timer(self) -> Iterator[Callable[[], float]]:
        """Provide a function that times one forward pass, in seconds."""
        width, height = self.input_size or (self.preprocessing.imgsz,) * 2
        # Thread time excludes the load of other processes, but also the time spent on a GPU.
        read_clock = time.thread_time if self.device == "cpu" else time.perf_counter

        def time_forward_pass() -> float:
            image = np.zeros((1, height, width, 3), np.uint8)
            start_time = read_clock()
            self.runtime(image, 1)
            return read_clock() - start_time

        with self.runtime.reserve_threads():
            yield time_forward_pass

    @property
    def _effective_batch_size(self) -> int:
        if self.batch_size:
            return self.batch_size
        if self.device != "cpu":
            return _MAX_BATCH_SIZE
        return min(max(1, _CPU_BATCH_PIXELS // self.preprocessing.imgsz**2), _MAX_BATCH_SIZE)

    @property
    def _chunk_size(self) -> int:
        """The image count per worker task. It spans several batches, since a batch has one input shape."""
        return self.batch_size or min(self._effective_batch_size**2, _MAX_BATCH_SIZE)

    def predict_stream[T](
        self,
        items: Iterable[T],
        read_pixels: Callable[[T], Array],
        is_live: bool = False,
        with_candidates: bool = False,
    ) -> Iterator[tuple[T, Prediction | YoloreError]]:
        """Yield each of `items` with the prediction for `read_pixels(item)`, or with that call's error.

        `is_live` disables read-ahead, and `with_candidates` fills `Prediction.candidates`.
        """
        chunks = batched(items, 1 if is_live else self._chunk_size)
        first_chunks = [] if is_live else list(islice(chunks, 2))
        predict_chunk = partial(self._predict_chunk, read_pixels=read_pixels, with_candidates=with_candidates)
        with self.runtime.reserve_threads() as thread_count:
            if len(first_chunks) < 2:
                for chunk in chain(first_chunks, chunks):
                    yield from predict_chunk(chunk, thread_count=thread_count)
                return
            # One chunk per core is faster than parallelism within each layer.
            core_count = count_available_cores()
            if self.device == "cpu":
                core_count = min(thread_count, core_count)
            worker_count = min(core_count, _MAX_WORKERS)
            predict_in_worker = partial(predict_chunk, thread_count=core_count // worker_count)
            for predictions in prefetch_map(predict_in_worker, chain(first_chunks, chunks), worker_count):
                yield from predictions

    def _predict_chunk[T](
        self, items: Sequence[T], read_pixels: Callable[[T], Array], with_candidates: bool, thread_count: int
    ) -> list[tuple[T, Prediction | YoloreError]]:
        images = [self._preprocess_item(item, read_pixels) for item in items]
        readable_images = [image for image in images if isinstance(image, _PreprocessedImage)]
        outputs = self._run_network(readable_images, thread_count)
        predictions: list[Prediction | YoloreError] = [
            image
            if isinstance(image, YoloreError)
            else self._postprocess_image(image, outputs, with_candidates)
            for image in images
        ]
        return list(zip(items, predictions, strict=True))

    def _preprocess_item[T](
        self, item: T, read_pixels: Callable[[T], Array]
    ) -> _PreprocessedImage | YoloreError:
        start_time = time.perf_counter()
        try:
            pixels = read_pixels(item)
        except YoloreError as error:
            return error
        tiles = list(letterbox_image(pixels, self.preprocessing, self.input_size))
        return _PreprocessedImage(tiles, time.perf_counter() - start_time)

    def _run_network(
        self, images: Sequence[_PreprocessedImage], thread_count: int
    ) -> dict[LetterboxedTile, Array]:
        """Return each tile's (4 + C, K) output, for the K anchors above the score threshold."""
        tiles_by_shape = defaultdict(list)
        for image in images:
            for tile in image.tiles:
                tiles_by_shape[tile.pixels.shape].append((image, tile))
        outputs = {}
        conf = self.thresholds.conf
        for image_tile_pairs in tiles_by_shape.values():
            for batch in batched(image_tile_pairs, self._effective_batch_size):
                start_time = time.perf_counter()
                batch_output = self.runtime(np.stack([tile.pixels for _, tile in batch]), thread_count, conf)
                seconds_per_tile = (time.perf_counter() - start_time) / len(batch)
                for (image, tile), output in zip(batch, batch_output, strict=True):
                    image.inference_seconds += seconds_per_tile
                    outputs[tile] = output[:, output[4:].max(0) > conf]
        return outputs

    def _postprocess_image(
        self, image: _PreprocessedImage, outputs: dict[LetterboxedTile, Array], with_candidates: bool
    ) -> Prediction:
        windows = [tile.window for tile in image.tiles]

        def select_tile_detections(thresholds: Thresholds) -> list[Detections]:
            return [
                tile.restore_coordinates(select_detections(outputs[tile], self.runtime, thresholds))
                for tile in image.tiles
            ]

        start_time = time.perf_counter()
        if with_candidates and len(windows) > 1 and self.thresholds.conf < _MIN_MERGED_SCORE:
            tile_detections = select_tile_detections(replace(self.thresholds, conf=_MIN_MERGED_SCORE))
            detections = _merge_tiles_by_score_range(windows, tile_detections)
        else:
            detections = merge_tiles(windows, select_tile_detections(self.thresholds))
        speed = {
            "preprocess": 1000 * image.preprocess_seconds,
            "inference": 1000 * image.inference_seconds,
            "postprocess": 1000 * (time.perf_counter() - start_time),
        }
        candidates = None
        if with_candidates:
            multi_label_thresholds = replace(self.thresholds, multi_label=True)
            candidates = merge_tiles(windows, select_tile_detections(multi_label_thresholds))
        return Prediction(detections, windows[-1][2:], speed, candidates)
