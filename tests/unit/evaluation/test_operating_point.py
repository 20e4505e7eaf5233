from support.evaluation import evaluate_image, make_box_row
from support.helpers import make_test_sample

from yolore.evaluation.operating_point import (
    count_false_positives_at_recall,
    find_best_f1_threshold,
    list_confusion_entries,
)
from yolore.evaluation.scoring import Evaluation
from yolore.structures.samples import Detections


def test_threshold_metrics_match_a_worked_example():
    # A true positive, its duplicate and another true positive, on 4 objects.
    first, second = make_box_row(2)
    detections = Detections.from_unsorted([first, first, second], [0.9, 0.8, 0.7], ["a"] * 3)
    evaluation = evaluate_image(make_test_sample(make_box_row(4), ["a"] * 4), detections)
    counts = [count_false_positives_at_recall(evaluation.matches, recall) for recall in (0.25, 0.5, 0.75)]
    assert counts == [0, 1, None]
    point = evaluation.compute_operating_point(0.75)
    assert (point.conf, point.tp, point.fp, point.precision, point.recall) == (0.75, 1, 1, 0.5, 0.25)
    assert find_best_f1_threshold(evaluation.matches) == 0.7


def test_image_fractions_count_each_image_once():
    samples = [
        make_test_sample(make_box_row(count), ["a"] * count, annotated=["a"]) for count in (1, 1, 0, 0, 0)
    ]
    detections = [
        Detections.from_unsorted(make_box_row(count), [0.9] * count, ["a"] * count)
        for count in (1, 0, 2, 0, 0)
    ]
    metrics = Evaluation.from_predictions(samples, detections, ["a"], "voc").metrics
    assert (metrics.detected_share, metrics.false_alarm_share) == (1 / 2, 1 / 5)


def test_confusion_entries_distinguish_wrong_classes_false_positives_and_false_negatives():
    boxes = make_box_row(3)
    detections = Detections.from_unsorted([boxes[0], boxes[2]], [0.9, 0.8], ["b", "a"])
    entries = list_confusion_entries([make_test_sample(boxes[:2], ["a", "a"])], [detections], 0.25)
    class_pairs = [(entry.true_class, entry.predicted_class) for entry in entries]
    assert class_pairs == [("a", "b"), (None, "a"), ("a", None)]
