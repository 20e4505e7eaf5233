"""The storage tiers of decoded images."""

import numpy as np
import pytest
import torch
from support.sampling import GEOMETRIC_AUGMENTATION, create_sampler

from yolore.training.data import image_cache, sampler


@pytest.mark.parametrize("tier", ["host", "disk"])
def test_every_tier_renders_the_same_images(colour_samples, tier, monkeypatch):
    monkeypatch.setattr(sampler, "_MOSAIC_WINDOW_SIZE", 6)
    resident = create_sampler(colour_samples, GEOMETRIC_AUGMENTATION)
    monkeypatch.setattr(image_cache, "select_tier", lambda byte_count, device: tier)
    streamed = create_sampler(colour_samples, GEOMETRIC_AUGMENTATION)
    assert streamed.device_cache.slot_count < len(colour_samples)
    assert isinstance(streamed.image_cache.pixels, np.memmap) == (tier == "disk")
    order = resident.sample_epoch_order(0, 10)
    for index in [*range(10), *range(10)]:
        assert torch.equal(
            streamed.render_batch(order, index).images, resident.render_batch(order, index).images
        )


@pytest.mark.parametrize(
    ("byte_count", "expected"), [(1e9, "device"), (4e9, "host"), (118_000 * 640 * 480 * 3, "disk")]
)
def test_select_tier_returns_the_fastest_that_fits(byte_count, expected, monkeypatch):
    monkeypatch.setattr(image_cache, "get_host_memory", lambda: 16e9)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8e9, 8e9))
    assert image_cache.select_tier(byte_count, torch.device("cuda")) == expected
