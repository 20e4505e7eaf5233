"""Construction of samples from annotations, with the same validation and repairs for every format."""

import math
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolore.datasets.dataset import Problem
from yolore.datasets.images import ImageHeader, read_header
from yolore.datasets.shapes import Box
from yolore.structures.outlines import Outline, clip_outline
from yolore.structures.samples import ObjectKind, Sample, make_objects
from yolore.utils.errors import YoloreError

NORMALIZED_SIZE = 1, 1
"""The `stated_size` of boxes whose coordinates are normalized to the image (0 to 1)."""
_NUMBER_TYPES = str, int, float
_ROUNDING_TOLERANCE = 0.05
"""The distance in pixels by which a box may exceed the image due to rounding, without being reported."""


class Annotation(NamedTuple):
    """One object as stated in its label file, before any repair."""

    name: str
    box: Box
    kind: ObjectKind = ObjectKind.OBJECT
    line: int | None = None
    area: float | None = None
    outline: Outline | None = None


def parse_class_name(value: object, location: str) -> str:
    """Return `value` as a class name, with Unicode composition and whitespace normalized.

    Raises `YoloreError`, prefixed with `location`, if it is empty or contains a control character.
    """
    if not isinstance(value, str | int) or not str(value).strip():
        raise YoloreError(f"{location}: a class has no name")
    name = " ".join(unicodedata.normalize("NFC", str(value)).split())
    if min(name) < " ":
        raise YoloreError(f"{location}: the class name {name!r} contains a control character")
    return sys.intern(name)


def parse_number(value: object, location: str) -> float:
    """Return `value` as a finite float. Otherwise raise `YoloreError`, prefixed with `location`."""
    if not isinstance(value, _NUMBER_TYPES):
        raise YoloreError(f"{location}: expected a number, not {type(value).__name__}")
    try:
        number = float(value)
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        hint = "; use a decimal point, and spaces between values" if set(str(value)) & {",", ";"} else ""
        raise YoloreError(f"{location}: {str(value)[:40]!r} is not a number{hint}")
    return number


def is_normalized_box(box: Box) -> bool:
    """Return whether `box`, which is expected in pixels, appears to be normalized to the range 0 to 1."""
    x1, y1, x2, y2 = box
    return x2 < 1.05 and y2 < 1.05 and x1 < x2 and y1 < y2 and box != (0, 0, 1, 1)


def _apply_orientation(annotation: Annotation, header: ImageHeader) -> Annotation:
    """Transform `annotation` from stored to displayed coordinates, for EXIF orientations 5 to 8."""
    width, height = header.size
    y1, x1, y2, x2 = annotation.box
    flips_x = header.orientation in (6, 7)
    flips_y = header.orientation in (7, 8)
    if flips_x:
        x1, x2 = width - x2, width - x1
    if flips_y:
        y1, y2 = height - y2, height - y1
    outline = tuple(abs(part[:, ::-1] - np.array([flips_x, flips_y])) for part in annotation.outline or ())
    return annotation._replace(box=(x1, y1, x2, y2), outline=outline or None)


def _scale_annotations(annotations: Sequence[Annotation], scale_x: float, scale_y: float) -> list[Annotation]:
    scaled = []
    for name, (x1, y1, x2, y2), kind, line, _, outline in annotations:
        box = x1 * scale_x, y1 * scale_y, x2 * scale_x, y2 * scale_y
        scaled.append(Annotation(name, box, kind, line, None, outline))
    return scaled


@dataclass
class SampleBuilder:
    """Builds the samples of one data set, and records the problems found and the files used."""

    require_images: bool = True
    """If false, an image is not opened when its label file states its size."""
    problems: list[Problem] = field(default_factory=list)
    used_files: set[Path] = field(default_factory=set)
    """The files that have been read, or that a problem already reports."""
    missing_label_count: int = 0
    """The number of images that were read as background because they have no label file."""
    model_labelled_files: set[Path] = field(default_factory=set)
    """The label files that a model wrote. Their objects get `is_model_labelled`."""

    def add_problem(self, kind: str, file: Path, detail: str, line: int | None = None) -> None:
        """Record a problem, and mark its file as used.

        Args:
            kind: The problem category, such as `clipped box`.
            file: The affected file or directory.
            detail: A description for the user.
            line: The 1-based line number in `file`, if known.
        """
        self.problems.append(Problem(kind, str(file), detail, line))
        self.used_files.add(file)

    def build_sample(
        self,
        image: Path,
        label_file: Path,
        annotations: Sequence[Annotation],
        stated_size: tuple[float, float] | None = None,
        id: int | str | None = None,
    ) -> Sample | None:
        """Return the sample for `image` with repaired labels, or None if the image is unreadable.

        Args:
            image: The image file.
            label_file: The file that contains `annotations`, which problems refer to.
            annotations: The objects as stated in `label_file`.
            stated_size: The width and height that the box coordinates refer to, or `NORMALIZED_SIZE`. None
                means the actual image size.
            id: The image's id in a COCO file.
        """
        self.used_files.update((image, label_file))
        if stated_size and min(stated_size) <= 0:
            stated_size = None
        if stated_size and stated_size != NORMALIZED_SIZE and not self.require_images:
            header = ImageHeader((round(stated_size[0]), round(stated_size[1])))
        else:
            try:
                header = read_header(image)
            except YoloreError as error:
                self.problems.append(Problem.from_image_error(image, error))
                return None
        if header.has_more_pages:
            self.add_problem("unused pages", image, "only its first page or frame is read")
        if annotations:
            annotations = self._fit_to_image(annotations, stated_size, header, label_file, image)
        repaired = list(self._clip_and_filter(annotations, header.size, label_file, image))
        objects = make_objects(
            [item.box for item in repaired],
            [item.name for item in repaired],
            [item.kind for item in repaired],
            is_model_labelled=label_file in self.model_labelled_files,
        )
        for row, annotation in enumerate(repaired):
            if annotation.area:
                objects["area"][row] = annotation.area
            if annotation.outline:
                objects["outline"][row] = annotation.outline
        return Sample(image, header.size, objects, id=id)

    def _fit_to_image(
        self,
        annotations: Sequence[Annotation],
        stated_size: tuple[float, float] | None,
        header: ImageHeader,
        label_file: Path,
        image: Path,
    ) -> Sequence[Annotation]:
        """Return `annotations` in the pixel coordinates of the image after EXIF rotation."""
        width, height = header.size
        if stated_size == NORMALIZED_SIZE:
            return _scale_annotations(annotations, width, height)
        if all(is_normalized_box(annotation.box) for annotation in annotations):
            detail = f"the boxes in {image.name} are fractions, not pixels, and were scaled to the image"
            self.add_problem("fractional boxes", label_file, detail)
            return _scale_annotations(annotations, width, height)
        if stated_size is None or stated_size == header.size:
            return annotations
        stated_width, stated_height = stated_size
        size_mismatch = (
            f"{image.name} is {width}x{height} and its labels state {stated_width:g}x{stated_height:g}"
        )
        if stated_size == (height, width) and header.orientation > 4:
            self.add_problem(
                "rotated labels",
                label_file,
                f"{size_mismatch}; the boxes were rotated by its EXIF orientation",
            )
            return [_apply_orientation(annotation, header) for annotation in annotations]
        if not math.isclose(width / stated_width, height / stated_height, rel_tol=0.02):
            self.add_problem(
                "wrong image size", label_file, f"{size_mismatch}; the boxes were left unchanged"
            )
            return annotations
        self.add_problem("resized image", label_file, f"{size_mismatch}; the boxes were scaled")
        return _scale_annotations(annotations, width / stated_width, height / stated_height)

    def _clip_and_filter(
        self, annotations: Sequence[Annotation], size: tuple[int, int], label_file: Path, image: Path
    ) -> Iterator[Annotation]:
        """Yield `annotations` clipped to the image `size`, without empty and duplicate boxes."""
        width, height = size
        seen_keys = set()

        def report_problem(kind: str, annotation: Annotation, cause: str) -> None:
            self.add_problem(kind, label_file, f"{annotation.name} in {image.name} {cause}", annotation.line)

        for annotation in annotations:
            x1, y1, x2, y2 = annotation.box
            box = annotation.box
            overflow = max(-x1, -y1, x2 - width, y2 - height)
            if overflow > 0:
                box = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            key = annotation.name, annotation.kind, box
            if box[2] <= box[0] or box[3] <= box[1]:
                report_problem("dropped box", annotation, "has no area inside the image")
            elif key in seen_keys:
                report_problem("dropped box", annotation, "duplicates an earlier box")
            else:
                if overflow > _ROUNDING_TOLERANCE:
                    report_problem("clipped box", annotation, "extends outside the image")
                seen_keys.add(key)
                if overflow > 0:
                    outline = clip_outline(annotation.outline, annotation.box, box)
                    yield annotation._replace(box=box, outline=outline)
                else:
                    yield annotation
