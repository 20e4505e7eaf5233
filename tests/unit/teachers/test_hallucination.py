"""Detecting teachers that report objects which are not in the image."""

import numpy as np
import pytest
from support.hallucination import CORNER_BOX, write_red_square_images

from yolore.datasets.images import read_image
from yolore.datasets.reading import read_dataset
from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.predictor import Thresholds
from yolore.inference.runtimes import Runtime
from yolore.structures.preprocessing import Preprocessing
from yolore.teachers.hallucination import find_hallucinations, make_decoy


class FunctionRuntime(Runtime):
    """Detects one box in each image. `detect(rgb)` returns its centre, size and score."""

    names, head_class_counts, preprocessing = ("star",), (1,), Preprocessing(64)

    def __init__(self, detect):
        self.detect = detect

    def __call__(self, images, thread_count, conf=0.0):
        return np.array([self.detect(image) for image in images], np.float32)[..., None]


def detect_reddest_region(image):
    """A valid teacher that detects a colour, and therefore also fires on noise of that colour."""
    redness = image[..., 0].astype(int) - image[..., 2]
    rows, columns = np.nonzero(redness >= redness.max() / 2)
    x1, y1, x2, y2 = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0.9


def detect_with_constant_size(image):
    """A valid teacher that needs the object's full colour, and predicts a constant box size."""
    return *detect_reddest_region(image)[:2], 24, 24, 0.9 * (image[..., 0] == 255).any()


def detect_in_corner(image):
    """A teacher that does not fire on the decoy, but whose box is independent of the object."""
    return *CORNER_BOX, 0.9 * (image[..., 0] == 255).any()


def detect_whole_image(image):
    margin = 8 if (image[0] == 114).all() else 0
    return 32, 32, 64 - 2 * margin, 64 - 2 * margin, 0.9


def test_make_decoy_preserves_the_mean_colour_and_removes_the_object():
    photos = write_red_square_images()
    pixels = read_image(photos / "0.png")
    decoy = make_decoy(pixels)
    np.testing.assert_allclose(decoy.mean((0, 1)), pixels.mean((0, 1)), atol=6)
    assert decoy[..., 2].max() < 200


@pytest.mark.parametrize(
    ("detect", "failed_counts"),
    [
        (detect_reddest_region, []),
        (detect_with_constant_size, []),
        (detect_in_corner, [10]),
        (lambda _: (*CORNER_BOX, 0.9), [10]),
        (detect_whole_image, [10]),
    ],
)
def test_find_hallucinations_requires_two_failed_checks(detect, failed_counts):
    photos = write_red_square_images()
    teacher = NumpyPredictor(FunctionRuntime(detect), Preprocessing(64), Thresholds())
    hallucinations = find_hallucinations(teacher, read_dataset(photos).get_split("all"), ["star"], 0.5)
    assert [each.failed_count for each in hallucinations] == failed_counts
