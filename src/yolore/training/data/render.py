"""Rendering of a step's augmented images from its `BatchSpec`, on the device."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor

from yolore.datasets.cutouts import paste_cutout
from yolore.structures.preprocessing import PAD_VALUE
from yolore.structures.tensors import Batch
from yolore.training.data.augment import IS_BEFORE_CENTER, Augmentation
from yolore.training.data.batch_spec import BatchSpec

_OUT_OF_BOUNDS_OFFSET = -(2**48)
"""Makes a pixel index negative. It is then clamped to pixel 0, which has the padding colour."""
_CPU_CHUNK_PIXEL_COUNT = 2**19


def warp_images(
    pixels: Tensor, starts: Tensor, sizes: Tensor, center: Tensor, scale: Tensor, imgsz: int
) -> Tensor:
    """Return (R, 3, S, S) mosaics from 0 to 255, by inverse mapping and bilinear sampling of the tiles.

    Args:
        pixels: The (P, 3) image cache.
        starts: The (R, 4) offsets of the tiles in `pixels`.
        sizes: The (R, 4, 2) widths and heights of the tiles.
        center: The (R, 2) output points where the tiles meet.
        scale: The (R, 2) scale factors, negative for a mirrored axis.
        imgsz: The output size S.
    """
    pixel_centres = torch.arange(imgsz, device=pixels.device) + 0.5
    source = (pixel_centres - center[..., None]) / scale[..., None] - 0.5
    low = source.floor()
    x_weights, y_weights = (source - low).unbind(1)
    widths = sizes[..., :1]
    heights = sizes[..., 1:]

    def compute_offsets(
        position: Tensor, lengths: Tensor, stride: Tensor | int, start: Tensor | int
    ) -> Tensor:
        """Return (R, 4, S): one axis's term of each tile's pixel index. The mapping is separable."""
        local = torch.where(position[:, None] < 0, position[:, None] + lengths, position[:, None])
        return torch.where((local >= 0) & (local < lengths), start + local * stride, _OUT_OF_BOUNDS_OFFSET)

    def gather_pixels(x: Tensor, y: Tensor) -> Tensor:
        is_right = x >= 0
        is_below = y >= 0
        columns = compute_offsets(x, widths, 1, 0)
        columns = torch.where(is_right[:, None], columns[:, 1::2], columns[:, ::2])
        rows = compute_offsets(y, heights, widths, starts[..., None])
        rows = torch.where(is_below[:, None], rows[:, 2:], rows[:, :2])
        index = torch.where(is_right[:, None], rows[:, 1, :, None], rows[:, 0, :, None])
        index += torch.where(is_below[..., None], columns[:, 1, None], columns[:, 0, None])
        values = pixels.index_select(0, index.clamp_(min=0).flatten()).view(-1, imgsz, imgsz, 3)
        return values.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)

    x, y = low.long().unbind(1)
    top = gather_pixels(x, y).lerp_(gather_pixels(x + 1, y), x_weights[:, None, None])
    bottom = gather_pixels(x, y + 1).lerp_(gather_pixels(x + 1, y + 1), x_weights[:, None, None])
    return top.lerp_(bottom, y_weights[:, None, :, None])


def warp_images_with_opencv(
    pixels: Tensor, starts: Tensor, sizes: Tensor, center: Tensor, scale: Tensor, imgsz: int
) -> Tensor:
    """Return `warp_images(pixels, starts, sizes, center, scale, imgsz)` rounded to integers.

    On a CPU it takes a tenth of the time.
    """
    cache = pixels.numpy()
    images = np.empty((len(starts), imgsz, imgsz, 3), np.uint8)
    for row, (tile_sizes, row_scale) in enumerate(zip(sizes.numpy(), scale.numpy(), strict=True)):
        canvas_center = (tile_sizes * IS_BEFORE_CENTER).max(0)
        canvas_width, canvas_height = canvas_center + (tile_sizes * (1 - IS_BEFORE_CENTER)).max(0)
        canvas = np.full((canvas_height, canvas_width, 3), PAD_VALUE, np.uint8)
        corners = canvas_center - tile_sizes * IS_BEFORE_CENTER
        for start, (width, height), (x, y) in zip(starts[row].tolist(), tile_sizes, corners, strict=True):
            canvas[y : y + height, x : x + width] = cache[start : start + width * height].reshape(
                height, width, 3
            )
        shift = (0.5 - center[row].numpy()) / row_scale - 0.5 + canvas_center
        inverse = np.column_stack([np.diag(1 / row_scale), shift])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(canvas, inverse, (imgsz, imgsz), images[row], flags, borderValue=(PAD_VALUE,) * 3)
    return (
        torch.from_numpy(images).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    )


def blend_cutouts(images: Tensor, cutouts: Tensor, starts: Tensor, sizes: Tensor, boxes: Tensor) -> Tensor:
    """Alpha-blend cutouts into `images` in place, and return `images`.

    Args:
        images: (B, 3, S, S) from 0 to 255.
        cutouts: The (P, 4) RGBA pixels of all cutouts.
        starts: The (B, K) offsets in `cutouts` for each image's K slots.
        sizes: The (B, K, 2) stored widths and heights, negative for a mirrored axis.
        boxes: The (B, K, 4) destinations, which must not overlap within an image.
    """
    imgsz = images.shape[-1]
    pixel_centres = torch.arange(imgsz, device=images.device) + 0.5
    box_start, box_end = boxes[..., :2, None], boxes[..., 2:, None]
    lengths = sizes.abs()[..., None]
    fractions = (pixel_centres - box_start) / (box_end - box_start).clamp(min=1)
    is_inside = (fractions > 0) & (pixel_centres < box_end)
    fractions = torch.where(sizes[..., None] < 0, 1 - fractions, fractions)
    source = torch.minimum((fractions * lengths - 0.5).clamp(min=0), lengths - 1)
    low = source.long()
    high = torch.minimum(low + 1, lengths - 1)

    # The boxes are disjoint, so the product of the row and column masks gives the slot that covers a pixel.
    slot_numbers = torch.arange(1, boxes.shape[1] + 1, device=images.device)[:, None]
    slots = ((is_inside[:, :, 1] * slot_numbers).mT.float() @ is_inside[:, :, 0].float()).round().long()
    is_covered = slots > 0
    slots = (slots - 1).clamp_(min=0)

    def gather_x(values: Tensor) -> Tensor:
        return values[:, :, 0].gather(1, slots)

    def gather_y(values: Tensor) -> Tensor:
        return values[:, :, 1].mT.gather(2, slots)

    left, right, x_weights = gather_x(low), gather_x(high), gather_x(source - low)[..., None]

    def interpolate_row(rows: Tensor) -> Tensor:
        offsets = gather_y(starts[..., None, None] + rows * lengths[:, :, :1])
        left_values, right_values = (
            cutouts.index_select(0, ((offsets + x) * is_covered).flatten()).view(*slots.shape, 4).float()
            for x in (left, right)
        )
        return left_values.lerp_(right_values, x_weights)

    rgba = interpolate_row(low).lerp_(interpolate_row(high), gather_y(source - low)[..., None])
    rgba = rgba.permute(0, 3, 1, 2)
    return images.lerp_(rgba[:, :3], rgba[:, 3:] * is_covered[:, None] / 255)


def blend_cutouts_with_opencv(
    images: Tensor, cutouts: Tensor, starts: Tensor, sizes: Tensor, boxes: Tensor
) -> Tensor:
    """Compute `blend_cutouts(images, cutouts, starts, sizes, boxes)` on a CPU, for covered pixels only."""
    for row, slot in boxes[..., 2].nonzero().tolist():
        start, (width, height) = int(starts[row, slot]), sizes[row, slot].tolist()
        cutout = cutouts.numpy()[start : start + abs(width * height)].reshape(abs(height), abs(width), 4)
        mirrored = cutout[:: np.sign(height), :: np.sign(width)]
        paste_cutout(images[row].permute(1, 2, 0).numpy(), mirrored, boxes[row, slot].tolist())
    return images


def apply_colour_jitter(images: Tensor, colour: Tensor) -> Tensor:
    """Rotate the hue about the grey axis, then scale the HSV saturation and value.

    `images` are (B, 3, S, S) from 0 to 255, and `colour` is `Transform.colour`. The result is from 0 to 1.
    """
    hue, saturation, value = colour[:, :3, None, None, None].unbind(1)
    cosine_term = (1 - hue.cos()) / 3
    sine_term = hue.sin() / math.sqrt(3)
    rotated = (images * (hue.cos() + cosine_term)).addcmul_(images.roll(1, 1), cosine_term + sine_term)
    rotated = rotated.addcmul_(images.roll(-1, 1), cosine_term - sine_term).clamp_(1e-6, 255)
    max_channel = rotated.amax(1, keepdim=True)
    min_channel = rotated.amin(1, keepdim=True)
    saturation_gain = torch.minimum(saturation, max_channel / (max_channel - min_channel))
    value_gain = torch.minimum(value / 255, max_channel.reciprocal())
    offset = max_channel * (1 - saturation_gain) * value_gain
    return torch.addcmul(offset, rotated, saturation_gain * value_gain).clamp_(0, 1)


def render_batch(
    pixels: Tensor, spec: BatchSpec, imgsz: int, augmentation: Augmentation, cutouts: Tensor | None = None
) -> Batch:
    """Render a batch on the device, with no host synchronisation.

    Args:
        pixels: The (P, 3) image cache.
        spec: The sampled geometry, colours and labels.
        imgsz: The side length of the output images.
        augmentation: The settings that `spec` was sampled with. Disabled operations are skipped.
        cutouts: The sampler's (P, 4) RGBA pixels, if copy-paste is enabled.
    """
    batch_size = len(spec.mixup_weight)
    uses_opencv = pixels.is_cpu and not torch.compiler.is_compiling()
    warp = warp_images_with_opencv if uses_opencv else warp_images
    blend = blend_cutouts_with_opencv if uses_opencv else blend_cutouts

    def warp_rows(rows: slice, is_overlay: bool) -> Tensor:
        geometry = spec.pixel_starts, spec.tile_sizes, spec.mosaic_center, spec.scale
        starts, sizes, center, scale = (
            (x[batch_size:] if is_overlay else x[:batch_size])[rows] for x in geometry
        )
        return warp(pixels, starts, sizes, center, scale, imgsz)

    def render_rows(rows: slice) -> Tensor:
        images = warp_rows(rows, is_overlay=False)
        if augmentation.mixup:
            images = images.lerp_(warp_rows(rows, is_overlay=True), spec.mixup_weight[rows, None, None, None])
        if cutouts is not None:
            images = blend(
                images, cutouts, spec.paste_starts[rows], spec.paste_sizes[rows], spec.paste_boxes[rows]
            )
        colour = spec.colour[rows]
        if augmentation.hsv_h or augmentation.hsv_s or augmentation.hsv_v:
            images = apply_colour_jitter(images, colour)
        else:
            images = images.div_(255)
        if augmentation.noise:
            noise = torch.randn_like(images[:, :1] if augmentation.has_grey_noise else images)
            images = images.addcmul_(noise, colour[:, 3, None, None, None]).clamp_(0, 1)
        return images.contiguous(memory_format=torch.channels_last)

    # A CPU is fastest on chunks of images that fit its cache.
    chunk_size = max(1, _CPU_CHUNK_PIXEL_COUNT // imgsz**2) if pixels.is_cpu else batch_size
    chunks = [render_rows(slice(start, start + chunk_size)) for start in range(0, batch_size, chunk_size)]
    return Batch(
        images=torch.cat(chunks),
        boxes=spec.boxes,
        labels=spec.labels,
        image_indices=spec.image_indices,
        is_valid=spec.is_valid,
        is_ignored=spec.is_ignored,
        mosaic_center=spec.mosaic_center[:batch_size],
        annotated=spec.annotated,
        is_replayed=spec.is_replayed,
        is_mosaic_off=spec.is_mosaic_off,
        progress=spec.progress,
        sample_data=spec.sample_data,
    )
