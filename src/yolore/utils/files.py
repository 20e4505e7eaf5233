"""Atomic file writes, so that a crash or a full disk never leaves a partial file."""

import csv
import itertools
import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, format_option

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Provide a temporary path for a file or directory, which is renamed to `path` if the block succeeds.

    If `overwrite` is false and `path` exists at that time, it is kept and `YoloreError` is raised.
    """
    # The last 48 characters keep the suffix, and leave room for the prefix within the name length limit.
    temporary_path = path.with_name(f".draft-{secrets.token_hex(4)}-{path.name[-48:]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        if temporary_path.is_file():
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
        if not overwrite:
            path.touch(exist_ok=False)  # Reserves the name atomically, even without hard links.
        temporary_path.replace(path)
    except OSError as error:
        raise YoloreError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        if temporary_path.is_dir():
            shutil.rmtree(temporary_path)
        elif temporary_path.exists():
            temporary_path.unlink()


def _get_pending_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}.pending")


def _is_write_denied(write: Callable[[Path], object], path: Path) -> bool:
    """Call `write(path)`, and return whether permission to replace an existing file was denied."""
    try:
        write(path)
    except YoloreError as error:
        if isinstance(error.__cause__, PermissionError) and path.exists():
            return True
        raise
    return False


def rewrite_file(path: Path, write: Callable[[Path], object]) -> None:
    """Update `path` by calling `write`, which must use `atomic_write` on its argument.

    Windows cannot replace a file that another program has open. The content then goes to
    `<stem>.pending<suffix>`, which the next successful update of `path` removes.
    """
    pending_path = _get_pending_path(path)
    if _is_write_denied(write, path):
        outcome = (
            "is not updated"
            if _is_write_denied(write, pending_path)
            else f"is updated as {pending_path.name}"
        )
        warn(f"{path} is open in another program, so it {outcome}")
    else:
        with suppress(PermissionError):
            pending_path.unlink(missing_ok=True)


def find_latest_version(path: Path) -> Path:
    """Return `path`, or the pending file that `rewrite_file` wrote instead of it."""
    pending_path = _get_pending_path(path)
    return pending_path if pending_path.exists() else path


def find_unused_path(path: Path) -> Path:
    """Return `path` if it does not exist, and otherwise its first unused numbered form, such as a2.jpg."""
    numbered_paths = (path.with_stem(f"{path.stem}{number}") for number in itertools.count(2))
    return next(candidate for candidate in itertools.chain([path], numbered_paths) if not candidate.exists())


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    """Write `content` to `path` atomically, as JSON with `indent`. Paths are written as strings."""
    write_bytes(path, json.dumps(content, indent=indent, default=os.fspath).encode())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write `header` and `rows` to `path` atomically. Text that looks like a formula is escaped."""

    def escape_formula(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        csv.writer(file).writerows([escape_formula(cell) for cell in row] for row in (header, *rows))


def get_cache_directory(name: str) -> Path:
    """Create and return the cache subdirectory `name`. `YOLORE_CACHE` overrides the cache's location."""
    directory = Path(os.environ.get("YOLORE_CACHE") or platformdirs.user_cache_dir("yolore")) / name
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def require_disk_space(directory: Path, byte_count: int, purpose: str) -> None:
    """Raise a `YoloreError` that names `purpose` if `directory` has fewer than `byte_count` free bytes."""
    if byte_count > (free_bytes := shutil.disk_usage(directory).free):
        raise YoloreError(
            f"{directory}: {purpose} needs {byte_count / 1e9:.1f} GB and {free_bytes / 1e9:.1f} GB are free; "
            f"set YOLORE_CACHE to a larger disk or lower {format_option('imgsz')}"
        )
