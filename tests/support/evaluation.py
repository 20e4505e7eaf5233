"""Small inputs for the tests of `yolore.evaluation`."""

from yolore.evaluation.scoring import Evaluation


def make_box_row(count):
    """Return `count` disjoint 10 x 10 boxes, from left to right."""
    return [[20 * index, 0, 20 * index + 10, 10] for index in range(count)]


def evaluate_image(sample, detections, protocol="voc", **options):
    return Evaluation.from_predictions([sample], [detections], ("a", "b"), protocol, **options)
