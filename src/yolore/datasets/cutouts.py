"""Cutouts: objects separated from their backgrounds by an alpha mask, to be pasted into other images."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import cv2
import numpy as np

from yolore.datasets.images import compute_fitted_size, get_image_size, resize_image
from yolore.structures.box_arrays import compute_intersection, compute_ioa
from yolore.structures.samples import Array, ObjectKind, Sample

MIN_CUTOUT_SIDE = 6
"""In pixels at the model's input size. A smaller cutout would consist mostly of its mask's blurred edge."""
_MAX_NEIGHBOUR_FRACTION = 0.5
"""A box that contains more than this fraction of another object would paste that object unlabelled."""
_GRABCUT_SIZE = 56
_MAX_GRABCUT_SCALE = 1.5
_GRABCUT_MARGIN = 0.2
"""The width of the background that GrabCut samples around a box, as a fraction of the box's long side."""
_GRABCUT_ITERATIONS = 2
_MIN_MASK_AREA = 0.25
_MIN_MASK_EXTENT = 0.6
"""The minimum fraction of both box sides that an estimated mask must span, so that the box stays tight."""
_SUBPIXEL_BITS = 4
_REGION_ATTEMPTS = 16


class ObjectIndex(NamedTuple):
    """The position of one object in a sequence of samples."""

    sample_index: int
    row: int
    """The index in the sample's `objects`."""


def select_objects(
    rng: np.random.Generator, samples: Sequence[Sample], classes: Sequence[str], imgsz: int, max_count: int
) -> list[ObjectIndex]:
    """Select random objects that are suitable for pasting, in round-robin order over the classes.

    Args:
        rng: The random generator.
        samples: The images to select from.
        classes: The classes to select.
        imgsz: The length in pixels to which each image's long side is resized.
        max_count: The maximum number of objects to return.
    """
    indices_by_class: dict[str, list[ObjectIndex]] = {name: [] for name in classes}
    for sample_index in rng.permutation(len(samples)).tolist():
        sample = samples[sample_index]
        boxes = sample.objects["box"]
        short_sides = (boxes[:, 2:] - boxes[:, :2]).min(1) * imgsz / max(sample.size)
        is_eligible = (short_sides >= MIN_CUTOUT_SIDE) & (sample.objects["kind"] == ObjectKind.OBJECT.value)
        for row in np.flatnonzero(is_eligible).tolist():
            selected = indices_by_class.get(sample.objects["name"][row])
            if selected is None or len(selected) >= max_count:
                continue
            if np.count_nonzero(compute_ioa(boxes, boxes[row]) > _MAX_NEIGHBOUR_FRACTION) == 1:
                selected.append(ObjectIndex(sample_index, row))
    shuffled = [[indices[i] for i in rng.permutation(len(indices))] for indices in indices_by_class.values()]
    return [index for index in chain(*zip_longest(*shuffled)) if index is not None][:max_count]


def rasterize_outline(outline: Sequence[Array], size: tuple[int, int]) -> Array:
    """Return the (height, width) uint8 mask of `outline`, which is normalized to `size` (width, height)."""
    mask = np.zeros(size[::-1], np.uint8)
    for polygon in outline:
        points = ((polygon * size - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)
        cv2.fillPoly(mask, [points], 255, cv2.LINE_8, _SUBPIXEL_BITS)
    return mask


def estimate_mask(pixels: Array, box: Sequence[int]) -> Array | None:
    """Segment the object in `box` of the (H, W, 3) `pixels` with GrabCut (Rother et al. 2004).

    Returns a uint8 mask with the size of `box`, or None if the estimate does not span the box.
    """
    x1, y1, x2, y2 = box
    long_side = max(x2 - x1, y2 - y1)
    margin = round(_GRABCUT_MARGIN * long_side) + 2
    left, top = max(x1 - margin, 0), max(y1 - margin, 0)
    region = pixels[top : y2 + margin, left : x2 + margin]
    # GrabCut's run time is superlinear in the area, and a low-resolution mask is sufficient.
    resize_factor = min(_GRABCUT_SIZE / long_side, _MAX_GRABCUT_SCALE)
    size = compute_fitted_size(get_image_size(region), round(resize_factor * max(region.shape[:2])))
    scale = np.tile(np.divide(size, get_image_size(region)), 2)
    scaled_box = ((np.array(box) - [left, top, left, top]) * scale).round().astype(int)
    window = np.s_[scaled_box[1] : scaled_box[3], scaled_box[0] : scaled_box[2]]
    labels = np.full(size[::-1], cv2.GC_BGD, np.uint8)
    labels[window] = cv2.GC_PR_FGD
    if labels.all() or not labels.any():
        return None
    cv2.setRNGSeed(0)
    background_model, foreground_model = np.zeros((2, 1, 65))
    resized = resize_image(np.ascontiguousarray(region), size)
    cv2.grabCut(
        resized,
        labels,
        (0, 0, 0, 0),
        background_model,
        foreground_model,
        _GRABCUT_ITERATIONS,
        cv2.GC_INIT_WITH_MASK,
    )
    mask = labels[window] & 1
    if mask.mean() < _MIN_MASK_AREA or min(mask.any(0).mean(), mask.any(1).mean()) < _MIN_MASK_EXTENT:
        return None
    return resize_image(255 * mask, (x2 - x1, y2 - y1))


def extract_cutout(pixels: Array, box: Array, outline: Sequence[Array] | None) -> tuple[Array, bool]:
    """Return the (h, w, 4) cutout of `box` in the (H, W, 3) `pixels`, and whether it has an object mask.

    The alpha channel is `outline` if given, else a GrabCut estimate, and the entire box if that fails.
    """
    x1, y1, x2, y2 = corners = box.round().astype(int).clip(0, get_image_size(pixels) * 2).tolist()
    crop = pixels[y1:y2, x1:x2]
    mask = rasterize_outline(outline, get_image_size(crop)) if outline else estimate_mask(pixels, corners)
    alpha = np.full(crop.shape[:2], 255, np.uint8) if mask is None else cv2.GaussianBlur(mask, (3, 3), 0)
    return np.dstack([crop, alpha]), mask is not None


def find_empty_region(
    rng: np.random.Generator, size: Sequence[int], scene_size: Sequence[int], boxes: Array
) -> Array | None:
    """Return a random (4,) integer box that intersects none of `boxes`, or None if no attempt succeeds.

    Args:
        rng: The random generator.
        size: The width and height of the region.
        scene_size: The width and height of the image that must contain it.
        boxes: The (N, 4) boxes to avoid.
    """
    max_offset = np.subtract(scene_size, size)
    if max_offset.min() < 0:
        return None
    corners = rng.integers(max_offset + 1, size=(_REGION_ATTEMPTS, 2))
    regions = np.hstack([corners, corners + size])
    empty_regions = regions[~compute_intersection(regions[:, None], boxes).any(1)]
    return empty_regions[0] if len(empty_regions) else None


def make_background_cutout(
    rng: np.random.Generator, cutout: Array, pixels: Array, boxes: Array
) -> Array | None:
    """Return a negative example with the blending edge of `cutout`, or None if no empty region is found.

    Args:
        rng: The random generator.
        cutout: The (h, w, 4) cutout whose size and alpha channel are reused.
        pixels: The (H, W, 3) image that provides the colour channels.
        boxes: The (N, 4) object boxes in `pixels`, which are avoided.
    """
    region = find_empty_region(rng, get_image_size(cutout), get_image_size(pixels), boxes)
    if region is None:
        return None
    x1, y1, x2, y2 = region
    return np.dstack([pixels[y1:y2, x1:x2], cutout[..., 3]])


def paste_cutout(canvas: Array, cutout: Array, box: Sequence[int]) -> None:
    """Blend the (h, w, 4) `cutout`, resized to the integer `box`, into the (H, W, 3) `canvas` in place."""
    x1, y1, x2, y2 = box
    patch = resize_image(np.ascontiguousarray(cutout), (x2 - x1, y2 - y1)).astype(np.float32)
    target = canvas[y1:y2, x1:x2]
    target[:] = target + (patch[..., :3] - target) * (patch[..., 3:] / 255)
