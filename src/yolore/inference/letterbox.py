"""Resizing and padding an image for a network, and mapping boxes back to the image."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from yolore.datasets.crops import compute_tile_windows
from yolore.datasets.images import compute_fitted_size, get_image_size, resize_image
from yolore.inference.tile_merging import Window
from yolore.structures.preprocessing import PAD_VALUE, Preprocessing
from yolore.structures.samples import Array, Detections


@dataclass(frozen=True, eq=False)
class LetterboxedTile:
    """One window of an image, resized and padded to a network input."""

    pixels: Array
    """(H, W, 3) RGB bytes."""
    window: Window
    padding: tuple[int, int]
    """The pixels added on the left and on top."""
    resized_size: tuple[int, int]
    """The width and height without the padding."""

    def restore_coordinates(self, detections: Detections) -> Detections:
        """Map `detections` from input pixels to window pixels. Boxes entirely in the padding are dropped."""
        window_size = np.subtract(self.window[2:], self.window[:2])
        corners = (detections.boxes.reshape(-1, 2, 2) - self.padding) * window_size / self.resized_size
        corners = corners.clip(0, window_size)
        visible_indices = np.flatnonzero((corners[:, 1] > corners[:, 0]).all(1))
        return Detections(corners.reshape(-1, 4), detections.scores, detections.names)[visible_indices]


def letterbox_image(
    pixels: Array, preprocessing: Preprocessing, input_size: tuple[int, int] | None
) -> Iterator[LetterboxedTile]:
    """Yield the network input for each tile that `preprocessing` cuts from the (H, W, 3) BGR `pixels`.

    `input_size` is a fixed width and height. If it is None, a tile is padded only to a multiple of the
    stride, so that its detections do not depend on the other images of its batch.
    """
    image_size = get_image_size(pixels)
    for x1, y1, x2, y2 in compute_tile_windows(image_size, preprocessing.tile or max(image_size)):
        window_size = x2 - x1, y2 - y1
        if input_size:
            width, height = input_size
            scale = min(width / window_size[0], height / window_size[1])
            resized_size = max(1, round(window_size[0] * scale)), max(1, round(window_size[1] * scale))
        else:
            resized_size = compute_fitted_size(window_size, preprocessing.imgsz)
            width, height = (side + -side % preprocessing.stride for side in resized_size)
        pad_x = width - resized_size[0]
        pad_y = height - resized_size[1]
        left, top = (pad_x // 2, pad_y // 2) if preprocessing.centred else (0, 0)
        rgb = cv2.cvtColor(resize_image(pixels[y1:y2, x1:x2], resized_size), cv2.COLOR_BGR2RGB)
        padded = cv2.copyMakeBorder(
            rgb, top, pad_y - top, left, pad_x - left, cv2.BORDER_CONSTANT, value=(PAD_VALUE,) * 3
        )
        yield LetterboxedTile(padded, (x1, y1, x2, y2), (left, top), resized_size)
