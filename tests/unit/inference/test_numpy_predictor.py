"""The streaming of `NumpyPredictor`."""

from itertools import count, islice
from pathlib import Path

from support.toy_onnx import (
    draw_color_cells,
    write_color_detector,
)

from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.inference.predictor import Thresholds


def test_read_ahead_is_bounded():
    runtime = OnnxRuntime(Path(write_color_detector()))
    predictor = NumpyPredictor(runtime, runtime.preprocessing, Thresholds(), batch_size=4)
    indices = count()
    stream = predictor.predict_stream(indices, lambda _: draw_color_cells())
    assert [index for index, _ in islice(stream, 20)] == list(range(20))
    assert next(indices) <= 20 + 2 * 8 * 4
