"""The configuration of a YOLO data set: `data.yaml`, Darknet's `.data` file, or a plain class list."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolore.datasets import file_tree
from yolore.datasets.documents import read_lines, read_yaml
from yolore.datasets.sample_builder import SampleBuilder, parse_class_name, parse_number
from yolore.utils.errors import YoloreError

_CLASS_LIST_NAMES = {"classes.txt", "_classes.txt", "class_names.txt", "predefined_classes.txt", "labels.txt"}
_NULL_VALUES = "", "null", "~", "None"
_MAX_CLASS_COUNT = 100_000


@dataclass(frozen=True)
class DatasetConfig:
    """A parsed `data.yaml` or Darknet `.data` file, with its paths resolved."""

    path: Path
    classes: list[str]
    task: str | None
    root: Path
    sources: dict[str, list[Path]]
    """Each split's directories, image lists and images. If empty, the splits are inferred under `root`."""


def is_class_list(path: Path) -> bool:
    """Return whether `path` has the name of a class list, such as `classes.txt` or `obj.names`."""
    name = path.name.lower()
    return name in _CLASS_LIST_NAMES or name.endswith((".names", "_darknet.labels"))


def _read_class_list(path: Path) -> list[str]:
    lines = read_lines(path)
    if not lines:
        raise YoloreError(f"{path}: it is empty, and should name one class on each line")
    for expected, (line, _) in enumerate(lines, lines[0][0]):
        if line != expected:
            raise YoloreError(f"{path}:{expected}: a blank line among the classes makes their ids ambiguous")
    return [parse_class_name(text, str(path)) for _, text in lines]


def read_class_lists(paths: Sequence[Path]) -> list[str]:
    """Return the longest of the class lists in `paths`. Raises `YoloreError` unless the others are prefixes.

    labelImg writes one list in each directory, and appends to it when it encounters a new class.
    """
    lists = {path: _read_class_list(path) for path in paths}
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise YoloreError(
                f"{path} and {longest} list different classes; give the correct one as the data set"
            )
    return lists[longest]


def parse_names(names: Any, location: str) -> dict[int, str]:
    """Convert `names`, a list or a mapping from ids, to class names by ascending id.

    Raises `YoloreError`, prefixed with `location`, if the ids or names are invalid.
    """
    if not isinstance(names, list | dict) or not names:
        raise YoloreError(f"{location}: `names` must be a list of classes, or a mapping from ids to classes")
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    names_by_id = {parse_number(key, f"{location}: names"): name for key, name in pairs}
    if len(names_by_id) < len(names) or not all(id.is_integer() and id >= 0 for id in names_by_id):
        raise YoloreError(f"{location}: the ids under `names` must be distinct integers from 0")
    return {int(id): parse_class_name(names_by_id[id], location) for id in sorted(names_by_id)}


def is_config(settings: Any) -> bool:
    """Return whether the parsed YAML `settings` describe a data set. A model's YAML has `nc` but no split."""
    if not isinstance(settings, dict):
        return False
    return "names" in settings or (
        "nc" in settings and any(key.lower() in file_tree.SPLIT_WORDS for key in settings)
    )


def _infer_class_names(path: Path, class_count: float, builder: SampleBuilder) -> list[str]:
    """Return the classes of a config that has only `nc`: those of a nearby class list, or numbered names."""
    if class_lists := list(filter(is_class_list, file_tree.walk_files(path.parent))):
        builder.used_files.update(class_lists)
        return read_class_lists(class_lists)
    if not class_count.is_integer() or not 0 < class_count <= _MAX_CLASS_COUNT:
        raise YoloreError(f"{path}: `nc` must be an integer from 1 to {_MAX_CLASS_COUNT:,}")
    return [f"class_{id}" for id in range(int(class_count))]  # As Ultralytics names them in its models.


def _list_path_suffixes(stated_path: str, base_directory: Path) -> Iterator[Path]:
    """Yield successively shorter suffixes of `stated_path` under `base_directory`, for a moved data set."""
    parts = file_tree.split_stated_path(stated_path)
    for start in range(1, len(parts)):
        # `valid/images` must not be shortened to `images`, which also contains the other splits.
        if start == len(parts) - 1 and parts[-2].lower() in file_tree.SPLIT_WORDS:
            return
        if parts[start] != "..":
            yield Path(os.path.normpath(base_directory.joinpath(*parts[start:])))


def _find_first_existing(paths: Sequence[Path]) -> Path | None:
    return next(filter(None, map(file_tree.find_case_insensitive, paths)), None)


class _PathResolver:
    """Resolves the paths in a config. If the config's directory contains them, no other one is used."""

    def __init__(self, path: Path, root: Any, entries: Sequence[str], builder: SampleBuilder) -> None:
        self.directory = path.parent
        self.root = self.directory
        if isinstance(root, str) and root not in _NULL_VALUES:
            candidates = [
                file_tree.resolve_stated_path(root, self.directory),
                *_list_path_suffixes(root, self.directory),
            ]
            self.root = _find_first_existing(candidates) or self.directory
        # Roboflow writes `../train/images` for a `train` directory next to the config.
        self.is_local_only = any(
            entry.startswith("..")
            and file_tree.find_case_insensitive(
                file_tree.resolve_stated_path(entry.lstrip("./\\"), self.directory)
            )
            for entry in entries
        )
        # The config of a copied data set still refers to the original, which may be on the same computer.
        stated_paths = [file_tree.resolve_stated_path(entry, self.root) for entry in entries]
        is_external = all(
            not candidate.resolve().is_relative_to(self.directory.resolve()) for candidate in stated_paths
        )
        if entries and is_external and not self.is_local_only and file_tree.path_exists(stated_paths[0]):
            local_paths = [_find_first_existing(self._list_local_candidates(entry)) for entry in entries]
            if all(
                local_path or not file_tree.path_exists(candidate)
                for local_path, candidate in zip(local_paths, stated_paths, strict=True)
            ):
                self.is_local_only = True
                builder.add_problem(
                    "other folder", path, f"it states {stated_paths[0]}, and {local_paths[0]} is read instead"
                )

    def _list_local_candidates(self, entry: str) -> list[Path]:
        candidates = [
            file_tree.resolve_stated_path(entry, self.directory),
            *_list_path_suffixes(entry, self.directory),
        ]
        return [candidate for candidate in candidates if candidate.is_relative_to(self.directory)]

    def list_candidates(self, entry: str) -> list[Path]:
        """Return the paths that the config `entry` may refer to, in order of priority."""
        if self.is_local_only:
            return self._list_local_candidates(entry)
        candidates = [
            file_tree.resolve_stated_path(entry, self.root),
            file_tree.resolve_stated_path(entry, self.directory),
        ]
        candidates += [*_list_path_suffixes(entry, self.root), *_list_path_suffixes(entry, self.directory)]
        return list(dict.fromkeys(candidates))


def _parse_split_entries(path: Path, settings: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yield the key, split and stated path of each entry in `settings` that refers to images."""
    for key, value in settings.items():
        split = file_tree.SPLIT_WORDS.get(key.lower())
        if split is None and value in (f"{key}.txt", f"data/{key}.txt") and key != "names":  # CVAT's subsets.
            split = file_tree.find_split_name([key]) or "train"
        if split is None:
            continue
        for entry in value if isinstance(value, list) else [value]:
            if not isinstance(entry, str) or "\0" in entry:
                raise YoloreError(f"{path}: `{key}` must be a path or a list of paths")
            if entry not in _NULL_VALUES:
                yield key, split, entry


def _read_darknet_settings(path: Path) -> dict[str, str]:
    pairs = (text.partition("=") for _, text in read_lines(path) if not text.startswith("#"))
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() != "eval"}


def read_config(path: Path, builder: SampleBuilder) -> DatasetConfig:
    """Parse the YAML or Darknet config `path`, and resolve its paths. `builder` records problems.

    Raises `YoloreError` if the classes are invalid, or if a required split cannot be found.
    """
    is_darknet = path.suffix.lower() == ".data"
    settings = _read_darknet_settings(path) if is_darknet else read_yaml(path)
    if not is_config(settings):
        raise YoloreError(f"{path}: no `names` key with the classes")
    builder.used_files.add(path)
    entries = list(_parse_split_entries(path, settings))
    resolver = _PathResolver(path, settings.get("path"), [entry for _, _, entry in entries], builder)

    names = settings.get("names", "")
    class_list = (
        _find_first_existing(resolver.list_candidates(names)) if isinstance(names, str) and names else None
    )
    if class_list:
        builder.used_files.add(class_list)
        classes = _read_class_list(class_list)
    elif is_darknet:
        raise YoloreError(f"{path}: names: cannot find {names!r}")
    elif names in _NULL_VALUES and "nc" in settings:
        classes = _infer_class_names(path, parse_number(settings["nc"], f"{path}: nc"), builder)
    else:
        names_by_id = parse_names(names, str(path))
        if max(names_by_id) >= len(names_by_id):
            raise YoloreError(f"{path}: the ids under `names` must run from 0 with no gaps")
        classes = list(names_by_id.values())
    if "nc" in settings and parse_number(settings["nc"], f"{path}: nc") != len(classes):
        raise YoloreError(f"{path}: `nc` is {settings['nc']}, but `names` has {len(classes)} classes")

    sources: dict[str, list[Path]] = {}
    for key, split, entry in entries:
        candidates = resolver.list_candidates(entry)
        if source := _find_first_existing(candidates):
            sources.setdefault(split, []).append(source)
        elif split == "test" or (split == "val" and is_darknet):
            # Roboflow and CVAT list these whether or not they exported them.
            builder.add_problem("missing split", path, f"cannot find {entry}")
        else:
            candidate_list = "\n  ".join(map(str, candidates))
            raise YoloreError(f"{path}: {key}: cannot find {entry!r}. Tried:\n  {candidate_list}")
    used_keys = {key for key, _, _ in entries}
    for key, value in settings.items():
        is_unused_split = file_tree.find_split_name([key]) and key not in used_keys
        is_path = isinstance(value, str) and value
        if is_unused_split and is_path and _find_first_existing(resolver.list_candidates(value)):
            builder.add_problem(
                "unused split", path, f"`{key}` is not read; list {value} under train, val or test"
            )
    task = "pose" if "kpt_shape" in settings else settings.get("task")
    return DatasetConfig(
        path, classes, task, path.parent if resolver.is_local_only else resolver.root, sources
    )
