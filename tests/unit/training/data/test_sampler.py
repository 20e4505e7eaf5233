"""Sampled batches: boxes, class masks, replay, ignored regions and hard negatives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import CPU, make_test_sample
from support.sampling import COLOUR_CLASSES, GEOMETRIC_AUGMENTATION, create_sampler, render_one_batch

from yolore.datasets.crops import crop_samples
from yolore.datasets.images import write_image
from yolore.structures.preprocessing import Preprocessing
from yolore.training.data.augment import NO_AUGMENTATION, Augmentation
from yolore.training.data.sampler import MosaicBatchSampler
from yolore.training.data.training_data import AbsentClasses, Replay


@given(seed=st.integers(0, 2**31), is_centred=st.booleans())
def test_transformed_boxes_match_rendered_pixels(colour_samples, seed, is_centred):
    sampler = create_sampler(colour_samples[:9], GEOMETRIC_AUGMENTATION, seed, is_centred=is_centred)
    batch = render_one_batch(sampler)
    is_object = batch.images > 0.6
    for box, label, image_index in zip(batch.boxes.tolist(), batch.labels, batch.image_indices, strict=True):
        x1, y1, x2, y2 = map(round, box)
        assert is_object[image_index, label, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
        outer_edges = [(slice(y1 + 1, y2 - 1), x) for x in (x1 - 2, x2 + 1) if 0 <= x < 96]
        outer_edges += [(y, slice(x1 + 1, x2 - 1)) for y in (y1 - 2, y2 + 1) if 0 <= y < 96]
        assert not any(is_object[image_index, label][edge].any() for edge in outer_edges)
    assert len(batch.boxes) >= 4


@given(seed=st.integers(0, 2**31))
def test_annotated_classes_at_each_point_are_those_of_its_source_image(colour_samples, seed):
    batch = render_one_batch(create_sampler(colour_samples[:9], GEOMETRIC_AUGMENTATION, seed))
    points = torch.cartesian_prod(torch.arange(2, 96, 4), torch.arange(2, 96, 4))
    colours = batch.images[:, :, points[:, 1], points[:, 0]].transpose(1, 2)
    is_pure = (colours < 1e-4).sum(-1) == 2
    assert is_pure.any()
    assert torch.equal(
        batch.gather_tile_values(batch.annotated, points + 0.5)[is_pure], colours[is_pure] > 0.1
    )


def test_ignored_regions_and_assumed_absent_classes_apply_to_their_images(colour_samples):
    new_sample = colour_samples[0]
    old_sample = replace(colour_samples[1].filter_classes(()), annotated=frozenset())
    absent = AbsentClasses(in_replay=COLOUR_CLASSES[:1])
    replay = Replay([old_sample], "plain", fraction=0.2)
    sampler = MosaicBatchSampler(
        [new_sample], replay, COLOUR_CLASSES, 5, Preprocessing(96), NO_AUGMENTATION, (0,), CPU, absent
    )
    box = colour_samples[1].objects["box"][0].tolist()
    sampler.set_ignored_regions({str(old_sample.path): [(COLOUR_CLASSES[0], box)]})
    order = sampler.sample_epoch_order(0, 1)
    spec, _ = sampler.sample_batch_spec(order, 0, 0)
    assert spec.assumed_absent[:, 3].tolist() == [[False] * 3] * 4 + [[True, False, False]]
    assert (spec.is_valid.tolist(), spec.is_ignored.tolist()) == ([True] * 4 + [False], [False] * 4 + [True])
    batch = sampler.render_batch(order, 0)
    points = torch.cartesian_prod(torch.arange(96), torch.arange(96)) + 0.5
    is_object = batch.images[4, 1].T.flatten() > 0.99
    weights = batch.compute_background_weights(points)[4, :, 0]
    assert is_object.any() and not weights[is_object].any() and weights.any()


@pytest.mark.parametrize(
    ("hard_count", "expected_counts"), [(0, [3] * 12), (1, [15] + [3] * 11), (6, [9] * 6 + [3] * 6)]
)
def test_hard_negatives_repeat_up_to_four_times_and_half_of_replay(
    colour_samples, hard_count, expected_counts
):
    old_samples = colour_samples[1:13]
    sampler = create_sampler(colour_samples[:1], NO_AUGMENTATION, replay=Replay(old_samples, "plain"))
    sampler.set_ignored_regions({str(sample.path): [] for sample in old_samples})  # This marks no image.
    sampler.set_hard_negatives(str(sample.path) for sample in old_samples[:hard_count])
    order = sampler.sample_epoch_order(0, sum(expected_counts) // 3)
    assert np.bincount(order.ravel())[1:].tolist() == expected_counts


def test_sample_data_has_the_row_of_each_main_sample(colour_samples):
    sampler = create_sampler(colour_samples[:9], NO_AUGMENTATION)
    order = sampler.sample_epoch_order(0, 1)
    spec, _ = sampler.sample_batch_spec(order, 0, 0, sample_data=10 * np.arange(9)[:, None])
    assert spec.sample_data[:, 0].tolist() == (10 * order[0]).tolist()


def test_mixup_keeps_the_boxes_of_both_images(colour_samples):
    batch = render_one_batch(create_sampler(colour_samples, replace(NO_AUGMENTATION, mixup=1)))
    assert batch.image_indices.bincount().tolist() == [2] * 6
    for box, label, image_index in zip(batch.boxes, batch.labels, batch.image_indices, strict=True):
        assert batch.images[image_index, label, int(box[1::2].mean()), int(box[::2].mean())] >= 0.5


def test_replay_style_selects_augmentation_and_mosaic_tiles(colour_samples):
    old_samples, new_samples = colour_samples[0::3], colour_samples[1::3]
    plain, apart, mixed = (
        render_one_batch(create_sampler(new_samples, Augmentation(), replay=Replay(old_samples, style)))
        for style in ("plain", "apart", "mixed")
    )
    assert plain.is_replayed.tolist() == apart.is_replayed.tolist() == [[False] * 4] * 3 + [[True] * 4] * 3
    assert set((plain.images[3:, 1] * 255).round().unique().tolist()) <= {0, 114}
    assert (mixed.is_replayed.any(1) & ~mixed.is_replayed.all(1)).any()


def test_epoch_order_contains_every_sample(colour_samples):
    order = create_sampler(colour_samples, GEOMETRIC_AUGMENTATION).sample_epoch_order(3, 10)
    assert set(order.ravel()) == set(range(60))


def test_cropped_sample_renders_a_small_object_at_full_resolution(tmp_path):
    pixels = np.zeros((96, 1000, 3), np.uint8)
    pixels[40:46, 500:506, 2] = 255
    write_image(tmp_path / "wide.png", pixels)
    sample = make_test_sample([[500, 40, 506, 46]], ["red"], path=tmp_path / "wide.png", size=(1000, 96))
    crop = next(crop for crop in crop_samples([sample], 96) if len(crop.objects))
    batch = render_one_batch(create_sampler([crop], NO_AUGMENTATION))
    x1, y1, x2, y2 = batch.boxes[0].int().tolist()
    assert batch.images[0, 0, y1:y2, x1:x2].sum() == batch.images[0, 0].sum() == 36
