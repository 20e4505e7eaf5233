"""The selection of objects for copy-paste, and their masks."""

import cv2
import numpy as np
import pytest
from support.helpers import make_test_sample

from yolore.datasets.cutouts import estimate_mask, extract_cutout, select_objects
from yolore.structures.samples import ObjectKind


def test_estimate_mask_recovers_a_disc():
    rng = np.random.default_rng(0)
    expected = cv2.circle(np.zeros((200, 240), np.uint8), (120, 90), 50, 1, cv2.FILLED)
    pixels = (rng.uniform(0, 80, (200, 240, 3)) + 150 * expected[..., None]).astype(np.uint8)
    mask = estimate_mask(pixels, (70, 40, 171, 141)) > 127
    assert (mask == expected[40:141, 70:171]).mean() > 0.96


@pytest.mark.parametrize("box", [(0, 0, 40, 30), (5, 5, 30, 25)], ids=["whole image", "no contrast"])
def test_extract_cutout_keeps_the_whole_box_without_a_mask(box):
    cutout, has_mask = extract_cutout(np.full((30, 40, 3), 90, np.uint8), np.array(box), None)
    assert not has_mask and cutout.shape == (box[3] - box[1], box[2] - box[0], 4)
    assert (cutout[..., 3] == 255).all()


def test_extract_cutout_prefers_the_labelled_outline():
    triangle = (np.array([[0, 0], [1, 0], [0, 1]], np.float32),)
    cutout, has_mask = extract_cutout(np.zeros((80, 80, 3), np.uint8), np.array([10, 20, 70, 60]), triangle)
    alpha = cutout[..., 3] / 255
    assert has_mask and alpha[5, 5] == 1 and alpha[-5, -5] == 0
    assert alpha.mean() == pytest.approx(0.5, abs=0.03)


def test_select_objects_skips_crowds_small_boxes_and_boxes_that_contain_another():
    boxes = [[0, 0, 50, 50], [100, 0, 150, 50], [200, 0, 203, 50], [300, 0, 400, 100], [310, 10, 340, 40]]
    sample = make_test_sample(boxes, ["a"] * 5, kinds=[0, ObjectKind.CROWD, 0, 0, 0])
    selected = select_objects(np.random.default_rng(0), [sample], ["a"], 640, 10)
    assert sorted(index.row for index in selected) == [0, 4]
