"""Parsers for text, JSON, YAML and XML files, with limits on size and nesting depth.

A missing, malformed or oversized file raises a `YoloreError` that names it.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import yaml

from yolore.utils.errors import YoloreError

MAX_LABEL_BYTES = 16 * 2**20
"""The size limit for the label file of one image."""
MAX_YAML_BYTES = 2**20
MAX_INDEX_BYTES = 2 * 2**30
"""The size limit for JSON, and for any file that covers an entire data set."""
MAX_NESTING_DEPTH = 100


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > max_bytes:
                raise YoloreError(f"{path}: larger than the limit of {max_bytes // 2**20:,} MiB")
            return file.readall()
    except OSError as error:
        raise YoloreError(f"{path}: {error.strerror}") from error


def _make_nesting_error(path: Path | str) -> YoloreError:
    return YoloreError(f"{path}: nested deeper than the limit of {MAX_NESTING_DEPTH} levels")


def read_prefix(path: Path) -> bytes:
    """Return the first 4 KiB of `path` without NUL bytes, for format detection. Empty if it is unreadable."""
    try:
        with path.open("rb") as file:
            return file.read(4096).replace(b"\0", b"")
    except OSError:
        return b""


def read_text(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> str:
    """Return the content of the UTF-8 file `path`, which may have at most `max_bytes` bytes."""
    message = f"{path}: not UTF-8 text; save it again as UTF-8"
    try:
        text = _read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise YoloreError(message) from error
    if "\0" in text:
        raise YoloreError(message)
    return text


def read_lines(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> list[tuple[int, str]]:
    """Return the line number and stripped text of each non-blank line of `path`, of at most `max_bytes`."""
    lines = enumerate(read_text(path, max_bytes).splitlines(), 1)
    return [(line_number, line.strip()) for line_number, line in lines if line.strip()]


def _parse_json(text: str | bytes, path: Path, location: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError as error:
        raise _make_nesting_error(path) from error
    except ValueError as error:
        raise YoloreError(f"{location}: not valid UTF-8 JSON: {error}") from error


def read_json(path: Path) -> Any:
    """Return the parsed content of the JSON file `path`."""
    return _parse_json(_read_bytes(path, MAX_INDEX_BYTES), path, str(path))


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield the line number and parsed value of each non-blank line of the JSON Lines file `path`."""
    for line_number, line in enumerate(_read_bytes(path, MAX_INDEX_BYTES).splitlines(), 1):
        if line.strip():
            yield line_number, _parse_json(line, path, f"{path}:{line_number}")


def _check_yaml_expansion(content: bytes, path: Path) -> None:
    """Raise `YoloreError` if `content` exceeds the depth or size limit after alias expansion."""
    anchors: dict[str | None, tuple[int, int]] = {}  # The expanded size and the depth of each anchored node.
    stack: list[list[Any]] = [[None, 0, 0]]  # The anchor, size and depth so far of each open collection.
    for event in yaml.parse(content, yaml.BaseLoader):
        anchor, size, depth = None, 0, 0
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append([event.anchor, 1, 0])
            anchors[event.anchor] = 0, MAX_NESTING_DEPTH + 1  # An alias inside it would recurse infinitely.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size, depth = stack.pop()
            depth += 1
        elif isinstance(event, yaml.ScalarEvent):
            anchor, size = event.anchor, len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (0, 0))
        anchors[anchor] = size, depth
        stack[-1][1] += size
        stack[-1][2] = max(stack[-1][2], depth)
        if len(stack) - 1 + depth > MAX_NESTING_DEPTH:
            raise _make_nesting_error(path)
        if stack[-1][1] > 2 * MAX_YAML_BYTES:
            raise YoloreError(
                f"{path}: its aliases expand past the limit of {2 * MAX_YAML_BYTES // 2**20} MiB"
            )


def read_yaml(path: Path) -> Any:
    """Return the parsed content of the YAML file `path`.

    Every scalar stays a string, so that class names such as `no` and `010` are preserved.
    """
    content = _read_bytes(path, MAX_YAML_BYTES)
    try:
        _check_yaml_expansion(content, path)
        return yaml.load(content, yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise YoloreError(f"{path}: not valid UTF-8 YAML: {cause}") from error


def _check_xml_prolog(content: bytes, path: Path) -> None:
    """Reject an internal DTD subset, whose entities and default attributes can expand without bound."""

    def check_doctype(name: str, system_id: object, public_id: object, has_internal_subset: int) -> None:
        if has_internal_subset:
            raise YoloreError(
                f"{path}: its DOCTYPE declares entities or attributes, which labels may not use"
            )

    if b"<!DOCTYPE" in content or b"\0" in content[:4]:
        parser = expat.ParserCreate()
        parser.StartDoctypeDeclHandler = check_doctype
        parser.Parse(content, True)


def read_xml(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> ElementTree.Element:
    """Return the root element of `path`, of at most `max_bytes`, with namespaces removed from the tags."""
    content = _read_bytes(path, max_bytes).lstrip()
    try:
        _check_xml_prolog(content, path)
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, expat.ExpatError, ValueError, LookupError) as error:
        raise YoloreError(f"{path}: not valid UTF-8 XML: {error}") from error
    level = [root]
    for _ in range(MAX_NESTING_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2]
        level = [child for element in level for child in element]
        if not level:
            return root
    raise _make_nesting_error(path)


@contextmanager
def translate_parse_errors(format: str, location: Path | str) -> Iterator[None]:
    """Convert a missing key or a wrong type in parsed content to a `YoloreError`.

    The message names the `location` (a file, or a file and line) and the expected `format`.
    """
    try:
        yield
    except RecursionError as error:
        raise _make_nesting_error(location) from error
    except KeyError as error:
        raise YoloreError(f"{location}: not valid {format}: an entry lacks {error}") from error
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise YoloreError(f"{location}: not valid {format}: {error}") from error
