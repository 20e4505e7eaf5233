"""Calibration batches, on which channels are ranked and layers are fitted by least squares."""

from collections.abc import Sequence

import torch
from torch import Tensor

from yolore.evaluation.calibration import load_calibration_images
from yolore.models.detector import Detector
from yolore.structures.samples import Sample

_MAX_COUNT_TIMES_IMGSZ = 64 * 320
"""Limits the image count at large input sizes, where each image has more cells and needs more memory."""


def load_calibration_batch(samples: Sequence[Sample], detector: Detector, max_count: int) -> Tensor:
    """Return at most `max_count` of `samples` as a (B, 3, H, W) input of `detector`, from 0 to 1."""
    count = min(max(_MAX_COUNT_TIMES_IMGSZ // detector.preprocessing.imgsz, 1), max_count)
    images = load_calibration_images(samples, detector.preprocessing, count)
    return torch.from_numpy(images).permute(0, 3, 1, 2) / 255
