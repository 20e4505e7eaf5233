"""Data sets whose labels are in index files, each of which covers many images, as in COCO."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from yolore.datasets import file_tree
from yolore.datasets.dataset import Dataset
from yolore.datasets.documents import read_json, read_prefix
from yolore.datasets.images import is_image
from yolore.datasets.layouts.image_finder import ImageFinder
from yolore.datasets.readers import coco, createml, cvat, label_studio, ndjson, tables
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import SampleBuilder
from yolore.structures.samples import Sample
from yolore.utils.console import show_progress
from yolore.utils.errors import YoloreError

INDEX_SUFFIXES = ".json", ".xml", ".csv", ".tsv", ".ndjson", ".jsonl"
_OTHER_COCO_TASK_PREFIXES = "captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_"
_LABEL_KEYS = re.compile(rb'"(images|annotations?|categories|licenses)"')
_LABEL_NAME = re.compile("annot|label|instances|coco|result")


def read_index(path: Path, builder: SampleBuilder) -> LabelIndex | None:
    """Parse the index file `path`, recording problems in `builder`. Return None for an unknown format."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        content = read_json(path)
        if coco.matches_format(content):
            return coco.read_index(path, content, builder)
        if label_studio.matches_format(content):
            return label_studio.read_index(path, content, builder)
        if createml.matches_format(content):
            return createml.read_index(path, content)
    elif suffix == ".xml" and cvat.matches_format(path):
        return cvat.read_index(path, builder)
    elif suffix in (".csv", ".tsv") and tables.matches_format(path):
        return tables.read_index(path)
    elif suffix in (".ndjson", ".jsonl") and ndjson.matches_format(path):
        return ndjson.read_index(path, builder)
    return None


def _may_contain_labels(path: Path) -> bool:
    """Return whether a parse error in `path` is fatal. It is not for an unrelated file, such as settings."""
    if path.suffix.lower() != ".json" or _LABEL_NAME.search(path.name.lower()):
        return True
    return bool(file_tree.find_split_name([path.stem]) or _LABEL_KEYS.search(read_prefix(path)))


def find_indexes(files: Sequence[Path], builder: SampleBuilder) -> list[LabelIndex]:
    """Parse the index files among `files`, recording problems in `builder`.

    Files of model predictions are returned only if there is no other index.
    """
    files = file_tree.filter_by_suffix(files, INDEX_SUFFIXES)
    if any(path.name.startswith("instances_") for path in files):
        builder.used_files.update(path for path in files if path.name.startswith(_OTHER_COCO_TASK_PREFIXES))
        # Datumaro's `labels_` files hold image tags. The prefix is common, so they are reported as unused.
        files = [path for path in files if not path.name.startswith((*_OTHER_COCO_TASK_PREFIXES, "labels_"))]
    indexes = []
    for path in files:
        try:
            index = read_index(path, builder)
        except YoloreError:
            if _may_contain_labels(path):
                raise
            continue
        if index and index.entries:
            indexes.append(index)
    return [index for index in indexes if not index.is_model_output] or indexes


@dataclass(frozen=True)
class _ResolvedIndex:
    """An index with the image file and the split of each entry."""

    index: LabelIndex
    images: list[Path]
    splits: list[str]
    is_single_split: bool
    """Whether the file name denotes one split, so that the index does not cover the entire data set."""


def _find_images(
    index: LabelIndex, subsets: Sequence[str], finder: ImageFinder, builder: SampleBuilder
) -> list[Path | None]:
    """Return the image file, or None, for each entry of `index`."""
    names = [entry.name for entry in index.entries]
    if index.image_root:
        image_root = file_tree.find_case_insensitive(
            file_tree.resolve_stated_path(index.image_root, index.path.parent)
        )
        if image_root and image_root.is_dir():
            images = ImageFinder(image_root).find_images(image_root / index.path.name, names, subsets)
            if any(images):
                return images
    images = finder.find_images(index.path, names, subsets)
    uploads = defaultdict(set)
    for entry in index.entries:
        uploads[entry.original_name].add(entry.name)
    original_names = {
        row: entry.original_name
        for row, entry in enumerate(index.entries)
        if entry.original_name and not images[row]
    }
    original_images = finder.find_images(
        index.path, list(original_names.values()), [subsets[row] for row in original_names]
    )
    for (row, name), image in zip(original_names.items(), original_images, strict=True):
        if image and len(uploads[name]) > 1:
            detail = f"{len(uploads[name])} uploads had this name; use Label Studio's copy, {names[row]}"
            builder.add_problem("ambiguous image", image, detail)
        else:
            images[row] = image
    return images


def _resolve_index(
    index: LabelIndex, root: Path, finder: ImageFinder, builder: SampleBuilder
) -> _ResolvedIndex:
    path = index.path
    named_split = file_tree.find_split_name([path.stem])
    # The name of a file for one image, or of a project's export, does not denote a split.
    if index.format in ("ndjson", "label-studio") or Path(index.entries[0].name).stem == path.stem:
        named_split = None
    subset = (
        path.stem
        if named_split
        else file_tree.find_split_name(path.parent.parts[len(root.parts) :]) or path.stem
    )
    subsets = [str(entry.subset or subset) for entry in index.entries]
    matched_images = _find_images(index, subsets, finder, builder)
    images = [
        image or file_tree.resolve_stated_path(entry.name.replace("\0", ""), path.parent)
        for image, entry in zip(matched_images, index.entries, strict=True)
    ]
    splits = [named_split or file_tree.infer_directory_split(path.parent, root)] * len(images)
    if any(entry.subset for entry in index.entries):
        splits = [file_tree.find_split_name([subset]) or "train" for subset in subsets]
    elif not named_split and not file_tree.find_split_name(path.parent.parts[len(root.parts) :]):
        split_by_image = {
            image: split for split, files in file_tree.group_by_split(images, root).items() for image in files
        }
        if len(set(split_by_image.values())) > 1:
            splits = [split_by_image[image] for image in images]
    return _ResolvedIndex(
        index, images, splits, is_single_split=bool(named_split) and "trainval" not in path.stem.lower()
    )


def _remove_redundant_indexes(resolved_indexes: Sequence[_ResolvedIndex], root: Path) -> list[_ResolvedIndex]:
    """Remove any index of the entire data set whose images are all covered by per-split indexes.

    Raises `YoloreError` for any other overlap, except between the indexes of two different splits.
    """
    split_indexes = [resolved for resolved in resolved_indexes if resolved.is_single_split]
    if len({split for resolved in split_indexes for split in resolved.splits}) > 1:
        split_images = {image for resolved in split_indexes for image in resolved.images}
        resolved_indexes = [
            resolved
            for resolved in resolved_indexes
            if resolved.is_single_split or not split_images >= set(resolved.images)
        ]
    index_by_image: dict[Path, _ResolvedIndex] = {}
    for resolved in resolved_indexes:
        for image in resolved.images:
            other = index_by_image.setdefault(image, resolved)
            if other is resolved:
                continue
            # An image in two splits is leakage within one data set, which `check` reports.
            if (
                not (resolved.is_single_split and other.is_single_split)
                or resolved.splits[0] == other.splits[0]
            ):
                raise YoloreError(
                    f"{root}: several data sets; name one of {other.index.path}, {resolved.index.path}, "
                    f"which both label {image.name}"
                )
    return list(resolved_indexes)


def _add_background_images(resolved: _ResolvedIndex) -> None:
    """Add an empty entry to `resolved` for each unlisted image in the index's directory."""
    listed_images = set(resolved.images)
    for image in file_tree.list_directory(resolved.index.path.parent):
        if listed_images and image not in listed_images and is_image(image):
            resolved.index.entries.append(ImageEntry(image.name))
            resolved.images.append(image)
            resolved.splits.append(resolved.splits[0])


def read_indexed_dataset(
    path: Path, indexes: Sequence[LabelIndex], images: Sequence[Path] | None, builder: SampleBuilder
) -> Dataset:
    """Build a data set from parsed index files.

    Args:
        path: The data set's directory, or its only index file.
        indexes: The parsed indexes.
        images: All images under `path` if it is a directory, and otherwise None.
        builder: Creates the samples and records problems.
    """
    root = path if path.is_dir() else path.parent
    finder = ImageFinder(root, images)
    resolved_indexes = _remove_redundant_indexes(
        [_resolve_index(index, root, finder, builder) for index in indexes], root
    )
    present_classes = sorted(
        {
            annotation.name
            for resolved in resolved_indexes
            if resolved.index.classes is None
            for entry in resolved.index.entries
            for annotation in entry.annotations
        }
    )
    classes: list[str] = []
    categories: dict[int | str, str] = {}
    splits: dict[str, list[Sample]] = defaultdict(list)
    for resolved in resolved_indexes:
        index = resolved.index
        if index.is_model_output:
            builder.model_labelled_files.add(index.path)
        if index.omits_background_images:
            _add_background_images(resolved)
        index_classes = present_classes if index.classes is None else index.classes
        classes += index_classes
        annotated = frozenset(index_classes)
        # Results are usually exported for the validation split, so its category ids have priority.
        categories = (
            categories | index.categories if "val" in resolved.splits else index.categories | categories
        )
        seen_entries = set()
        rows = zip(index.entries, resolved.images, resolved.splits, strict=True)
        for entry, image, split in show_progress(rows, f"Reading {index.path.name}", len(resolved.images)):
            if (image, split) in seen_entries:
                builder.add_problem("repeated image", index.path, f"{image.name} has more than one entry")
            seen_entries.add((image, split))
            if sample := builder.build_sample(image, index.path, entry.annotations, entry.size, entry.id):
                splits[split].append(replace(sample, annotated=annotated))
    return Dataset(
        path=path,
        format=resolved_indexes[0].index.format,
        classes=tuple(dict.fromkeys(classes)),
        splits=dict(splits),
        problems=builder.problems,
        categories=categories,
        model_labelled_count=sum(
            len(resolved.images) for resolved in resolved_indexes if resolved.index.is_model_output
        ),
    )
