import numpy as np
import pytest
from support.evaluation import evaluate_image, make_box_row
from support.helpers import make_test_sample

from yolore.evaluation.ap import PROTOCOLS
from yolore.evaluation.scoring import Evaluation, compute_mean_ap
from yolore.structures.samples import Detections, ObjectKind


def test_voc_ap_matches_a_worked_example():
    # TP, duplicate and TP on 4 objects: precision is 1 up to recall 1/4, and 2/3 up to 1/2.
    sample = make_test_sample(make_box_row(4), ["a"] * 4)
    first, second = make_box_row(2)
    detections = Detections.from_unsorted([first, first, second], [0.9, 0.8, 0.7], ["a"] * 3)
    assert evaluate_image(sample, detections).metrics.map50 == pytest.approx((1 + 2 / 3) / 4)
    assert evaluate_image(sample, detections, "voc07").metrics.map50 == pytest.approx((3 + 3 * 2 / 3) / 11)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ap_is_zero_without_detections_and_one_with_perfect_detections(protocol):
    sample = make_test_sample(make_box_row(300), ["a"] * 300, size=(6000, 10))
    perfect = Detections.from_unsorted(make_box_row(300), np.linspace(0.5, 0.9, 300), ["a"] * 300)
    assert evaluate_image(sample, Detections.from_unsorted(), protocol).metrics.map == 0
    assert evaluate_image(sample, perfect, protocol).metrics.map == 1
    assert evaluate_image(sample, perfect, protocol, max_det=300).metrics.map == 1
    assert evaluate_image(sample, perfect, protocol, max_det=150).metrics.map == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_crowd_and_difficult_objects_are_neither_false_negatives_nor_false_positives(protocol):
    kinds = [ObjectKind.OBJECT, ObjectKind.DIFFICULT, ObjectKind.DIFFICULT, ObjectKind.CROWD]
    boxes = make_box_row(3)
    sample = make_test_sample([*boxes, [100, 100, 300, 300]], ["a"] * 4, kinds)
    detections = Detections.from_unsorted(
        [[110, 110, 130, 130], [150, 150, 170, 170], boxes[1], boxes[0]], [0.9, 0.8, 0.7, 0.6], ["a"] * 4
    )
    metrics = evaluate_image(sample, detections, protocol).metrics
    assert (metrics.map, metrics.tp, metrics.fp) == (1, 1, 0)


def test_class_is_scored_only_in_images_annotated_for_it():
    samples = [make_test_sample(make_box_row(1), ["a"]), make_test_sample(make_box_row(1), ["b"])]
    detections = [
        Detections.from_unsorted(make_box_row(1), [0.5], ["a"]),
        Detections.from_unsorted(make_box_row(2), [0.5, 0.9], ["b", "a"]),
    ]
    metrics = Evaluation.from_predictions(samples, detections, ["b", "c", "a"], "voc").metrics
    assert (list(metrics.classes), metrics.map, metrics.fp) == (["b", "a"], 1, 0)


def test_mean_ap_skips_unscored_classes():
    sample = make_test_sample(make_box_row(2), ["a", "b"])
    metrics = evaluate_image(sample, Detections.from_unsorted(make_box_row(1), [0.9], ["a"])).metrics
    assert metrics.classes["a"].ap50 == 1
    assert compute_mean_ap(metrics, ["a", "b", "c"]) == 0.5
    assert compute_mean_ap(metrics, ["c"]) is None
