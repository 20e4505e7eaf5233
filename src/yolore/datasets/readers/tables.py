"""CSV with one row for each box: Roboflow's TensorFlow and RetinaNet exports, and similar tables."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolore.datasets.documents import MAX_INDEX_BYTES, read_prefix, read_text
from yolore.datasets.images import IMAGE_SUFFIXES
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import Annotation, parse_class_name, parse_number
from yolore.datasets.shapes import compute_polygon_box, compute_rotated_box
from yolore.structures.samples import ObjectKind
from yolore.utils.errors import YoloreError

_COLUMN_ALIASES = {
    "file": ("filename", "file", "imagename", "imagepath", "filepath", "path", "image", "imageid"),
    "class": ("class", "classname", "label", "labelname", "category", "name"),
    "x1": ("xmin", "x1", "left", "bboxx"),
    "y1": ("ymin", "y1", "top", "bboxy"),
    "x2": ("xmax", "x2", "right"),
    "y2": ("ymax", "y2", "bottom"),
    "box_width": ("bboxwidth",),
    "box_height": ("bboxheight",),
    "width": ("width", "imagewidth"),
    "height": ("height", "imageheight"),
    "rotation": ("rotation", "angle"),
    "split": ("split", "subset", "set"),
    "crowd": ("iscrowd", "isgroupof"),
    "difficult": ("difficult",),
    "score": ("score", "conf"),
}
"""The accepted headings of each column, in lower-case letters and digits, in order of priority."""
_RETINANET_COLUMNS = {"file": 0, "x1": 1, "y1": 2, "x2": 3, "y2": 4, "class": 5}
"""The column indices of the RetinaNet format, the only one without a header."""


class _Layout(NamedTuple):
    delimiter: str
    columns: dict[str, int]
    header_line: int
    """The 1-based line number of the header, or 0 if there is none."""


def _normalize_heading(cell: str) -> str:
    return re.sub("[^a-z0-9]", "", cell.lower())


def _parse_header(header: Sequence[str]) -> dict[str, int] | None:
    keys = list(map(_normalize_heading, header))
    columns = {}
    for column, headings in _COLUMN_ALIASES.items():
        present = [heading for heading in headings if heading in keys]
        if present:
            columns[column] = keys.index(present[0])
    has_extent = {"x2", "y2"} <= columns.keys() or {"box_width", "box_height"} <= columns.keys()
    return columns if has_extent and {"file", "class", "x1", "y1"} <= columns.keys() else None


def _is_retinanet_row(cells: Sequence[str]) -> bool:
    if len(cells) != len(_RETINANET_COLUMNS) or Path(cells[0]).suffix.lower() not in IMAGE_SUFFIXES:
        return False
    return all(re.fullmatch(r"[-\d.,\s]*", cell) for cell in cells[1:5])


def _detect_layout(path: Path) -> _Layout | None:
    """Detect the delimiter and columns of `path`. The header may follow title lines. None if unknown."""
    lines = read_prefix(path).decode("utf-8-sig", "replace").splitlines()
    for line_number, line in enumerate(lines[:10], 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if columns := _parse_header(cells):
                return _Layout(delimiter, columns, line_number)
            if _is_retinanet_row(cells):
                return _Layout(delimiter, _RETINANET_COLUMNS, 0)
    return None


def matches_format(path: Path) -> bool:
    """Return whether `path` is a delimited table with a known set of box columns."""
    return _detect_layout(path) is not None


def _parse_cell(row: dict[str, str], column: str, location: str) -> float:
    """Parse `row[column]` as a number. A comma is a decimal separator, and an error if it is ambiguous."""
    text = row[column]
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise YoloreError(
            f"{location}: the comma in {text!r} may mark thousands or decimals; use plain numbers"
        )
    return parse_number(text.replace(",", "."), f"{location}: {column}")


def _parse_annotation(row: dict[str, str], line: int, location: str) -> Annotation:
    x1 = _parse_cell(row, "x1", location)
    y1 = _parse_cell(row, "y1", location)
    if "x2" in row:
        x2 = _parse_cell(row, "x2", location)
        y2 = _parse_cell(row, "y2", location)
    else:
        x2 = x1 + _parse_cell(row, "box_width", location)
        y2 = y1 + _parse_cell(row, "box_height", location)
    box = compute_polygon_box([x1, y1, x2, y2])
    if row.get("rotation"):
        box = compute_rotated_box(box, _parse_cell(row, "rotation", location))
    kind = ObjectKind.OBJECT
    if row.get("difficult", "").lower() in ("1", "true"):
        kind = ObjectKind.DIFFICULT
    elif row.get("crowd", "").lower() in ("1", "true"):
        kind = ObjectKind.CROWD
    return Annotation(parse_class_name(row["class"], location), box, kind, line)


def read_index(path: Path) -> LabelIndex:
    """Parse the table `path`. Raises `YoloreError` if its header or a row is invalid."""
    layout = _detect_layout(path)
    if layout is None:
        raise YoloreError(f"{path}: no header with the columns filename, class, xmin, ymin, xmax and ymax")
    text = io.StringIO(read_text(path, MAX_INDEX_BYTES), newline=None)
    reader = csv.reader(text, delimiter=layout.delimiter, skipinitialspace=True)
    entries: dict[tuple[str, str | None], ImageEntry] = {}
    header = None
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if reader.line_num == layout.header_line:
                header = cells
            # Concatenated tables repeat their header.
            if reader.line_num <= layout.header_line or cells == header or not any(cells):
                continue
            location = f"{path}:{reader.line_num}"
            row = {name: cells[index] if index < len(cells) else "" for name, index in layout.columns.items()}
            if not row["file"]:
                raise YoloreError(f"{location}: the row names no image")
            subset = row.get("split")
            entry = entries.setdefault((row["file"], subset), ImageEntry(row["file"], subset=subset))
            if row.get("width") and row.get("height"):
                entry.size = _parse_cell(row, "width", location), _parse_cell(row, "height", location)
            if row["class"] or row["x1"]:
                entry.annotations.append(_parse_annotation(row, reader.line_num, location))
    except csv.Error as error:
        raise YoloreError(f"{path}:{reader.line_num}: not valid CSV: {error}") from error
    return LabelIndex(
        path,
        "csv",
        list(entries.values()),
        is_model_output="score" in layout.columns,
        omits_background_images=path.name == "_annotations.csv",
    )
