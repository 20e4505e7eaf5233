"""Samplers over images whose pixel colours encode their labels."""

from support.helpers import CPU
from yolore.structures.preprocessing import Preprocessing
from yolore.training.data.augment import Augmentation
from yolore.training.data.sampler import MosaicBatchSampler

COLOUR_CLASSES = ["red", "green", "blue"]
GEOMETRIC_AUGMENTATION = Augmentation(hsv_h=0, hsv_s=0, hsv_v=0, flipud=0.5, mosaic=0.7)


def create_sampler(samples, augmentation, seed=0, replay=None, is_centred=True):
    """Return a sampler of batches of 6 images of 96 pixels."""
    preprocessing = Preprocessing(96, is_centred)
    return MosaicBatchSampler(samples, replay, COLOUR_CLASSES, 6, preprocessing, augmentation, (seed,), CPU)


def render_one_batch(sampler):
    return sampler.render_batch(sampler.sample_epoch_order(0, 3), 1)
