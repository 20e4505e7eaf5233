"""The append-only log of an unfinished `label` run, from which the run is resumed."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

FILE_NAME = "label-progress.jsonl"


class Journal:
    """One `{kind: content}` JSON object per line. A crash or a full disk can truncate only the last line."""

    def __init__(self, directory: Path) -> None:
        """The file is `FILE_NAME` in `directory`. It is created by the first `append_record`."""
        self.path = directory / FILE_NAME

    def append_record(self, kind: str, content: Mapping[str, Any]) -> None:
        """Append `content`, which must be serialisable as JSON, as a record of `kind`."""
        with self.path.open("ab") as file:
            file.write(json.dumps({kind: content}).encode() + b"\n")

    def _read_lines(self) -> Iterator[tuple[bytes, dict[str, Any]]]:
        """Yield each complete line with its parsed record."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line in file:
                try:
                    record = json.loads(line)
                except ValueError:
                    return
                if line.endswith(b"\n"):
                    yield line, record

    def read_records(self, kind: str) -> Iterator[dict[str, Any]]:
        """Yield the content of each complete record of `kind`, in order."""
        return (record[kind] for _, record in self._read_lines() if kind in record)

    def truncate_incomplete_record(self, was_applied: Callable[[dict[str, Any]], bool]) -> None:
        """Remove a partial last line, and the last record unless `was_applied` returns True for it."""
        start_offset = end_offset = 0
        last_record: dict[str, Any] = {}
        for line, record in self._read_lines():
            start_offset, end_offset, last_record = end_offset, end_offset + len(line), record
        if self.path.exists():
            os.truncate(self.path, end_offset if was_applied(last_record) else start_offset)
