"""Directory traversal, and the inference of splits and file roles from path names.

A *stated path* is a path string from a label file or config. It may come from another operating system.
"""

import operator
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from yolore.datasets.images import IMAGE_SUFFIXES

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "eval", "minival", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
"""The split that each word in a file or directory name denotes."""
IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "imgs", "img", "jpegimages"})
_IGNORED_PREFIXES = ".", "__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini"
_RUN_MARKERS = (
    {"detections.jsonl"},
    {"settings.json", "results.csv"},
    {"settings.json", "model.safetensors"},
    {"metrics.json", "report.html"},
    {"problems.csv", "contact-sheet.jpg"},
    {"label-studio.json", "label-studio.xml"},
    {"label-progress.jsonl"},
    {"args.yaml", "results.csv"},
)
"""Sets of file names that identify the output directory of a run."""
_RUN_NAME = re.compile(r"(detect|segment|pose|obb|train|val|predict|extend|distill|check|label)\d*")
_PREVIEW_WORD = re.compile(
    r"vis|viz|visuali[sz]\w*|previews?|thumb(nail)?s?|overlays?|masks?|annotated|drawn|plots?|debug|preds?"
)


def _find_skip_reason(directory: Path, subdirectories: Sequence[str], names: Sequence[str]) -> str | None:
    """Describe `directory` if it is a tool's output and not part of the data set, or else return None."""
    if "memory.json" in names:
        return "a replay memory"
    name_set = set(names)
    if any(markers <= name_set for markers in _RUN_MARKERS):
        return "a run's output"
    if directory.name == "runs" and any(map(_RUN_NAME.fullmatch, subdirectories)):
        return "the output of runs"
    if "pyvenv.cfg" in name_set:
        return "a Python environment"
    return None


def walk_files(root: Path, on_skip: Callable[[Path, str], None] | None = None) -> Iterator[Path]:
    """Yield every file under `root` in a deterministic order, except hidden and system files.

    Run outputs, replay memories and Python environments below `root` are skipped. `on_skip` is called with
    the path and a description of each such directory, and of each directory that cannot be listed.
    """

    def report_skip(directory: Path, reason: str) -> None:
        if on_skip:
            on_skip(directory, reason)

    visited = set()
    entries = os.walk(
        root, onerror=lambda error: report_skip(Path(error.filename), "unreadable"), followlinks=True
    )
    for directory_name, subdirectories, names in entries:
        directory = Path(directory_name)
        reason = None if directory == root else _find_skip_reason(directory, subdirectories, names)
        if reason:
            report_skip(directory, reason)
        if reason or directory.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(_IGNORED_PREFIXES))
        yield from (directory / name for name in sorted(names) if not name.startswith(_IGNORED_PREFIXES))


def list_directory(directory: Path, suffix: str = "") -> list[Path]:
    """Return the sorted entries of `directory` that end with `suffix`, except hidden and system files.

    The result is empty if `directory` cannot be listed.
    """
    try:
        names = os.listdir(directory)  # noqa: PTH208, since names sort much faster than paths
    except (OSError, ValueError):
        return []
    names = [name for name in names if name.lower().endswith(suffix)]
    return [directory / name for name in sorted(names) if not name.startswith(_IGNORED_PREFIXES)]


def filter_by_suffix(files: Iterable[Path], suffixes: Iterable[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the `files` that end with one of the lower-case `suffixes`, in any letter case."""
    suffix_tuple = tuple(suffixes)
    return [path for path in files if str(path).lower().endswith(suffix_tuple)]


def group_by_directory(files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Group `files` by parent directory, preserving their order."""
    groups = defaultdict(list)
    for path in files:
        groups[os.path.dirname(path)].append(path)  # noqa: PTH120, since strings are much faster to group by
    return {Path(directory): paths for directory, paths in groups.items()}


def normalize_file_name(name: str) -> str:
    """Return a comparison key for the file `name` that ignores letter case and Unicode composition."""
    return unicodedata.normalize("NFC", name).casefold()


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words. `instances_train2017` and `instancesTrain` give the same words."""
    return [word.lower() for word in re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def find_split_name(names: Iterable[str]) -> str | None:
    """Return the first split that `names` denote, such as `val` for `instances_val2017`, or None."""
    for name in names:
        if name.lower() in SPLIT_WORDS:
            return SPLIT_WORDS[name.lower()]
        for word in split_words(name):
            if word in SPLIT_WORDS:
                return SPLIT_WORDS[word]
    return None


def infer_directory_split(directory: Path, root: Path) -> str:
    """Return the split of `directory`, from its path below `root`. The default is `train`.

    The name of `root` counts only if it is exactly a split word, such as `val`.
    """
    return find_split_name(directory.parts[len(root.parts) :]) or SPLIT_WORDS.get(root.name.lower(), "train")


def group_by_split(images: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """Group `images` by the split that their directory names below `root` denote."""
    splits: dict[str, list[Path]] = defaultdict(list)
    for directory, files in group_by_directory(images).items():
        splits[infer_directory_split(directory, root)] += files
    return dict(splits)


def is_preview_word(word: str) -> bool:
    """Return whether the lower-case `word` denotes a derived image, such as a visualization or a mask."""
    return _PREVIEW_WORD.fullmatch(word) is not None


def is_preview_directory(directory: Path, root: Path) -> bool:
    """Return whether the path of `directory` below `root` denotes derived images, such as masks."""
    for name in directory.parts[len(root.parts) :]:
        if name.startswith(("SegmentationClass", "SegmentationObject")):
            return True
        if any(map(is_preview_word, split_words(name))):
            return True
    return False


def split_stated_path(stated_path: str) -> tuple[str, ...]:
    """Split `stated_path` into components, at both forward slashes and backslashes."""
    return PureWindowsPath(stated_path).parts


def get_base_name(stated_path: str) -> str:
    """Return the last component of `stated_path`."""
    return stated_path.replace("\\", "/").rpartition("/")[2]


def count_common_prefix(first_parts: Iterable[str], second_parts: Iterable[str]) -> int:
    """Return the number of leading components that `first_parts` and `second_parts` have in common."""
    return sum(1 for _ in takewhile(bool, map(operator.eq, first_parts, second_parts)))


def resolve_stated_path(stated_path: str, base_directory: Path) -> Path:
    """Return `stated_path` as a normalized path. A relative one is resolved against `base_directory`."""
    return Path(os.path.normpath(base_directory / os.path.expanduser(stated_path.replace("\\", "/"))))  # noqa: PTH111


def find_case_insensitive(
    path: Path, listings: dict[Path, dict[str, list[str]]] | None = None
) -> Path | None:
    """Return the existing path that equals `path` ignoring case, or None if there are none or several.

    `listings` caches each directory's entry names, keyed by `normalize_file_name`.
    """
    if path_exists(path):
        return path
    listings = {} if listings is None else listings
    matched = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        if not path_exists(matched / part):
            if matched not in listings:
                listings[matched] = defaultdict(list)
                for child in list_directory(matched):
                    listings[matched][normalize_file_name(child.name)].append(child.name)
            names = listings[matched].get(normalize_file_name(part), [])
            if len(names) != 1:
                return None
            part = names[0]
        matched /= part
    return matched


def path_exists(path: Path) -> bool:
    """Return whether `path` exists. An invalid path does not exist."""
    return os.path.exists(path)  # noqa: PTH110, which unlike `Path.exists` accepts any string
