"""Ultralytics' NDJSON: a header line, then one line for each image. Image URLs are never fetched."""

import re
from pathlib import Path

from yolore.datasets.documents import read_json_lines, read_prefix, translate_parse_errors
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.readers.yolo import parse_names
from yolore.datasets.readers.yolo_rows import parse_row
from yolore.datasets.sample_builder import NORMALIZED_SIZE, SampleBuilder, parse_number
from yolore.utils.errors import YoloreError

_ROW_KEYS = "boxes", "bboxes", "pose", "keypoints", "obb", "segments"
"""The keys that contain YOLO rows, in order of priority. Several in one image describe the same objects."""


def matches_format(path: Path) -> bool:
    """Return whether `path` starts with an Ultralytics NDJSON header."""
    return re.search(rb'"type"\s*:\s*"dataset"|"class_names"', read_prefix(path)) is not None


def read_index(path: Path, builder: SampleBuilder) -> LabelIndex:
    """Parse the NDJSON file `path`. Problems are recorded in `builder`."""
    classes: dict[int, str] = {}
    image_root = None
    entries = []
    for line, record in read_json_lines(path):
        location = f"{path}:{line}"
        with translate_parse_errors("Ultralytics NDJSON", location):
            if "class_names" in record:
                classes = parse_names(record["class_names"], location)
                image_root = str(record.get("path") or "").replace("\0", "")
                continue
            if not classes:
                raise YoloreError(f"{location}: the first line must give the `class_names`")
            entry = ImageEntry(
                str(record["file"]), size=NORMALIZED_SIZE, subset=str(record.get("split") or "")
            )
            entries.append(entry)
            shapes = {row_key: rows for row_key, rows in (record.get("annotations") or {}).items() if rows}
            row_key = next((row_key for row_key in _ROW_KEYS if row_key in shapes), None)
            if row_key is None and shapes:
                builder.add_problem(
                    "unused shape", path, f"{', '.join(shapes)} defines no bounding box", line
                )
            for row in shapes.get(row_key, []):
                values = [parse_number(value, location) for value in row]
                if row_key not in ("obb", "segments"):
                    values = values[:5]
                entry.annotations.append(parse_row(values, classes, location, line))
    return LabelIndex(
        path,
        "ndjson",
        entries,
        list(dict.fromkeys(classes.values())),
        dict(classes.items()),
        image_root=image_root,
    )
