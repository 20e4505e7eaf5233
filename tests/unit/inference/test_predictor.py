"""Other packages work with a `Predictor` that shares no code with `NumpyPredictor`."""

from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.helpers import make_test_sample
from support.toy_onnx import draw_color_cells, write_color_detector

from yolore import YoloreError
from yolore.evaluation.latency import measure_latencies
from yolore.evaluation.scoring import evaluate
from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.inference.overrides import apply_class_filter
from yolore.inference.prediction_run import PredictionRun
from yolore.inference.predictor import Prediction, Predictor, Thresholds
from yolore.inference.sources import find_sources
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Detections
from yolore.teachers.pseudo_labels import add_pseudo_labels

RED_BOX, BLUE_BOX = [16, 24, 24, 32], [40, 8, 48, 16]


class ChannelPredictor:
    """Detects the bounding box of each colour channel. It has no runtime, and is not a dataclass."""

    head_class_counts = (2,)
    device = "cpu"

    def __init__(self, **settings):
        defaults = {"names": ("red", "blue"), "preprocessing": Preprocessing(64), "thresholds": Thresholds()}
        vars(self).update(defaults | {"input_size": None} | settings)

    def _copy_with(self, **settings):
        return ChannelPredictor(**vars(self) | settings)

    def with_thresholds(self, thresholds):
        return self._copy_with(thresholds=thresholds)

    def with_score_threshold(self, conf):
        return self.with_thresholds(Thresholds(**vars(self.thresholds) | {"conf": conf}))

    def with_tile(self, tile):
        return self._copy_with(preprocessing=Preprocessing(64, tile=tile))

    def with_input_size(self, input_size):
        return self._copy_with(input_size=input_size)

    def with_names(self, names):
        return self._copy_with(names=tuple(names))

    def open_forward_timer(self):
        return nullcontext(lambda: 0.25)

    def _detect_channels(self, pixels):
        boxes, scores, names = [], [], []
        for name, channel, score in zip(self.names, (2, 0), (0.9, 0.4), strict=True):
            x, y, width, height = cv2.boundingRect(pixels[..., channel].copy())
            if width and score > self.thresholds.conf and name in (self.thresholds.classes or self.names):
                boxes.append([x, y, x + width, y + height])
                scores.append(score)
                names.append(name)
        return Detections.from_unsorted(boxes, scores, names)

    def predict_stream(self, items, read_pixels, is_live=False, with_candidates=False):
        for item in items:
            try:
                pixels = read_pixels(item)
            except YoloreError as error:
                yield item, error
                continue
            detections = self._detect_channels(pixels)
            yield (
                item,
                Prediction(detections, pixels.shape[1::-1], {}, detections if with_candidates else None),
            )


@pytest.fixture
def image_path():
    cv2.imwrite("a.png", draw_color_cells(red=[(2, 3)], blue=[(5, 1)]))
    return Path("a.png")


@pytest.fixture(params=["numpy", "independent"])
def predictor(request):
    if request.param == "independent":
        return ChannelPredictor()
    runtime = OnnxRuntime(Path(write_color_detector()))
    return NumpyPredictor(runtime, runtime.preprocessing, Thresholds())


def test_implementation_has_every_protocol_member(predictor):
    members = [name for name in vars(Predictor) if not name.startswith("_")]
    assert "predict_stream" in members and "runtime" not in members
    assert [name for name in members if not hasattr(predictor, name)] == []


def test_with_methods_return_changed_copies(predictor):
    changed = predictor.with_thresholds(Thresholds(iou=0.1)).with_score_threshold(0.5)
    changed = changed.with_tile(32).with_names(["a", "b"])
    assert changed.thresholds == Thresholds(conf=0.5, iou=0.1)
    assert (changed.preprocessing.tile, changed.names) == (32, ("a", "b"))
    assert predictor.thresholds == Thresholds()
    assert (predictor.preprocessing.tile, predictor.names) == (None, ("red", "blue"))


@pytest.mark.parametrize(("blue_box", "expected_map"), [(BLUE_BOX, 1), ([0, 0, 8, 8], 0.5)])
def test_evaluate_accepts_an_independent_predictor(image_path, blue_box, expected_map):
    samples = [
        make_test_sample([RED_BOX, blue_box], ["red", "blue"], path=image_path, size=(64, 64)),
        make_test_sample([], [], annotated=["red"], path="missing.png", size=(64, 64)),
    ]
    # Evaluation must lower this threshold, which excludes the blue box.
    evaluation = evaluate(ChannelPredictor().with_score_threshold(0.5), samples, "coco")
    assert evaluation.metrics["map"] == pytest.approx(expected_map)


def test_pseudo_labelling_accepts_an_independent_predictor(image_path):
    sample = make_test_sample([], [], path=image_path, size=(64, 64))
    (labelled_sample,) = add_pseudo_labels([sample], ChannelPredictor())
    np.testing.assert_array_equal(labelled_sample.objects["box"], [RED_BOX])


def test_latency_measurement_accepts_an_independent_predictor():
    assert measure_latencies([ChannelPredictor()]) == [0.25]


def test_prediction_run_accepts_an_independent_predictor(image_path):
    run = PredictionRun(apply_class_filter(ChannelPredictor(), [1]), find_sources([image_path]))
    (result,) = run.generate_results()
    assert result.to_record()["detections"] == [{"name": "blue", "conf": 0.4, "xyxy": BLUE_BOX}]
