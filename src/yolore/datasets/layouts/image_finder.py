"""Resolution of the image paths in a label file or image list, which may have moved since it was written."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from yolore.datasets import file_tree
from yolore.datasets.images import IMAGE_SUFFIXES, TEXT_SUFFIXES
from yolore.utils.errors import YoloreError

_LABEL_DIRECTORY_WORD = re.compile(r"ann(ot.*|o|s)?|labels?|jsons?|splits?|lists?|meta(data)?|gt|csvs?|xmls?")


class _DirectoryScore(NamedTuple):
    """How well a directory matches a group of stated paths. Compared lexicographically; greater is better."""

    is_stated_path: bool
    """Whether it is exactly the directory that the label file states."""
    is_original: bool
    """False for previews and masks."""
    common_prefix_length: int
    """The number of leading path components that it shares with the label file."""
    common_suffix_length: int
    """The number of trailing path components that it shares with the stated directory."""
    subset_score: int
    """2 if its name matches the subset, 1 if it denotes the same split, -1 for another split, otherwise 0."""
    is_image_directory: bool
    match_count: int
    """The number of the stated file names that it contains."""


def is_label_directory(directory: Path) -> bool:
    """Return whether `directory` has a label directory's name and no images, which must then be elsewhere."""
    if not any(map(_LABEL_DIRECTORY_WORD.fullmatch, file_tree.split_words(directory.name))):
        return False
    return not any(path.suffix.lower() in IMAGE_SUFFIXES for path in file_tree.walk_files(directory))


def _list_search_directories(base: Path, label_file: Path) -> Iterator[Path]:
    """Yield `base` and the conventional image directories below it."""
    yield base
    for child in file_tree.list_directory(base):
        name = child.name.lower()
        if name in file_tree.IMAGE_DIRECTORY_NAMES or name in ("data", "frames", "photos"):
            yield child
            yield from (path for path in file_tree.list_directory(child) if not path.suffix and path.is_dir())
        elif not child.suffix and (file_tree.find_split_name([name]) or name in label_file.stem.lower()):
            yield from (child, child / "images", child / "data")


class ImageFinder:
    """Matches stated paths to files by name, and ranks the directories that contain the same names."""

    def __init__(self, root: Path, images: Sequence[Path] | None = None) -> None:
        """Index `images`, which are all images under `root`.

        If `images` is None, only the conventional image directories under `root` are searched.
        """
        self._root = root
        self._has_all_images = images is not None
        self._searches_parent = not images and is_label_directory(root)
        self._files_by_name: dict[str, dict[Path, Path]] = defaultdict(dict)
        self._files_by_stem: dict[str, dict[Path, Path]] = defaultdict(dict)
        self._indexed_directories: set[Path] = set()
        self._listings: dict[Path, dict[str, list[str]]] = {}
        for directory, files in file_tree.group_by_directory(images or []).items():
            self._index_directory(directory, files)

    def _index_directory(self, directory: Path, files: Iterable[Path]) -> None:
        self._indexed_directories.add(directory)
        for file in files:
            name = file_tree.normalize_file_name(file.name)
            stem, suffix = os.path.splitext(name)  # noqa: PTH122, which is much faster
            if suffix not in TEXT_SUFFIXES:
                self._files_by_name[name].setdefault(directory, file)
                self._files_by_stem[stem].setdefault(directory, file)

    def _index_candidate_directories(self, label_file: Path, stated_directories: Iterable[str]) -> None:
        """Index the directories that `stated_directories` in `label_file` may refer to."""
        bases = [] if self._has_all_images else list(_list_search_directories(self._root, label_file))
        if self._searches_parent:
            bases += _list_search_directories(self._root.parent, label_file)
        if not self._has_all_images and not label_file.is_relative_to(self._root):
            bases.append(label_file.parent)
        for stated_directory in stated_directories:
            parts = file_tree.split_stated_path(stated_directory)
            suffixes = [parts[start:] for start in range(len(parts) + 1) if ".." not in parts[start:]]
            candidates = [base.joinpath(*suffix) for base in bases for suffix in suffixes]
            resolved_directory = file_tree.resolve_stated_path(stated_directory, label_file.parent)
            for candidate in (resolved_directory, *candidates):
                directory = file_tree.find_case_insensitive(candidate, self._listings)
                if directory and directory not in self._indexed_directories:
                    self._index_directory(directory, file_tree.list_directory(directory))

    def _score_directory(
        self, directory: Path, stated_directory: str, label_file: Path, subset: str, match_count: int
    ) -> _DirectoryScore:
        common_prefix_length = file_tree.count_common_prefix(directory.parts, label_file.parent.parts)
        relative_parts = [
            part.lower() for part in directory.parts[min(common_prefix_length, len(self._root.parts)) :]
        ]
        split = file_tree.find_split_name([subset])
        directory_split = file_tree.find_split_name(relative_parts)
        if any(
            subset.lower().endswith(part)
            for part in relative_parts
            if part not in file_tree.IMAGE_DIRECTORY_NAMES
        ):
            subset_score = 2
        elif split and directory_split:
            subset_score = 1 if split == directory_split else -1
        else:
            subset_score = 0
        return _DirectoryScore(
            is_stated_path=directory == file_tree.resolve_stated_path(stated_directory, label_file.parent),
            is_original=not file_tree.is_preview_directory(directory, self._root),
            common_prefix_length=common_prefix_length,
            common_suffix_length=file_tree.count_common_prefix(
                *(
                    map(file_tree.normalize_file_name, reversed(parts))
                    for parts in (directory.parts, file_tree.split_stated_path(stated_directory))
                )
            ),
            subset_score=subset_score,
            is_image_directory=not file_tree.IMAGE_DIRECTORY_NAMES.isdisjoint(relative_parts),
            match_count=match_count,
        )

    def _find_candidates(self, names: Sequence[str]) -> list[dict[Path, Path]]:
        """Return the file in each directory for each of `names`.

        If no name matches, stems are compared, since names may lack a suffix or predate a format conversion.
        """
        keys = list(map(file_tree.normalize_file_name, names))
        exact_matches = [self._files_by_name.get(key, {}) for key in keys]
        if any(exact_matches):
            return exact_matches
        return [
            self._files_by_stem.get(key) or self._files_by_stem.get(key.rpartition(".")[0], {})
            for key in keys
        ]

    def _select_files(
        self, stated_directory: str, names: Sequence[str], label_file: Path, subset: str
    ) -> Iterator[tuple[_DirectoryScore, Path] | None]:
        """Yield the best file and its score, or None, for each of the `names` in `stated_directory`."""
        candidates = self._find_candidates(names)
        match_counts: dict[Path, int] = defaultdict(int)
        for files in candidates:
            for directory in files:
                match_counts[directory] += 1
        scores = {
            directory: self._score_directory(directory, stated_directory, label_file, subset, count)
            for directory, count in match_counts.items()
        }
        if scores:
            # A lower-ranked directory must not supply an image that is missing from the primary one.
            max_count = max(match_counts.values())
            primary = max(score for score in scores.values() if 2 * score.match_count >= max_count)
            scores = {
                directory: score
                for directory, score in scores.items()
                if score.is_original >= primary.is_original
                and score.common_prefix_length >= primary.common_prefix_length
                and score.common_suffix_length >= primary.common_suffix_length
                and score.subset_score >= primary.subset_score
            } | {directory: score for directory, score in scores.items() if score.is_stated_path}
        for name, files in zip(names, candidates, strict=True):
            ranked = sorted(
                ((scores[directory], directory) for directory in files if directory in scores), reverse=True
            )
            if not ranked:
                yield None
                continue
            score, directory = ranked[0]
            file = files[directory]
            if len(ranked) > 1 and ranked[1][0] == score and not file.samefile(files[ranked[1][1]]):
                raise YoloreError(
                    f"{label_file}: {name} may be {files[ranked[1][1]]} or {file}; move one directory"
                )
            # Two names that differ only in case.
            if file.name != name and file_tree.path_exists(directory / name):
                file = directory / name
            yield score, file

    def find_images(
        self, label_file: Path, paths: Sequence[str], subsets: Sequence[str]
    ) -> list[Path | None]:
        """Return the image file, or None, for each of the `paths` stated in `label_file`.

        `subsets` gives the subset name of each path. Raises `YoloreError` if two files match a path equally
        well.
        """
        groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
        for index, (path, subset) in enumerate(zip(paths, subsets, strict=True)):
            directory, separator, name = path.replace("\\", "/").rpartition("/")
            groups[directory + separator, subset][index] = name
        self._index_candidate_directories(label_file, {stated_directory for stated_directory, _ in groups})
        selected: dict[int, tuple[_DirectoryScore, Path]] = {}
        max_suffix_length: dict[Path, int] = defaultdict(int)
        for (stated_directory, subset), names in groups.items():
            matches = self._select_files(stated_directory, list(names.values()), label_file, subset)
            for index, match in zip(names, matches, strict=True):
                if match:
                    score, file = selected[index] = match
                    max_suffix_length[file] = max(max_suffix_length[file], score.common_suffix_length)
        # A missing `cam2/1.jpg` must not resolve to the file of `cam1/1.jpg`.
        images: list[Path | None] = [None] * len(paths)
        for index, (score, file) in selected.items():
            if score.is_stated_path or score.common_suffix_length == max_suffix_length[file]:
                images[index] = file
        return images
