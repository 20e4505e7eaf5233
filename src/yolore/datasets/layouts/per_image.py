"""Data sets with one label file for each image: YOLO text, VOC XML and labelme JSON."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from yolore.datasets import file_tree, model_labelled
from yolore.datasets.dataset import Dataset
from yolore.datasets.images import has_valid_header, is_image
from yolore.datasets.layouts.image_finder import ImageFinder
from yolore.datasets.layouts.label_finder import FORMAT_BY_SUFFIX, LabelFinder
from yolore.datasets.layouts.split_lists import assign_splits, read_image_list
from yolore.datasets.layouts.unused_files import report_unused_files
from yolore.datasets.readers import labelme, voc, yolo
from yolore.datasets.readers.index import ImageEntry
from yolore.datasets.readers.yolo_rows import RowReader
from yolore.datasets.sample_builder import SampleBuilder
from yolore.structures.class_names import normalize_class_name
from yolore.structures.samples import Array, Sample
from yolore.utils.console import show_progress
from yolore.utils.errors import YoloreError

LabelFiles = Mapping[Path, Sequence[Path]]
"""The label files of each labelled image, in the order of `FORMAT_BY_SUFFIX`."""
Readers = Mapping[str, Callable[[Path], ImageEntry]]
"""The parser for each label file suffix."""
_BACKGROUND_WORD = re.compile(r"neg(ative)?s?|backgrounds?|bg|empty|null")
_CONVERSION_TOLERANCE = 2
"""The distance in pixels by which a conversion between label formats may shift a box."""


def _have_same_boxes(first: Array, second: Array) -> bool:
    if len(first) != len(second) or not len(first):
        return len(first) == len(second)
    differences: Array = first["box"][:, None] - second["box"]
    distances: Array = np.abs(differences)
    is_close = distances.max(2) <= _CONVERSION_TOLERANCE
    is_same_class = np.equal.outer(
        list(map(normalize_class_name, first["name"])), list(map(normalize_class_name, second["name"]))
    )
    return bool((is_close & is_same_class).any(0).all() and (is_close & is_same_class).any(1).all())


def have_same_labels(first: Sample, second: Sample) -> bool:
    """Return whether the labels of `first` and `second` are equal up to a format conversion.

    A conversion may round coordinates, and may omit difficult objects and crowds.
    """
    return _have_same_boxes(first.objects, second.objects) or _have_same_boxes(first.targets, second.targets)


def _is_preview_file(image: Path, labelled_stems: Collection[str]) -> bool:
    """Return whether `image` is derived from a labelled image `a`, as `a_vis.jpg` and `mask-a.png` are."""
    suffix_match = re.fullmatch(r"(.+)[-_. ]([a-zA-Z]+)", image.stem)
    if (
        suffix_match
        and suffix_match[1] in labelled_stems
        and file_tree.is_preview_word(suffix_match[2].lower())
    ):
        return True
    prefix_match = re.fullmatch(r"([a-zA-Z]+)[-_. ](.+)", image.stem)
    return bool(
        prefix_match
        and prefix_match[2] in labelled_stems
        and file_tree.is_preview_word(prefix_match[1].lower())
    )


def _remove_previews(images: Sequence[Path], labels: LabelFiles, root: Path) -> list[Path]:
    stems = {image.stem for image in labels}
    selected = []
    for directory, files in file_tree.group_by_directory(images).items():
        if any(image in labels for image in files) or not file_tree.is_preview_directory(directory, root):
            selected += [image for image in files if image in labels or not _is_preview_file(image, stems)]
    return selected


def _remove_unlabelled_directories(images: Sequence[Path], labels: LabelFiles, root: Path) -> list[Path]:
    """Remove the images of directories without any labels, unless the name denotes background images."""
    selected = []
    for directory, files in file_tree.group_by_directory(images).items():
        words = [word for name in directory.parts[len(root.parts) :] for word in file_tree.split_words(name)]
        if any(image in labels for image in files) or any(map(_BACKGROUND_WORD.fullmatch, words)):
            selected += files
    return selected or list(images)


def _find_unmatched_duplicates(labels: LabelFiles, readers: Readers) -> set[Path]:
    """Return the images that share a label file with the image that it states, as `a.png` with `a.jpg`.

    Raises `YoloreError` if the label file does not identify exactly one of them.
    """
    images_by_label = defaultdict(list)
    for image, files in labels.items():
        images_by_label[files[0]].append(image)
    excluded = set()
    for label, images in images_by_label.items():
        readable = list(filter(has_valid_header, images)) if len(images) > 1 else images
        if len(readable) > 1:
            stated_name = file_tree.get_base_name(readers[label.suffix.lower()](label).name)
            matches = [image for image in readable if image.name == stated_name]
            if len(matches) != 1:
                raise YoloreError(f"{label} may be for {readable[0]} or {readable[1]}; rename or remove one")
            excluded.update(set(readable) - set(matches))
    return excluded


def _read_sample(
    image: Path, files: Sequence[Path], readers: Readers, builder: SampleBuilder
) -> Sample | None:
    if not files:
        sample = builder.build_sample(image, image, [])
        builder.missing_label_count += sample is not None
        return sample
    entry = readers[files[0].suffix.lower()](files[0])
    sample = builder.build_sample(image, files[0], entry.annotations, entry.size)
    for other_file in files[1:]:
        builder.used_files.add(other_file)
        entry = readers[other_file.suffix.lower()](other_file)
        other = SampleBuilder().build_sample(image, other_file, entry.annotations, entry.size)
        if sample and other and not have_same_labels(sample, other):
            raise YoloreError(
                f"{files[0]} and {other_file} label {image.name} differently; "
                "give either file as the data set to read all files of its format"
            )
    return sample


def _read_splits(
    path: Path,
    splits: Mapping[str, Sequence[Path]],
    labels: LabelFiles,
    classes: Sequence[str],
    task: str | None,
    builder: SampleBuilder,
) -> Dataset:
    """Read the samples of `splits`. `classes` are indexed by YOLO class id; other formats append theirs."""
    primary_files = [files[0] for files in labels.values()]
    text_files = file_tree.filter_by_suffix((files[-1] for files in labels.values()), [".txt"])
    readers: Readers = {
        ".xml": voc.read_entry,
        ".json": partial(labelme.read_entry, builder=builder),
        ".txt": RowReader(dict(enumerate(classes)), text_files, builder, task).read_entry,
    }
    excluded_images = _find_unmatched_duplicates(labels, readers)
    samples: dict[str, list[Sample]] = {}
    for split, images in splits.items():
        if images and not any(image in labels for image in images):
            if split != "test" or len(splits) == 1:
                raise YoloreError(f"{path}: no {split} image has a label file, such as {images[0]}")
            builder.add_problem("missing split", path, "the test images have no labels")
            builder.used_files.update(images)
            continue
        samples[split] = []
        for image in show_progress(images, f"Reading {split}", len(images)):
            if image not in excluded_images and (
                sample := _read_sample(image, labels.get(image, ()), readers, builder)
            ):
                samples[split].append(sample)
    present_classes = {
        name for split in samples.values() for sample in split for name in sample.objects["name"]
    }
    names = tuple(dict.fromkeys([*classes, *sorted(present_classes)]))
    annotated = frozenset(names)
    for split in samples:
        samples[split] = [replace(sample, annotated=annotated) for sample in samples[split]]
    suffixes = Counter(file.suffix.lower() for file in primary_files) or Counter([".txt"])
    format = FORMAT_BY_SUFFIX[suffixes.most_common(1)[0][0]]
    return Dataset(path, format, names, samples, builder.problems, dict(enumerate(classes)))


def read_configured_dataset(path: Path, config: yolo.DatasetConfig, builder: SampleBuilder) -> Dataset:
    """Read the YOLO data set that `config` describes, creating its samples with `builder`.

    `path` is the config file, or the directory in which it was found.
    """
    splits: dict[str, list[Path]] = defaultdict(list)
    listed_images: set[Path] = set()
    image_finder = ImageFinder(config.root)
    for split, sources in config.sources.items():
        for source in sources:
            if source.is_dir():
                splits[split] += filter(is_image, file_tree.walk_files(source))
                continue
            images = [source] if is_image(source) else read_image_list(source, image_finder, builder)
            splits[split] += images
            listed_images.update(images)
        if not splits[split] and split != "test":
            raise YoloreError(f"{config.path}: cannot find any of the {split} images of {sources[0]}")
    files = None if config.sources else list(file_tree.walk_files(config.root))
    images = (
        list(filter(is_image, files)) if files else [image for images in splits.values() for image in images]
    )
    finder = LabelFinder(".txt", config.root, files)
    label_by_image = finder.match_images(file_tree.group_by_directory(dict.fromkeys(images)))
    labels = {image: [label] for image, label in label_by_image.items()}
    if files:
        splits, listed_images = assign_splits(
            config.root, _find_other_text_files(files, labels), images, labels, builder
        )
    selected = listed_images.union(_remove_previews(images, labels, config.root))
    splits = {
        split: [image for image in dict.fromkeys(split_images) if image in selected]
        for split, split_images in splits.items()
    }
    unchanged_files = model_labelled.find_unchanged_files(config.path.parent)
    if unchanged_files:
        builder.model_labelled_files.update(
            file for file in label_by_image.values() if file.resolve() in unchanged_files
        )
    dataset = _read_splits(path, splits, labels, config.classes, config.task, builder)
    report_unused_files([*images, *finder.get_listed_files()], builder)
    return replace(dataset, model_labelled_count=len(unchanged_files))


def _find_other_text_files(files: Sequence[Path], labels: LabelFiles) -> list[Path]:
    """Return the text files among `files` that are not in `labels`."""
    label_files = {file for image_labels in labels.values() for file in image_labels}
    return [file for file in file_tree.filter_by_suffix(files, [".txt"]) if file not in label_files]


def read_per_image_dataset(
    root: Path,
    files: Sequence[Path],
    images: Sequence[Path],
    labels: LabelFiles,
    class_lists: Sequence[Path],
    builder: SampleBuilder,
) -> Dataset:
    """Read a data set that has per-image label files and no config.

    Args:
        root: The data set's directory.
        files: All files under `root`.
        images: All images under `root`.
        labels: The label files of each labelled image.
        class_lists: The files that name the YOLO class ids.
        builder: Creates the samples and records problems.
    """
    classes = []
    if class_lists and any(paths[-1].suffix.lower() == ".txt" for paths in labels.values()):
        classes = yolo.read_class_lists(class_lists)
    elif not class_lists:
        for paths in labels.values():
            if paths[0].suffix.lower() == ".txt":
                raise YoloreError(
                    f"{root}: there are labels such as {paths[0]}, "
                    "but no data.yaml or classes.txt names their classes"
                )
    other_files = _find_other_text_files(files, labels)
    if not classes:
        labels = {
            image: [file for file in paths if file.suffix.lower() != ".txt"]
            for image, paths in labels.items()
        }
    builder.used_files.update(class_lists)
    splits, listed_images = assign_splits(
        root, other_files, _remove_previews(images, labels, root), labels, builder
    )
    for split, paths in splits.items():
        selected = listed_images.union(_remove_unlabelled_directories(paths, labels, root))
        splits[split] = [image for image in paths if image in selected]
    return _read_splits(root, splits, labels, classes, None, builder)
