"""The rows of YOLO text labels: boxes, polygons, and boxes with keypoints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from yolore.datasets.documents import read_lines
from yolore.datasets.readers.index import ImageEntry
from yolore.datasets.sample_builder import NORMALIZED_SIZE, Annotation, SampleBuilder, parse_number
from yolore.datasets.shapes import compute_polygon_box, make_centred_box
from yolore.structures.outlines import make_outline
from yolore.utils.errors import YoloreError

_MAX_NORMALIZED_COORDINATE = 1.5
_MAX_BOX_ROW_LENGTH = 6
"""The length of a row with a class id, a box, and a confidence or track id. Longer rows contain points."""
_MAX_SAMPLED_ROWS = 300


def parse_row(row: Sequence[float], classes: Mapping[int, str], location: str, line: int) -> Annotation:
    """Convert one YOLO row to an annotation. Raises `YoloreError` if it is invalid.

    Args:
        row: A class id, a normalized box or polygon, and optionally a confidence or track id.
        classes: The class name of each id.
        location: The prefix of error messages.
        line: The row's line number.
    """
    class_id, *values = row
    if not class_id.is_integer() or int(class_id) not in classes:
        has_gaps = max(classes, default=-1) >= len(classes)
        ids = ", ".join(map(str, classes))[:200] if has_gaps else f"0 to {len(classes) - 1}"
        raise YoloreError(f"{location}: class id {class_id:g} is not among the ids {ids}")
    if len(values) < 4:
        raise YoloreError(f"{location}: {len(row)} values, but a box has 5: class, x, y, width, height")
    extra_value = values.pop() if len(values) % 2 else 0.0
    if max(map(abs, values)) > _MAX_NORMALIZED_COORDINATE:
        raise YoloreError(
            f"{location}: pixel coordinates, but YOLO labels require fractions of the image's size"
        )
    if extra_value < 0 or (extra_value > 1 and not extra_value.is_integer()):
        raise YoloreError(
            f"{location}: the last value, {extra_value:g}, is not a confidence; "
            "give a rotated box by its four corners"
        )
    if len(values) == 4:
        return Annotation(classes[int(class_id)], make_centred_box(*values), line=line)
    box = compute_polygon_box(values)
    return Annotation(classes[int(class_id)], box, line=line, outline=make_outline([values], box))


def _read_rows(path: Path) -> Iterator[tuple[int, list[float]]]:
    for line, text in read_lines(path):
        if not text.startswith("#"):
            location = f"{path}:{line}"
            yield line, [parse_number(field, location) for field in text.split()]


class _KeypointEvidence(Enum):
    """Whether one row supports or contradicts the interpretation of rows as a box with keypoints."""

    FOR = auto()
    AGAINST = auto()
    NEITHER = auto()


def _classify_row(values: Sequence[float], dimensions: int) -> _KeypointEvidence:
    """Test whether `values`, a row without its class id, are a box with keypoints.

    A keypoint is x and y, followed by its visibility if `dimensions` is 3.
    """
    keypoint_count, remainder = divmod(len(values) - 4, dimensions)
    if not keypoint_count or remainder > 1:
        return _KeypointEvidence.AGAINST
    centre = np.array(values[:2])
    size = np.array(values[2:4])
    points = np.reshape(values[4 : 4 + keypoint_count * dimensions], (keypoint_count, dimensions))
    if size.min() <= 0 or (centre - size / 2).min() < -0.05 or (centre + size / 2).max() > 1.05:
        return _KeypointEvidence.AGAINST
    if len(values) in (8, 9) and np.allclose(centre + values[4:6], size + values[6:8], atol=1e-3):
        return _KeypointEvidence.AGAINST  # The four corners of a rotated box.
    if dimensions == 3 and not remainder and np.isin(points[:, 2], (0, 1, 2)).all():
        return _KeypointEvidence.FOR
    visible_points = points[points[:, :2].max(1) > 0, :2]
    max_offset = 0.6 * size
    if (np.abs(visible_points - centre) > max_offset).any(1).sum() > len(visible_points) / 4:
        return _KeypointEvidence.AGAINST
    # A polygon's second point lies near its others, but a box's size, read as a point, may lie anywhere.
    if (np.abs(size - centre) > max_offset).any() or len(visible_points) < keypoint_count:
        return _KeypointEvidence.FOR
    return _KeypointEvidence.NEITHER


def _is_outline(values: Sequence[float]) -> bool:
    """Return whether `values` trace a contour that fills most of its convex hull, as keypoints rarely do."""
    points = np.array(values[: len(values) // 2 * 2], np.float32).reshape(-1, 2)
    hull = cv2.convexHull(points)
    has_short_perimeter = cv2.arcLength(points, True) <= 1.2 * cv2.arcLength(hull, True)
    return has_short_perimeter and cv2.contourArea(points) >= 0.5 * cv2.contourArea(hull)


@dataclass
class RowReader:
    """Reads the label files of one data set, whose long rows are either all polygons or all keypoints."""

    classes: Mapping[int, str]
    files: Sequence[Path]
    builder: SampleBuilder
    task: str | None = None
    """`pose`, `segment` or `obb`, if the config states it."""

    @cached_property
    def _has_keypoints(self) -> bool:
        if self.task in ("segment", "obb"):
            return False
        long_rows = (
            (path, row[1:])
            for path in self.files
            for _, row in _read_rows(path)
            if len(row) > _MAX_BOX_ROW_LENGTH
        )
        paths, rows = zip(*islice(long_rows, _MAX_SAMPLED_ROWS), strict=True)
        is_pose = self.task == "pose"
        is_ambiguous = False
        for dimensions in 3, 2:
            votes = Counter(_classify_row(row, dimensions) for row in rows)
            if votes[_KeypointEvidence.AGAINST] <= len(rows) / 10:
                is_pose = is_pose or votes[_KeypointEvidence.FOR] >= len(rows) / 4
                is_ambiguous = len(set(map(len, rows))) == 1
        if is_pose:
            self.builder.add_problem(
                "keypoints", paths[0], "rows contain a box and keypoints; only the boxes are read"
            )
        elif is_ambiguous:
            hint = "set the type in data.yaml with `task: segment` or `task: pose`"
            if sum(map(_is_outline, rows)) < 0.9 * len(rows):
                raise YoloreError(f"{paths[0]}: its rows may be polygons, or boxes with keypoints; {hint}")
            if len(rows[0]) < 8:
                self.builder.add_problem(
                    "triangles", paths[0], f"rows are read as triangles, not keypoints; {hint}"
                )
        return is_pose

    def read_entry(self, path: Path) -> ImageEntry:
        """Parse the YOLO label file `path`."""
        entry = ImageEntry("", size=NORMALIZED_SIZE)
        for line, row in _read_rows(path):
            if len(row) > _MAX_BOX_ROW_LENGTH and self._has_keypoints:
                row = row[:5]
            elif len(row) == _MAX_BOX_ROW_LENGTH and row[-1] > 1:
                detail = f"the last value, {row[-1]:g}, is read as a track id, not as a rotation"
                self.builder.add_problem("unused column", path, detail, line)
            entry.annotations.append(parse_row(row, self.classes, f"{path}:{line}", line))
        return entry
