"""Rendered pixels: warping, colour jitter and noise."""

import colorsys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import make_test_sample
from support.sampling import GEOMETRIC_AUGMENTATION, create_sampler, render_one_batch

from yolore.datasets.images import write_image
from yolore.training.data.augment import NO_AUGMENTATION
from yolore.training.data.render import apply_colour_jitter, warp_images, warp_images_with_opencv


@pytest.mark.parametrize("is_centred", [True, False])
def test_unaugmented_image_equals_its_letterbox(colour_samples, is_centred):
    sampler = create_sampler(colour_samples[:1], NO_AUGMENTATION, is_centred=is_centred)
    width, height = sampler.image_cache.sizes[0]
    left, top = (96 - width) // 2 * is_centred, (96 - height) // 2 * is_centred
    expected = np.full((96, 96, 3), 114)
    expected[top : top + height, left : left + width] = sampler.image_cache.get_pixels(0).reshape(
        height, width, 3
    )
    np.testing.assert_allclose(
        render_one_batch(sampler).images[0].permute(1, 2, 0) * 255, expected, atol=1e-3
    )


@given(seed=st.integers(0, 2**31), is_mosaic=st.booleans())
def test_warp_images_matches_opencv(colour_samples, seed, is_mosaic):
    sampler = create_sampler(colour_samples[:9], replace(GEOMETRIC_AUGMENTATION, mosaic=is_mosaic), seed)
    spec, _ = sampler.sample_batch_spec(sampler.sample_epoch_order(0, 3), 0, 1)
    arguments = (
        sampler.device_cache.pixels,
        spec.pixel_starts,
        spec.tile_sizes,
        spec.mosaic_center,
        spec.scale,
        96,
    )
    # OpenCV 4 quantises sampling positions to 1/32 of a pixel.
    torch.testing.assert_close(warp_images(*arguments), warp_images_with_opencv(*arguments), rtol=0, atol=9)


@given(st.tuples(*[st.integers(1, 255)] * 3), st.floats(0.3, 1.7), st.floats(0.6, 1.4))
def test_saturation_and_value_jitter_match_colorsys(rgb, saturation_gain, value_gain):
    hue, saturation, value = colorsys.rgb_to_hsv(*(channel / 255 for channel in rgb))
    expected = colorsys.hsv_to_rgb(hue, min(saturation * saturation_gain, 1), min(value * value_gain, 1))
    pixel = torch.tensor(rgb, dtype=torch.float32).view(1, 3, 1, 1)
    actual = apply_colour_jitter(pixel, torch.tensor([[0, saturation_gain, value_gain, 0]]))
    assert actual.flatten().tolist() == pytest.approx(expected, abs=1e-4)


def test_hue_rotation_by_120_degrees_maps_red_to_green():
    red = torch.tensor([255.0, 0, 0]).view(1, 3, 1, 1)
    rotated = apply_colour_jitter(red, torch.tensor([[2 * np.pi / 3, 1, 1, 0]]))
    assert rotated.flatten().tolist() == pytest.approx([0, 1, 0], abs=1e-4)


def test_grey_noise_has_the_requested_deviation_and_equal_channels(tmp_path):
    write_image(tmp_path / "grey.png", np.full((96, 96, 3), 128, np.uint8))
    samples = [make_test_sample([], [], path=tmp_path / "grey.png", size=(96, 96))]
    images = render_one_batch(
        create_sampler(samples, replace(NO_AUGMENTATION, noise=0.1, has_grey_noise=True))
    ).images
    assert {round(image.std().item(), 2) for image in images} == {0, 0.1}
    assert torch.equal(images[:, 0], images[:, 2])
