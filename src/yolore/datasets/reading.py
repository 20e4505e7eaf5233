"""Detection of a data set's format and layout, and `read_dataset`, the entry point for reading one."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from yolore.datasets import archives, file_tree, replay_memory
from yolore.datasets.dataset import Dataset
from yolore.datasets.documents import MAX_YAML_BYTES, read_prefix, read_yaml
from yolore.datasets.images import TEXT_SUFFIXES, is_image
from yolore.datasets.layouts import indexed, per_image
from yolore.datasets.layouts.image_finder import is_label_directory
from yolore.datasets.layouts.label_finder import FORMAT_BY_SUFFIX, find_labels
from yolore.datasets.layouts.split_lists import assign_splits
from yolore.datasets.layouts.unused_files import report_unused_files
from yolore.datasets.readers import yolo
from yolore.datasets.sample_builder import SampleBuilder
from yolore.structures.class_names import find_respellings
from yolore.utils.errors import YoloreError

_YAML_SUFFIXES = ".yaml", ".yml"
_MAX_CONFIG_DEPTH = 2


def _is_config(path: Path) -> bool:
    if path.suffix.lower() == ".data":
        return re.search(rb"^\W*names\s*=", read_prefix(path), re.MULTILINE) is not None
    try:
        settings = read_yaml(path)
    except YoloreError:  # A parse error is fatal only in a file that may be a config.
        if path.stem == "data" or (path.stat().st_size < MAX_YAML_BYTES and b"names" in path.read_bytes()):
            raise
        return False
    return yolo.is_config(settings)


def _find_config(root: Path, files: Sequence[Path]) -> Path | None:
    """Return the data set's YAML file, or else Darknet's `.data` file.

    One directly in `root` has priority.
    """
    for suffixes in _YAML_SUFFIXES, (".data",):
        candidates = [
            path
            for path in file_tree.filter_by_suffix(files, suffixes)
            if len(path.parts) <= len(root.parts) + _MAX_CONFIG_DEPTH
        ]
        configs = list(filter(_is_config, candidates))
        if len(configs) > 1 and suffixes == _YAML_SUFFIXES:
            configs = [path for path in configs if "names" in read_yaml(path)] or configs
        if root / "data.yaml" in configs:
            return root / "data.yaml"
        configs = [path for path in configs if path.parent == root] or configs
        if len(configs) > 1:
            raise YoloreError(f"{root}: several data sets; name one of {', '.join(map(str, configs))}")
        if configs:
            return configs[0]
    return None


def _report_other_class_lists(
    config: yolo.DatasetConfig, files: Sequence[Path], builder: SampleBuilder
) -> None:
    for path in filter(yolo.is_class_list, file_tree.filter_by_suffix(files, [".txt", ".names", ".labels"])):
        try:
            names = yolo.read_class_lists([path])
        except YoloreError:
            continue
        builder.used_files.add(path)
        if names != config.classes[: len(names)]:
            builder.add_problem(
                "other class list", path, f"it differs from {config.path.name}, which is used"
            )


def _require_same_labels(dataset: Dataset, index: Path, other: Dataset, labels: per_image.LabelFiles) -> None:
    """Raise `YoloreError` unless the per-image labels in `other` are equivalent to those of `index`."""
    samples_by_path = {sample.path: sample for sample in dataset.get_split("all")}
    for sample in other.get_split("all"):
        indexed_sample = samples_by_path.get(sample.path)
        if len(sample.objects) and (
            indexed_sample is None or not per_image.have_same_labels(sample, indexed_sample)
        ):
            raise YoloreError(
                f"{dataset.path}: several data sets; name one of {index}, {labels[sample.path][0]}, "
                f"which label {sample.path.name} differently"
            )


def _read_unlabelled(
    root: Path, files: Sequence[Path], images: Sequence[Path], builder: SampleBuilder
) -> Dataset:
    stems = {image.stem for image in images}
    for path in file_tree.filter_by_suffix(files, [".json", ".xml"]):
        if path.stem in stems:
            raise YoloreError(f"{root}: there are labels such as {path}, but not as COCO, VOC or labelme")
    originals = [
        image
        for directory, group in file_tree.group_by_directory(images).items()
        if not file_tree.is_preview_directory(directory, root)
        for image in group
    ]
    splits, _ = assign_splits(root, files, originals or images, (), builder)
    if "train" not in splits:
        splits = {"train": [image for group in splits.values() for image in group]}
    samples = {
        split: [sample for image in group if (sample := builder.build_sample(image, image, []))]
        for split, group in splits.items()
    }
    return Dataset(root, "images", (), samples, builder.problems)


def _read_configured(root: Path, config_path: Path, files: Sequence[Path], builder: SampleBuilder) -> Dataset:
    """Read the data set of `config_path`. A config in a subdirectory must cover all labelled images."""
    config = yolo.read_config(config_path, builder)
    _report_other_class_lists(config, files, builder)
    dataset = per_image.read_configured_dataset(root, config, builder)
    if config_path.parent != root:
        other_files = [
            path
            for path in files
            if path not in builder.used_files and not path.is_relative_to(config_path.parent)
        ]
        if images := list(filter(is_image, other_files)):
            conflicts = [label_files[0] for label_files in find_labels(root, other_files, images).values()]
            conflicts += [index.path for index in indexed.find_indexes(other_files, SampleBuilder())]
            if conflicts:
                raise YoloreError(f"{root}: several data sets; name one of {config_path}, {conflicts[0]}")
    return dataset


def _is_converted(root: Path, files: Sequence[Path], images: Sequence[Path]) -> bool:
    """Return whether `root` has labels only in a non-YOLO format, so that its config is obsolete."""
    index_files = file_tree.filter_by_suffix(files, indexed.INDEX_SUFFIXES)
    if not index_files or find_labels(root, files, images, [".txt"]):
        return False
    return bool(images and (find_labels(root, files, images) or indexed.find_indexes(files, SampleBuilder())))


def _read_files(root: Path, files: Sequence[Path], builder: SampleBuilder) -> Dataset:
    images = list(filter(is_image, files))
    config_path = _find_config(root, files)
    if config_path and not _is_converted(root, files, images):
        return _read_configured(root, config_path, files, builder)
    labels = find_labels(root, files, images)
    label_files = {file for image_labels in labels.values() for file in image_labels}
    other_files = [path for path in files if path not in label_files]
    class_lists = list(filter(yolo.is_class_list, other_files))
    indexes = indexed.find_indexes(other_files, builder)
    if labels:
        indexes = [index for index in indexes if not index.is_model_output]
    if indexes:
        dataset = indexed.read_indexed_dataset(root, indexes, images, builder)
        if labels:
            try:
                per_image_dataset = per_image.read_per_image_dataset(
                    root, files, images, labels, class_lists, SampleBuilder()
                )
            except YoloreError:
                return dataset  # The per-image labels are not a valid data set, and are reported as unused.
            _require_same_labels(dataset, indexes[0].path, per_image_dataset, labels)
        return dataset
    if labels:
        return per_image.read_per_image_dataset(root, files, images, labels, class_lists, builder)
    if class_lists and images:
        text_files = file_tree.filter_by_suffix(other_files, TEXT_SUFFIXES)
        examples = ", ".join([str(path) for path in text_files if path not in class_lists][:3])
        hint = f"; these files match no image name or have an unknown format: {examples}" if examples else ""
        raise YoloreError(f"{root}: no image has a label file, though {class_lists[0]} lists classes{hint}")
    return _read_unlabelled(root, files, images, builder)


def _list_files(root: Path, builder: SampleBuilder) -> list[Path]:
    def report_skipped(directory: Path, description: str) -> None:
        builder.add_problem(
            "unused folder", directory, f"it is {description}, and is read only if its path is given"
        )

    return list(file_tree.walk_files(root, report_skipped))


def _read_directory(root: Path, builder: SampleBuilder) -> Dataset:
    if (root / replay_memory.INDEX_FILE_NAME).is_file():
        return replay_memory.read_memory(root / replay_memory.INDEX_FILE_NAME, builder)
    files = _list_files(root, builder)
    dataset = _read_files(root, files, builder)
    report_unused_files(files, builder)
    return dataset


def _read_single_format(path: Path, builder: SampleBuilder) -> Dataset:
    """Read the data set that contains `path`, a class list or a per-image label file, in that format only."""
    root = path.parent
    for directory in path.parents[:2]:  # Such as `labels/` and `labels/train/`.
        if is_label_directory(directory):
            root = directory.parent
    files = _list_files(root, builder)
    images = list(filter(is_image, files))
    is_class_list = yolo.is_class_list(path)
    labels = find_labels(root, files, images, [".txt" if is_class_list else path.suffix.lower()])
    if not is_class_list and not any(path in label_files for label_files in labels.values()):
        raise YoloreError(f"{path}: not in a label format that yolore reads, or its image is missing")
    class_lists = [path] if is_class_list else list(filter(yolo.is_class_list, files))
    dataset = per_image.read_per_image_dataset(root, files, images, labels, class_lists, builder)
    report_unused_files(files, builder)
    return dataset


def _read_path(path: Path, builder: SampleBuilder) -> Dataset:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _read_directory(path, builder)
    if not path.exists():
        raise YoloreError(f"{path}: no such file or directory")
    if archives.is_archive(path):
        return replace(_read_directory(archives.extract_archive(path), builder), path=path)
    if path.name == replay_memory.INDEX_FILE_NAME:
        return replay_memory.read_memory(path, builder)
    if suffix in (*_YAML_SUFFIXES, ".data"):
        config = yolo.read_config(path, builder)
        _report_other_class_lists(config, file_tree.list_directory(path.parent), builder)
        return per_image.read_configured_dataset(path, config, builder)
    if index := indexed.read_index(path, builder):
        if not index.entries:
            raise YoloreError(f"{path}: it lists no labelled image")
        return indexed.read_indexed_dataset(path, [index], None, builder)
    if yolo.is_class_list(path) or suffix in FORMAT_BY_SUFFIX:
        return _read_single_format(path, builder)
    raise YoloreError(
        f"{path}: a data set is a directory, a zip or tar archive, a data.yaml, or a file of labels in a "
        "known format, such as COCO JSON, or CSV with the columns filename, class, xmin, ymin, xmax and ymax"
    )


def _merge_spellings(dataset: Dataset, builder: SampleBuilder) -> Dataset:
    """Merge classes whose names differ only in case or spacing, under the most frequent spelling."""
    if dataset.format == "memory" or not find_respellings(dataset.classes):
        return dataset
    counts = Counter(name for sample in dataset.get_split("all") for name in sample.objects["name"])
    respellings = find_respellings(sorted(dataset.classes, key=lambda name: -counts[name]))
    for spelling, canonical in respellings.items():
        builder.add_problem("merged classes", dataset.path, f"{spelling!r} is read as {canonical!r}")
    return dataset.rename_classes(respellings)


def read_dataset(source: str | os.PathLike[str], require_images: bool = True) -> Dataset:
    """Read the data set at `source`: a directory, an archive, a config or a label file.

    Nothing is written to the data set's directory. If `require_images` is false, an image is not opened when
    its labels state its size. Raises `YoloreError` if the data set is malformed or ambiguous, or has no
    readable images.
    """
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100, since `resolve` would follow links
    builder = SampleBuilder(require_images)
    dataset = _read_path(path, builder)
    splits = {name: dataset.splits[name] for name in ("train", "val", "test") if dataset.splits.get(name)}
    if not splits:
        causes = "".join(f"; {problem}" for problem in builder.problems[:2])
        raise YoloreError(f"{path}: no readable images{causes}")
    dataset = replace(dataset, splits=splits, missing_label_count=builder.missing_label_count)
    dataset = _merge_spellings(dataset, builder).with_val_split()
    val_samples = dataset.splits.get("val")
    is_labelled = dataset.format not in ("images", "memory")
    if val_samples and is_labelled and not any(len(sample.targets) for sample in val_samples):
        detail = f"the val split has no boxes in its {len(val_samples):,} images, so mAP cannot be measured"
        builder.add_problem("empty split", path, detail)
    return dataset
