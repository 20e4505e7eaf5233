"""Label-free detection of a teacher that reports its classes in images from outside its domain.

An image fails if the teacher's boxes are not equivariant to downscaling, and a second test agrees: they are
not equivariant to mirroring either, or the teacher also detects the class in a decoy image with no object.
Each test alone also fails correct teachers, such as those of thin objects, characters, colours or textures.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np

from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.images import compute_fitted_size, resize_image
from yolore.datasets.readable import read_available_images
from yolore.inference.predictor import Prediction, Predictor, Thresholds
from yolore.structures.box_arrays import compute_area, compute_iou
from yolore.structures.preprocessing import PAD_VALUE, Preprocessing
from yolore.structures.samples import Array, Detections, Sample, make_class_mask


@dataclass(frozen=True)
class HallucinationConfig:
    """The settings of the hallucination test. Fractions of images count only those with a detection."""

    max_image_count: int = 64
    """The number of images that are sampled from a data set."""
    scale: float = 0.75
    """The factor of the downscaling test."""
    stable_iou: float = 0.7
    """A box is stable if its IoU with a detection in the transformed image exceeds this."""
    min_decoy_conf: float = 0.5
    """The minimum confidence threshold on decoys, to which correct teachers often give lower scores."""
    min_failed_count: int = 5
    """The minimum number of failed images for a hallucination."""
    min_failed_fraction: float = 0.3
    """The minimum fraction of failed images for a hallucination.

    Correct teachers measured up to 0.16, and hallucinating ones from 0.39.
    """
    min_failed_or_full_frame_fraction: float = 0.75
    """The same, including images with full-frame boxes, which are always stable and so weak evidence."""
    full_frame_area_fraction: float = 0.8
    """The fraction of the image area from which a box counts as full-frame."""
    max_stable_fraction_without_objects: float = 0.4
    """Above this fraction of images with stable boxes, the data set is assumed to show real objects too."""


_DEFAULT_CONFIG = HallucinationConfig()


@dataclass(frozen=True)
class Hallucination:
    """The evidence against one head of a teacher, in a sample of one data set's images."""

    classes: tuple[str, ...]
    detected_count: int
    """The number of images with a detection."""
    failed_count: int
    """The number of those images that fail the test."""
    has_real_objects: bool
    """Whether so many images have stable boxes that some of them probably do show `classes`."""


def make_decoy(pixels: Array) -> Array:
    """Return `pixels` with randomised Fourier phases, which are the same in each channel and in each call."""
    shape = pixels.shape[:2]
    phases = np.exp(1j * np.angle(np.fft.rfft2(np.random.default_rng(0).normal(size=shape))))
    phases[0, 0] = 1
    spectrum = np.fft.rfft2(pixels.astype(np.float32), axes=(0, 1)) * phases[..., None]
    return np.fft.irfft2(spectrum, shape, axes=(0, 1)).clip(0, 255).astype(np.uint8)


def _downscale_image(pixels: Array, scale: float) -> Array:
    """Return `pixels` resized by `scale`, in the centre of a padded image of the original size."""
    height, width = pixels.shape[:2]
    scaled = resize_image(pixels, (max(round(scale * width), 1), max(round(scale * height), 1)))
    y, x = (height - scaled.shape[0]) // 2, (width - scaled.shape[1]) // 2
    canvas = np.full_like(pixels, PAD_VALUE)
    canvas[y : y + scaled.shape[0], x : x + scaled.shape[1]] = scaled
    return canvas


def _mirror_image(pixels: Array) -> Array:
    return pixels[:, ::-1].copy()


def _find_stable_detections(
    pixels: Array, original: Detections, transformed: Detections, factors: tuple[float, float], iou: float
) -> Array:
    """Return a mask of the `original` detections in `pixels` that match one of `transformed` above `iou`.

    The transform multiplies x and y by `factors`, about the image's centre.
    """
    centre = np.array(pixels.shape[1::-1]) / 2
    corners = (original.boxes.reshape(-1, 2, 2) - centre) * factors + centre
    expected_boxes = np.sort(corners, 1).reshape(-1, 4)
    is_overlapping = compute_iou(expected_boxes[:, None], transformed.boxes) > iou
    return (is_overlapping & (original.names[:, None] == transformed.names)).any(1)


def _fit_to_input_size(pixels: Array, preprocessing: Preprocessing) -> Array:
    """Downscale `pixels` to the network's input size, or for a tiled model crop the central tile."""
    if tile := preprocessing.tile:
        y, x = (max(length - tile, 0) // 2 for length in pixels.shape[:2])
        return pixels[y : y + tile, x : x + tile].copy()
    size = pixels.shape[1], pixels.shape[0]
    if max(size) <= preprocessing.imgsz:
        return pixels
    return resize_image(pixels, compute_fitted_size(size, preprocessing.imgsz))


def _detect_objects(
    teacher: Predictor, images: Sequence[Array], conf: float, transform: Callable[[Array], Array] = np.asarray
) -> list[Detections]:
    results = teacher.with_thresholds(Thresholds(conf=conf)).predict_stream(images, transform)
    return [cast(Prediction, result).detections for _, result in results]


def _test_head(
    teacher: Predictor,
    positives: Sequence[tuple[Array, Detections]],
    classes: tuple[str, ...],
    conf: float,
    config: HallucinationConfig,
) -> Hallucination | None:
    """Test `positives`, the images in which `teacher` detects one of `classes`, with those detections."""
    scale, iou = config.scale, config.stable_iou
    images = [pixels for pixels, _ in positives]
    scaled = _detect_objects(teacher, images, conf / 2, lambda pixels: _downscale_image(pixels, scale))
    unverified = []
    for (pixels, original), transformed in zip(positives, scaled, strict=True):
        is_stable = _find_stable_detections(pixels, original, transformed, (scale, scale), iou)
        is_partial = compute_area(original.boxes) < config.full_frame_area_fraction * pixels[..., 0].size
        if (is_stable & is_partial).mean() < 0.5:
            unverified.append((pixels, original, is_stable.mean() >= 0.5))

    images = [pixels for pixels, *_ in unverified]
    decoys = _detect_objects(teacher, images, max(conf, config.min_decoy_conf), make_decoy)
    mirrored = _detect_objects(teacher, images, conf / 2, _mirror_image)
    failed_count = full_frame_count = 0
    for (pixels, original, is_full_frame), decoy, transformed in zip(
        unverified, decoys, mirrored, strict=True
    ):
        is_mirror_stable = _find_stable_detections(pixels, original, transformed, (-1, 1), iou).mean() >= 0.5
        if make_class_mask(decoy.names, classes).any() or not is_mirror_stable:
            full_frame_count += int(is_full_frame)
            failed_count += int(not is_full_frame)
    stable_count = len(positives) - len(unverified)
    has_real_objects = stable_count > config.max_stable_fraction_without_objects * len(positives)
    for count, min_fraction in (
        (failed_count, config.min_failed_fraction),
        (failed_count + full_frame_count, config.min_failed_or_full_frame_fraction),
    ):
        if count >= max(config.min_failed_count, min_fraction * len(positives)):
            return Hallucination(classes, len(positives), count, has_real_objects)
    return None


def find_hallucinations(
    teacher: Predictor,
    samples: Sequence[Sample],
    classes: Collection[str],
    conf: float,
    config: HallucinationConfig = _DEFAULT_CONFIG,
) -> list[Hallucination]:
    """Return the evidence against each head of a teacher whose detections are not of real objects.

    Args:
        teacher: The model to test.
        samples: The images to sample from. Their labels are not used.
        classes: The classes whose detections are tested.
        conf: The confidence threshold of those detections.
        config: The settings of the test.
    """
    paths = (sample.path for sample in shuffle_by_name(samples))
    readable = islice(read_available_images(paths, teacher.preprocessing.scaling), config.max_image_count)
    images = [_fit_to_input_size(pixels, teacher.preprocessing) for _, pixels in readable]
    detections = _detect_objects(teacher, images, conf)
    hallucinations = []
    names = iter(teacher.names)
    for class_count in teacher.head_class_counts:
        head_classes = tuple(name for name in islice(names, class_count) if name in classes)
        head_detections = (each[make_class_mask(each.names, head_classes)] for each in detections)
        positives = [pair for pair in zip(images, head_detections, strict=True) if len(pair[1])]
        if hallucination := _test_head(teacher, positives, head_classes, conf, config):
            hallucinations.append(hallucination)
    return hallucinations
