"""Safe, collision-free output paths for sources and class names."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path, PurePath

from yolore.utils.privacy import is_url

_MAX_NAME_LENGTH = 60
_UNSAFE_NAME_PART = re.compile(
    r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE
)
"""Characters that Linux, macOS or Windows rejects or interprets in a file name, and Windows' device names."""


def _sanitize_name(text: str) -> str:
    """Return `text` as one path component, so that a class name or URL cannot cause path traversal."""
    return _UNSAFE_NAME_PART.sub("_", text[:_MAX_NAME_LENGTH]) or "_"


def assign_class_directories(classes: Sequence[str]) -> dict[str, str]:
    """Return a directory name for each of `classes`, distinct even where a file system ignores case."""
    directories = {}
    used_keys: set[str] = set()
    # A class whose name is already a valid directory name keeps that name.
    for name in sorted(dict.fromkeys(classes), key=lambda name: _sanitize_name(name) != name):
        directory = base_name = _sanitize_name(name)
        suffixes = count(2)
        while (key := unicodedata.normalize("NFD", directory).casefold()) in used_keys:
            directory = f"{base_name}_{next(suffixes)}"
        used_keys.add(key)
        directories[name] = directory
    return directories


def strip_common_root(paths: Mapping[str, PurePath]) -> dict[str, Path]:
    """Make the absolute `paths` relative to their common directory. Several drives get a directory each."""
    if not paths:
        return {}
    if len({path.drive.lower() for path in paths.values()}) > 1:
        return {
            source: Path(_sanitize_name(path.drive.strip(":\\")), *path.parts[1:])
            for source, path in paths.items()
        }
    directories = {path.parent for path in paths.values()}
    root = directories.pop()
    for directory in directories:
        while not directory.is_relative_to(root):
            root = root.parent
    return {source: Path(*path.parts[len(root.parts) :]) for source, path in paths.items()}


def assign_output_paths(source_names: Sequence[str]) -> dict[str, Path]:
    """Return a relative output path for each of `source_names`, such that no two have the same stem."""
    relative_paths = strip_common_root(
        {name: Path(os.path.abspath(name)) for name in source_names if os.path.exists(name)}  # noqa: PTH100, PTH110
    )
    output_paths = {}
    used_stems: set[str] = set()
    for source_name in dict.fromkeys(source_names):
        if source_name in relative_paths:
            path = relative_paths[source_name]
        else:
            path = Path("stream" if is_url(source_name) else _sanitize_name(source_name))
        while (stem := str(path.with_suffix("")).lower()) in used_stems:
            path = path.with_stem(f"{path.stem}_{path.suffix[1:] or len(used_stems)}")
        used_stems.add(stem)
        output_paths[source_name] = path
    return output_paths
