import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support.evaluation import make_box_row
from support.helpers import make_test_sample

from yolore.evaluation import intervals
from yolore.evaluation.ap import PROTOCOLS
from yolore.evaluation.scoring import Evaluation
from yolore.structures.samples import Detections


@given(trial_count=st.integers(1, 1000), fraction=st.floats(0, 1))
def test_wilson_interval_matches_scipy(trial_count, fraction):
    success_count = round(trial_count * fraction)
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    interval = intervals.compute_wilson_interval(success_count, trial_count)
    assert interval == pytest.approx(tuple(expected), abs=1e-6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_bootstrap_equals_evaluating_each_resample(protocol, monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLE_COUNT", 30)
    rng, classes = np.random.default_rng(1), ["a", "b"]
    samples = [make_test_sample(make_box_row(2), classes, path=f"{index:02}.jpg") for index in range(12)]
    detections = [
        Detections.from_unsorted(make_box_row(3), rng.random(3), rng.choice(classes, 3)) for _ in samples
    ]

    def evaluate_subset(indices):
        subsets = ([each[index] for index in indices] for each in (samples, detections))
        return Evaluation.from_predictions(*subsets, classes, protocol)

    bootstrap_rng = np.random.default_rng(0)
    scores = [evaluate_subset(bootstrap_rng.integers(12, size=12)).metrics.map50 for _ in range(30)]
    evaluation = evaluate_subset(range(12))
    binomial = intervals.compute_wilson_interval(24 * evaluation.metrics.map50, 24)
    low, high = np.quantile(scores, [0.025, 0.975])
    expected = min(low, binomial.low), max(high, binomial.high)
    assert evaluation.compute_ap50_interval(["a", "b", "c"]) == pytest.approx(expected, abs=0.005)
    monkeypatch.setattr(intervals, "compute_wilson_interval", lambda *_: intervals.Interval(1, 0))
    assert evaluation.compute_ap50_interval(["a", "b", "c"]) == pytest.approx((low, high), abs=0.005)
    assert evaluation.compute_ap50_interval(["c"]) is None


@pytest.mark.parametrize("detection_count", [0, 1])
def test_ap_interval_of_five_objects_is_binomial(detection_count):
    samples = [make_test_sample(make_box_row(1), ["a"], path=f"{index}.jpg") for index in range(5)]
    detections = [Detections.from_unsorted(make_box_row(1), [0.9], ["a"])[:detection_count]] * 5
    expected = binomtest(5 * detection_count, 5).proportion_ci(method="wilson")
    interval = Evaluation.from_predictions(samples, detections, ["a"], "coco").compute_ap50_interval(["a"])
    assert interval == pytest.approx(tuple(expected), abs=1e-6)
