"""Matching images to label files, for formats with one label file for each image."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from yolore.datasets import file_tree
from yolore.datasets.documents import read_prefix
from yolore.datasets.readers import labelme, voc
from yolore.datasets.readers.yolo import is_class_list
from yolore.datasets.sample_builder import SampleBuilder

FORMAT_BY_SUFFIX = {".xml": "voc", ".json": "labelme", ".txt": "yolo"}
_MAX_SNIFFED_FILES = 20
_LABEL_DIRECTORY_NAMES = (
    "labels",
    "Labels",
    "LABELS",
    "label",
    "annotations",
    "Annotations",
    "annots",
    "xml",
    "xmls",
    "json",
)


def _list_search_directories(directory: Path) -> Iterator[Path]:
    """Yield the candidate label directories for the image `directory`, in order of priority.

    These are its path with `images` replaced by a label directory name, its label subdirectories, and itself.
    """
    parts = directory.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in file_tree.IMAGE_DIRECTORY_NAMES:
            yield from (Path(*parts[:index], name, *parts[index + 1 :]) for name in _LABEL_DIRECTORY_NAMES)
    yield from (directory / name for name in _LABEL_DIRECTORY_NAMES)
    yield directory


def _match_by_name(images: Sequence[Path], labels: Sequence[Path]) -> dict[Path, Path]:
    """Map `images` to the `labels` whose stem is their stem or name. An exact-case match has priority."""
    labels_by_stem = {label.stem: label for label in labels}
    matched = {}
    for image in images:
        if label := labels_by_stem.get(image.stem) or labels_by_stem.get(image.name):
            matched[image] = label
    if len(matched) < len(images):
        used_labels = set(matched.values())
        labels_by_key = {
            file_tree.normalize_file_name(label.stem): label for label in labels if label not in used_labels
        }
        for image in images:
            if image not in matched and (
                label := labels_by_key.get(file_tree.normalize_file_name(image.stem))
            ):
                matched[image] = label
    return matched


class LabelFinder:
    """Matches images to the label files that have one suffix."""

    def __init__(self, suffix: str, root: Path, files: Sequence[Path] | None = None) -> None:
        """Index the label files with `suffix`. `files` are all files under `root`, or None if not listed."""
        self._suffix = suffix
        self._root = root
        self._has_all_files = files is not None
        self._labels_by_directory = file_tree.group_by_directory(self._filter_label_files(files or []))

    def _filter_label_files(self, files: Sequence[Path]) -> list[Path]:
        return [path for path in file_tree.filter_by_suffix(files, [self._suffix]) if not is_class_list(path)]

    def _list_label_files(self, directory: Path) -> list[Path]:
        if directory not in self._labels_by_directory:
            self._labels_by_directory[directory] = self._filter_label_files(
                file_tree.list_directory(directory, self._suffix)
            )
        return self._labels_by_directory[directory]

    def get_listed_files(self) -> list[Path]:
        """Return every label file in the directories that have been searched."""
        return [label for labels in self._labels_by_directory.values() for label in labels]

    def match_images(self, images: Mapping[Path, Sequence[Path]]) -> dict[Path, Path]:
        """Map each image that has a label file to that file. `images` are grouped by directory."""
        label_by_image: dict[Path, Path] = {}
        unpaired_directories = []
        for directory, files in images.items():
            matches: dict[Path, Path] = {}
            for label_directory in _list_search_directories(directory):
                if len(matches) < len(files) and (labels := self._list_label_files(label_directory)):
                    matches = _match_by_name(files, labels) | matches
            label_by_image |= matches
            if not matches and not file_tree.is_preview_directory(directory, self._root):
                unpaired_directories.append(directory)
        if unpaired_directories and self._has_all_files:
            label_by_image |= self._pair_directories(
                {directory: images[directory] for directory in unpaired_directories}, label_by_image
            )
        return label_by_image

    def _pair_directories(
        self, images: Mapping[Path, Sequence[Path]], label_by_image: Mapping[Path, Path]
    ) -> dict[Path, Path]:
        """Match directories with unconventional names, such as `frames` and `boxes`, if unambiguous."""
        used_directories = file_tree.group_by_directory(label_by_image.values())
        unused_directories = [
            directory
            for directory, labels in self._labels_by_directory.items()
            if labels and directory not in used_directories and directory not in images
        ]
        pairs = {}
        for image_directory, files in images.items():
            for label_directory in unused_directories:
                splits = {
                    file_tree.find_split_name(directory.parts[len(self._root.parts) :])
                    for directory in (image_directory, label_directory)
                }
                if label_directory.is_relative_to(self._root) and len(splits - {None}) <= 1:
                    matched = _match_by_name(files, self._labels_by_directory[label_directory])
                    if matched:
                        pairs[image_directory, label_directory] = matched
        paired: dict[Path, Path] = {}
        for (image_directory, label_directory), matched in pairs.items():
            competing_matches = [
                other
                for (other_images, other_labels), other in pairs.items()
                if other is not matched
                and (other_images == image_directory or other_labels == label_directory)
            ]
            if all(
                matched.keys().isdisjoint(other) and set(matched.values()).isdisjoint(other.values())
                for other in competing_matches
            ):
                paired |= matched
        return paired


def _is_label_file(path: Path) -> bool:
    """Return whether `path` contains labels. Caption and metadata files also share their image's stem."""
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return voc.matches_format(path)
    if suffix == ".json":
        return labelme.matches_format(path)
    without_comments = re.sub(rb"#.*", b"", read_prefix(path))
    return re.match(rb"\W*(\d|$)", without_comments) is not None


def _read_stated_image_name(label: Path) -> str | None:
    """Return the image file name that the VOC or labelme file `label` states, or None."""
    prefix = read_prefix(label)
    if label.suffix.lower() == ".xml" and re.search(rb"<annotation[\s>]", prefix):
        return file_tree.get_base_name(voc.read_entry(label).name)
    if label.suffix.lower() == ".json" and b'"shapes"' in prefix and labelme.matches_format(label):
        return file_tree.get_base_name(labelme.read_entry(label, SampleBuilder()).name)
    return None


def _pair_by_content(images: Sequence[Path], labels: Sequence[Path]) -> dict[Path, Path]:
    """Map `images` to the renamed `labels` that state their file name, if the match is one-to-one."""
    images_by_name = defaultdict(list)
    for image in images:
        images_by_name[image.name].append(image)
    labels_by_name = defaultdict(list)
    for label in labels:
        labels_by_name[_read_stated_image_name(label)].append(label)
    return {
        candidates[0]: labels_by_name[name][0]
        for name, candidates in images_by_name.items()
        if len(candidates) == 1 and len(labels_by_name.get(name, [])) == 1
    }


def find_labels(
    root: Path,
    files: Sequence[Path],
    images: Sequence[Path],
    suffixes: Collection[str] = tuple(FORMAT_BY_SUFFIX),
) -> dict[Path, list[Path]]:
    """Map each image that has label files to those files.

    Args:
        root: The data set's directory.
        files: All files under `root`.
        images: All images under `root`.
        suffixes: The label file suffixes to search for, in order of priority.
    """
    images_by_directory = file_tree.group_by_directory(images)
    labels = defaultdict(list)
    for suffix in suffixes:
        candidates = file_tree.filter_by_suffix(files, [suffix])
        if not candidates:
            continue
        label_by_image = LabelFinder(suffix, root, candidates).match_images(images_by_directory)
        if not any(map(_is_label_file, list(label_by_image.values())[:_MAX_SNIFFED_FILES])):
            label_by_image = {}
        if suffix != ".txt" and len(label_by_image) < min(len(images), len(candidates)):
            used_labels = set(label_by_image.values())
            unmatched_images = [
                image
                for directory, directory_images in images_by_directory.items()
                if not file_tree.is_preview_directory(directory, root)
                for image in directory_images
                if image not in label_by_image
            ]
            label_by_image |= _pair_by_content(
                unmatched_images, [label for label in candidates if label not in used_labels]
            )
        for image, label in label_by_image.items():
            labels[image].append(label)
    return dict(labels)
