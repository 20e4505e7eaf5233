"""Copy-paste augmentation: the placement, labels and blending of cutouts."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support.helpers import make_test_sample
from support.sampling import COLOUR_CLASSES, create_sampler

from yolore.datasets.images import write_image
from yolore.structures.box_arrays import compute_area, compute_intersection
from yolore.training.data.augment import NO_AUGMENTATION, Augmentation
from yolore.training.data.render import blend_cutouts, blend_cutouts_with_opencv
from yolore.training.data.training_data import Replay

BGR_BY_CLASS = {"red": (0, 0, 255), "green": (0, 255, 0)}
COPY_PASTE_ONLY = replace(NO_AUGMENTATION, copy_paste=1)


def write_disc_sample(path, name):
    """Write a disc in the colour of the class `name` on a blue background."""
    pixels = np.full((96, 96, 3), (200, 0, 0), np.uint8)
    cv2.circle(pixels, (40, 40), 11, BGR_BY_CLASS[name], cv2.FILLED)
    write_image(Path(path), pixels)
    return make_test_sample([[29, 29, 52, 52]], [name], annotated=COLOUR_CLASSES, path=path, size=(96, 96))


def create_disc_sampler(augmentation=COPY_PASTE_ONLY, style="apart", seed=0):
    """Rows 0 to 2 of a batch are new images, mostly of one class. Rows 3 to 5 are grey replay images."""
    new_samples = [write_disc_sample(f"new/{index}.png", "red" if index else "green") for index in range(8)]
    write_image(Path("old.png"), np.full((96, 96, 3), 60, np.uint8))
    old_samples = [make_test_sample([], [], path="old.png", size=(96, 96))]
    return create_sampler(new_samples, augmentation, seed, Replay(old_samples, style))


def render_batches(sampler, count):
    order = sampler.sample_epoch_order(0, count)
    return [sampler.render_batch(order, index) for index in range(count)]


def test_pasted_boxes_fit_their_objects_and_distractors_have_no_label():
    widths, labels, distractor_count = [], [], 0
    for batch in render_batches(create_disc_sampler(), 12):
        for row in range(3, 6):
            image = batch.images[row].numpy().copy()
            distractor_count += (image[2] > 0.7).any()
            is_in_row = batch.image_indices == row
            for box, label in zip(batch.boxes[is_in_row].long(), batch.labels[is_in_row], strict=True):
                x1, y1, x2, y2 = box.tolist()
                x, y, width, height = cv2.boundingRect((image[label, y1:y2, x1:x2] > 0.5).astype(np.uint8))
                assert max(x, y) <= 2 and min(width - (x2 - x1), height - (y2 - y1)) >= -4
                image[:, y1:y2, x1:x2] = 0
                widths.append(x2 - x1)
                labels.append(int(label))
            assert image[:2].max() < 0.25  # No object lies outside the labelled boxes.
    assert distractor_count > 20 and max(widths) > 2 * min(widths)
    assert np.mean(labels) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_pastes_have_fixed_shapes_and_limited_occlusion(seed):
    sampler = create_disc_sampler(Augmentation(copy_paste=1), "mixed", seed)
    order = sampler.sample_epoch_order(0, 10)
    specs = [sampler.sample_batch_spec(order, 0, index)[0] for index in range(10)]
    assert len({spec.paste_boxes.shape for spec in specs}) == 1
    for spec in specs:
        for row, pastes in enumerate(spec.paste_boxes.numpy()):
            assert pastes.min() >= 0 and pastes.max() <= 96
            assert not np.triu(compute_intersection(pastes[:, None], pastes), 1).any()
            boxes = spec.boxes[spec.image_indices == row].numpy()
            original_boxes = boxes[~(boxes[:, None] == pastes).all(-1).any(1)]
            occlusion = (
                compute_intersection(original_boxes[:, None], pastes) / compute_area(original_boxes)[:, None]
            )
            assert occlusion.max(initial=0) <= 0.2 + 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_blend_cutouts_matches_opencv(seed):
    sampler = create_disc_sampler(replace(COPY_PASTE_ONLY, fliplr=0.5, flipud=0.5), seed=seed)
    spec, _ = sampler.sample_batch_spec(sampler.sample_epoch_order(0, 1), 0, 0)
    pixels = torch.randint_like(sampler.cutouts, 256)
    images = 255 * torch.rand(6, 3, 96, 96)
    arguments = pixels, spec.paste_starts, spec.paste_sizes, spec.paste_boxes
    expected = blend_cutouts_with_opencv(images.clone(), *arguments)
    assert (expected != images).float().mean() > 0.03
    torch.testing.assert_close(blend_cutouts(images.clone(), *arguments), expected, atol=2, rtol=0)


def test_copy_paste_is_the_probability_that_an_image_gets_cutouts():
    batches = render_batches(create_disc_sampler(replace(COPY_PASTE_ONLY, copy_paste=0.3)), 40)
    is_changed = torch.cat([batch.images[3:].flatten(1).std(1) > 0.001 for batch in batches])
    assert is_changed.float().mean() == pytest.approx(0.3, abs=0.1)


def test_unaugmented_replay_gets_no_cutouts():
    assert all(
        batch.images[3:].std() < 0.001 for batch in render_batches(create_disc_sampler(style="plain"), 3)
    )


def test_samples_without_objects_render_without_cutouts():
    write_image(Path("empty.png"), np.zeros((96, 96, 3), np.uint8))
    sampler = create_sampler([make_test_sample([], [], path="empty.png", size=(96, 96))], COPY_PASTE_ONLY)
    assert sampler.cutouts is None and not render_batches(sampler, 1)[0].images.any()
