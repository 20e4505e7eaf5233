"""Drawing boxes on BGR images, and arranging thumbnails in a contact sheet."""

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np

from yolore.datasets.images import compute_fitted_size, get_image_size, resize_image
from yolore.structures.samples import Array

_FONT = cv2.FONT_HERSHEY_SIMPLEX
CELL_SIZE = 272
"""The side length of one contact sheet cell, in pixels."""
_CELL_GAP = 4


def _get_class_colour(index: int) -> tuple[int, ...]:
    """Return the colour of class `index`. Golden-ratio hue steps keep consecutive classes distinct."""
    hue = index * 0.618 % 1
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.65, 1))


def draw_boxes(
    pixels: Array,
    boxes: Array,
    names: Sequence[str] | Array,
    classes: Sequence[str],
    scores: Array | None = None,
    track_ids: Array | None = None,
) -> Array:
    """Return a copy of `pixels` with labelled boxes. The first box is drawn on top.

    Args:
        pixels: An (H, W, 3) BGR image.
        boxes: (N, 4) boxes in pixels.
        names: The class name of each box.
        classes: All class names. A name's index in this list selects its colour.
        scores: (N,) confidences to display.
        track_ids: (N,) track ids to display. Negative ids are omitted.
    """
    canvas = pixels.copy()
    thickness = max(1, round(min(get_image_size(pixels)) / 500))
    font_scale = 0.42 * thickness
    for index in reversed(range(len(names))):
        x1, y1, x2, y2 = boxes[index].round().astype(int).tolist()
        colour = _get_class_colour(classes.index(names[index]))
        text = names[index]
        if scores is not None:
            text = f"{text} {scores[index]:.2f}"
        if track_ids is not None and track_ids[index] >= 0:
            text = f"#{track_ids[index]} {text}"
        (width, height), baseline = cv2.getTextSize(text, _FONT, font_scale, thickness)
        left = max(min(x1, canvas.shape[1] - width - 2), 0)
        top = max(y1 - height - baseline - 2, 0)
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, thickness + 1)
        cv2.rectangle(
            canvas, (left, top), (left + width + 2, top + height + baseline + 1), colour, cv2.FILLED
        )
        cv2.putText(
            canvas, text, (left + 1, top + height + 1), _FONT, font_scale, (0, 0, 0), thickness, cv2.LINE_AA
        )
    return canvas


def draw_thumbnail(
    pixels: Array,
    boxes: Array,
    names: Sequence[str] | Array,
    classes: Sequence[str],
    scores: Array | None = None,
) -> Array:
    """Return `pixels` resized to fit a contact sheet cell, with labelled boxes.

    `boxes` are in the original image's pixels. `names`, `classes` and `scores` are as in `draw_boxes`.
    """
    size = compute_fitted_size(get_image_size(pixels), CELL_SIZE)
    scale = np.tile(np.divide(size, get_image_size(pixels)), 2)
    return draw_boxes(resize_image(pixels, size), boxes * scale, names, classes, scores)


def make_contact_sheet(cells: Sequence[Array], column_count: int = 4) -> Array:
    """Arrange `cells`, images of at most `CELL_SIZE` a side, on a white grid of `column_count` columns."""
    row_count = math.ceil(len(cells) / column_count)
    pitch = CELL_SIZE + _CELL_GAP
    canvas = np.full((row_count * pitch - _CELL_GAP, column_count * pitch - _CELL_GAP, 3), 255, np.uint8)
    for index, cell in enumerate(cells):
        row, column = divmod(index, column_count)
        width, height = get_image_size(cell)
        top = row * pitch + (CELL_SIZE - height) // 2
        left = column * pitch + (CELL_SIZE - width) // 2
        canvas[top : top + height, left : left + width] = cell
    return canvas
