"""Images and a teacher for the tests of hallucinated detections."""

from pathlib import Path

import numpy as np

from support.toy_onnx import write_constant_model
from yolore.datasets.images import write_image

CORNER_BOX = 14, 14, 20, 20
"""Centre x, centre y, width and height."""


def write_red_square_images():
    """Write 10 unlabelled images with one red square each, and return their directory."""
    for index in range(10):
        pixels = np.full((64, 64, 3), 40, np.uint8)
        y, x = (8 + 8 * cell for cell in divmod(index, 5))
        pixels[y : y + 8, x : x + 8] = 0, 0, 255
        write_image(Path(f"photos/{index}.png"), pixels)
    return Path("photos")


def write_corner_detector(names, score=0.9):
    """Write an ONNX file that reports the first of `names` in the corner of any image."""
    output = np.zeros((4 + len(names), 84))
    output[:5, 0] = *CORNER_BOX, score
    return write_constant_model(output, {"names": repr(dict(enumerate(names))), "task": "detect"})
