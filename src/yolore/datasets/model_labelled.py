"""The record of the label files that a model wrote, with checksums to detect later edits."""

import csv
import hashlib
from pathlib import Path

from yolore.datasets.documents import MAX_INDEX_BYTES, read_text

RECORD_FILE_NAME = "model-labelled.csv"
RECORD_COLUMNS = "labels", "checksum", "model", "source", "frame"


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def make_record_row(
    label_file: str, content: bytes, model: str, source: str, frame: int
) -> tuple[object, ...]:
    """Return the values of `RECORD_COLUMNS` for one label file.

    Args:
        label_file: The file's path, relative to the data set's directory.
        content: The file's content.
        model: The name of the model that wrote it.
        source: The image or video that the labelled image comes from.
        frame: The frame index in `source`.
    """
    return label_file, _compute_checksum(content), model, source, frame


def find_unchanged_files(directory: Path) -> set[Path]:
    """Return the resolved paths of the label files that still match the record in `directory`."""
    record_path = directory / RECORD_FILE_NAME
    if not record_path.is_file():
        return set()
    unchanged_files = set()
    for row in csv.DictReader(read_text(record_path, MAX_INDEX_BYTES).splitlines()):
        path = directory / (row.get("labels") or "")
        if path.is_file() and _compute_checksum(path.read_bytes()) == row.get("checksum"):
            unchanged_files.add(path.resolve())
    return unchanged_files
