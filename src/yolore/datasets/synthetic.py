"""Synthetic images of coloured shapes, for the demo and for tests."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import yaml

from yolore.datasets.images import write_image
from yolore.structures.samples import Array, make_objects
from yolore.utils.files import write_bytes


def _make_polygon(vertex_count: int, inner_radius: float = 1.0) -> Array:
    """Return (`vertex_count`, 2) vertices whose radius alternates between 1 and `inner_radius`."""
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    return np.stack([np.sin(angles), -np.cos(angles)], 1) * np.resize([1, inner_radius], (vertex_count, 1))


SHAPES = {
    "disc": (_make_polygon(24), (60, 70, 230)),
    "square": (np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.85, (230, 130, 50)),
    "triangle": (_make_polygon(3) * 1.15, (80, 200, 70)),
    "star": (_make_polygon(10, 0.5) * 1.15, (40, 215, 245)),
    "diamond": (_make_polygon(4) * 1.1, (220, 90, 210)),
}
"""Each shape's outline and BGR colour."""


def generate_scene(rng: np.random.Generator, names: Sequence[str], size: int) -> tuple[Array, Array]:
    """Return a square BGR image of `size` pixels and its objects, generated with `rng`.

    `names` lists up to four keys of `SHAPES`. Each shape is drawn in a different quadrant.
    """
    background = cv2.resize(rng.uniform(30, 110, (4, 4, 3)), (size, size), interpolation=cv2.INTER_CUBIC)
    pixels = (background + rng.normal(0, 5, background.shape)).clip(0, 255).astype(np.uint8)
    boxes = []
    for name, quadrant in zip(names, rng.permutation(4), strict=False):
        outline, colour = SHAPES[name]
        radius = rng.uniform(0.12, 0.2) * size
        quadrant_origin = np.array(divmod(quadrant, 2)) * size / 2
        centre = quadrant_origin + rng.uniform(1.15 * radius, size / 2 - 1.15 * radius, 2)
        points = (centre + radius * outline).round().astype(np.int32)
        cv2.fillPoly(pixels, [points], (np.array(colour) + rng.uniform(-25, 25, 3)).tolist(), cv2.LINE_AA)
        boxes.append([*points.min(0), *np.minimum(points.max(0) + 1, size)])
    return pixels, make_objects(boxes, names)


def write_synthetic_dataset(
    directory: Path, classes: Sequence[str], train_count: int, val_count: int, size: int, seed: int
) -> Path:
    """Write a synthetic data set in the YOLO layout, and return `directory`.

    Args:
        directory: The output directory.
        classes: The keys of `SHAPES` to draw.
        train_count: The number of training images.
        val_count: The number of validation images.
        size: The side length of each image, in pixels.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    for split, count in ("train", train_count), ("val", val_count):
        for index in range(count):
            pixels, objects = generate_scene(rng, rng.choice(classes, rng.integers(1, 4)).tolist(), size)
            write_image(directory / "images" / split / f"{index:04}.png", pixels)
            rows = (
                [classes.index(name), *((box[:2] + box[2:]) / 2 / size), *((box[2:] - box[:2]) / size)]
                for box, name, *_ in objects
            )
            text = "".join(" ".join(f"{value:g}" for value in row) + "\n" for row in rows)
            write_bytes(directory / "labels" / split / f"{index:04}.txt", text.encode())
    settings = {"train": "images/train", "val": "images/val", "names": list(classes)}
    write_bytes(directory / "data.yaml", yaml.safe_dump(settings).encode())
    return directory
