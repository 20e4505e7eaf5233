"""Images that are decoded and resized once, and stored on the device, in host memory or on disk."""

import tempfile
from collections import OrderedDict
from collections.abc import Sequence
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yolore.datasets.images import compute_fitted_size, read_image, resize_image
from yolore.structures.preprocessing import PAD_VALUE, Preprocessing
from yolore.structures.samples import Array, Sample
from yolore.utils.console import log, show_progress, warn
from yolore.utils.errors import YoloreError
from yolore.utils.files import get_cache_directory, require_disk_space
from yolore.utils.hardware import count_available_cores, get_host_memory, prefetch_map

StorageTier = Literal["device", "host", "disk"]
_MAX_MEMORY_FRACTION = 0.35
"""The fraction of device or host memory that the images may occupy."""


def select_tier(byte_count: int, device: torch.device) -> StorageTier:
    """Return the fastest storage that holds `byte_count` bytes of images, for training on `device`."""
    if device.type == "cuda" and byte_count < _MAX_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
        return "device"
    if byte_count < _MAX_MEMORY_FRACTION * get_host_memory():
        return "device" if device.type == "cpu" else "host"
    return "disk"


class ImageCache:
    """The pixels of all images, concatenated into one (P, 3) RGB array. Pixel 0 has the padding colour."""

    def __init__(self, samples: Sequence[Sample], preprocessing: Preprocessing, device: torch.device) -> None:
        """Decode `samples` at the size of `preprocessing`, into the tier that suits `device`.

        An image that cannot be decoded causes a warning, and is left out of `readable_indices`.
        """
        self.samples, self.imgsz, self.device = samples, preprocessing.imgsz, device
        self._scaling = preprocessing.scaling
        self.sizes = np.array([compute_fitted_size(sample.size, self.imgsz) for sample in samples])
        """(N, 2) the width and height of each resized image."""
        self.starts = np.cumsum([1, *self.sizes.prod(1)])
        """(N + 1,) the offset of each image in `pixels`, and then P."""
        shape = int(self.starts[-1]), 3
        byte_count = shape[0] * 3
        self.tier = select_tier(byte_count, device)
        self.pixels: Array
        if self.tier == "disk":
            directory = get_cache_directory("images")
            require_disk_space(directory, byte_count, "the cache of decoded images")
            log(f"Caching {byte_count / 1e9:.1f} GB of decoded images in {directory} for this run")
            # The file is unlinked, so it is deleted when the process ends and can never be stale.
            with tempfile.TemporaryFile(dir=directory) as file:
                self.pixels = np.memmap(file, np.uint8, "w+", shape=shape)
        else:
            self.pixels = np.empty(shape, np.uint8)
        self.pixels[0] = PAD_VALUE
        indices_by_file = [
            list(group) for _, group in groupby(range(len(samples)), lambda i: samples[i].path)
        ]
        decoded = prefetch_map(self._decode_file, indices_by_file, count_available_cores())
        decoded_groups = show_progress(decoded, "Decoding", len(indices_by_file))
        self.readable_indices = np.array([index for indices in decoded_groups for index in indices], int)

    def get_pixels(self, index: int) -> Array:
        """Return a (height x width, 3) view of the image of sample `index`."""
        return self.pixels[self.starts[index] : self.starts[index + 1]]

    def _decode_file(self, indices: list[int]) -> list[int]:
        """Store the samples `indices`, which share one file. Return them, or none if it cannot be decoded."""
        try:
            image = read_image(self.samples[indices[0]].path, self._scaling)
        except YoloreError as error:
            warn(f"Skipped {error}")
            return []
        for index in indices:
            sample, (width, height) = self.samples[index], self.sizes[index].tolist()
            x, y = sample.crop_origin or (0, 0)
            crop = image[y : y + sample.size[1], x : x + sample.size[0]] if sample.crop_origin else image
            self.get_pixels(index)[:] = resize_image(crop, (width, height))[..., ::-1].reshape(-1, 3)
        return indices


class Upload(NamedTuple):
    """Images to copy from the host into a `DeviceImageCache`."""

    slot_indices: Tensor
    """(N,)."""
    pixels: Tensor
    """(N, slot size, 3)."""


class DeviceImageCache:
    """The pixels that a step reads: the whole `ImageCache` if it fits the device, or else an LRU cache."""

    def __init__(self, image_cache: ImageCache, slot_count: int) -> None:
        """Allocate `slot_count` images on the device, unless the tier of `image_cache` is `device`."""
        self._image_cache = image_cache
        self.slot_count = slot_count
        self._slot_size = image_cache.imgsz**2
        self._has_all_images = image_cache.tier == "device"
        self._slot_by_image: OrderedDict[int, int] = OrderedDict()
        if self._has_all_images:
            self.pixels = torch.from_numpy(image_cache.pixels).to(image_cache.device)
        else:
            shape = 1 + slot_count * self._slot_size, 3
            self.pixels = torch.full(shape, PAD_VALUE, dtype=torch.uint8, device=image_cache.device)

    def reserve_slots(self, image_indices: Array) -> tuple[Array, Upload | None]:
        """Return the offsets of `image_indices` in `pixels`, and the upload of the missing images.

        The offsets are valid once this upload and all earlier ones have been passed to `apply_upload`.
        """
        if self._has_all_images:
            return self._image_cache.starts[image_indices], None
        slots = self._slot_by_image
        requested = np.unique(image_indices).tolist()
        for image_index in requested:
            if image_index in slots:
                slots.move_to_end(image_index)
        missing = [image_index for image_index in requested if image_index not in slots]
        for image_index in missing:
            is_full = len(slots) == self.slot_count
            slots[image_index] = slots.popitem(last=False)[1] if is_full else len(slots)
        is_pinned = self._image_cache.device.type == "cuda"
        staging_buffer = torch.empty(
            (len(missing), self._slot_size, 3), dtype=torch.uint8, pin_memory=is_pinned
        )

        def copy_image(row: int) -> None:
            pixels = self._image_cache.get_pixels(missing[row])
            staging_buffer.numpy()[row, : len(pixels)] = pixels

        list(prefetch_map(copy_image, range(len(missing)), min(8, count_available_cores())))
        slot_indices = torch.tensor(
            [slots[index] for index in missing], dtype=torch.long, pin_memory=is_pinned
        )
        starts = 1 + self._slot_size * np.array([slots[index] for index in image_indices.ravel().tolist()])
        return starts.reshape(image_indices.shape), Upload(slot_indices, staging_buffer)

    def apply_upload(self, upload: Upload) -> None:
        """Copy the images of `upload` into their slots."""
        device = self._image_cache.device
        # Only CUDA keeps host memory alive during an asynchronous copy. MPS reads it freed (pytorch#189690).
        slot_indices, pixels = (tensor.to(device, non_blocking=device.type == "cuda") for tensor in upload)
        self.pixels[1:].view(self.slot_count, self._slot_size, 3).index_copy_(0, slot_indices, pixels)
