"""Text files that list a split's images: Darknet's and CVAT's `train.txt`, and VOC's `ImageSets`."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from yolore.datasets import file_tree
from yolore.datasets.documents import MAX_INDEX_BYTES, read_lines, read_prefix
from yolore.datasets.images import IMAGE_SUFFIXES
from yolore.datasets.layouts.image_finder import ImageFinder
from yolore.datasets.sample_builder import SampleBuilder
from yolore.utils.errors import YoloreError

_COMBINED_LIST_NAMES = "trainval", "default"
"""The stems of lists that contain both the training and the validation images."""


def _parse_image_path(line: str) -> str:
    """Return the image path in `line`. PaddleDetection appends the label file's path to each line."""
    first_field = line.split()[0]
    if first_field.lower().endswith(tuple(IMAGE_SUFFIXES)):
        return first_field
    return line.strip('"')


def read_image_list(path: Path, finder: ImageFinder, builder: SampleBuilder) -> list[Path]:
    """Return the images listed in the text file `path`, resolved by `finder`.

    Missing images are recorded as problems in `builder`.
    """
    lines = [(line, text) for line, text in read_lines(path, MAX_INDEX_BYTES) if not text.startswith("#")]
    images = finder.find_images(
        path, [_parse_image_path(text) for _, text in lines], [path.stem] * len(lines)
    )
    builder.used_files.add(path)
    if lines and not any(images):
        builder.add_problem("missing split", path, f"none of its images exists, such as {lines[0][1][:200]}")
        return []
    for (line, text), image in zip(lines, images, strict=True):
        if image is None:
            builder.add_problem("unreadable image", path, f"cannot find {text}", line)
    return list(dict.fromkeys(filter(None, images)))


def _find_image_sets_directory(path: Path) -> Path | None:
    return next((directory for directory in path.parents[:2] if directory.name.lower() == "imagesets"), None)


def _is_per_class_list(path: Path) -> bool:
    """Return whether `path` is a VOC list for one class and split, with 1, 0 or -1 after each image."""
    fields = read_prefix(path).partition(b"\n")[0].split()
    return len(fields) > 1 and fields[-1] in (b"1", b"0", b"-1") and "_" in path.stem


def _find_lists(files: Sequence[Path], builder: SampleBuilder) -> dict[Path, list[Path]]:
    """Return the split lists among `files`, grouped by directory."""
    lists = {}
    for directory, paths in file_tree.group_by_directory(file_tree.filter_by_suffix(files, [".txt"])).items():
        image_sets = _find_image_sets_directory(paths[0])
        if image_sets is None:
            lists[directory] = [path for path in paths if file_tree.find_split_name([path.stem])]
            continue
        builder.used_files.update(paths)
        if directory.name == "Main" or not (image_sets / "Main").is_dir():
            lists[directory] = [path for path in paths if not _is_per_class_list(path)]
    return lists


def _merge_lists(
    paths: Sequence[Path], images_by_list: dict[Path, list[Path]], builder: SampleBuilder
) -> list[Path]:
    """Merge the lists of one split. `train.txt` has priority over an overlapping `train_old.txt`."""
    standard_lists = [path for path in paths if path.stem.lower() in file_tree.SPLIT_WORDS]
    list_by_image: dict[Path, Path] = {}
    for path in sorted(paths, key=lambda path: path not in standard_lists):
        overlapping_list = next(
            (list_by_image[image] for image in images_by_list[path] if image in list_by_image), None
        )
        if overlapping_list is None:
            list_by_image |= dict.fromkeys(images_by_list[path], path)
            continue
        has_lower_priority = overlapping_list in standard_lists and path not in standard_lists
        if has_lower_priority or set(images_by_list[path]) == set(images_by_list[overlapping_list]):
            builder.add_problem("unused split list", path, f"{overlapping_list.name} lists the same split")
        else:
            raise YoloreError(f"{overlapping_list} and {path} list one split differently; remove one of them")
    return list(list_by_image)


def assign_splits(
    root: Path,
    files: Sequence[Path],
    images: Sequence[Path],
    labelled_images: Collection[Path],
    builder: SampleBuilder,
) -> tuple[dict[str, list[Path]], set[Path]]:
    """Assign images to splits by the split lists among `files`, or else by directory name.

    If a VOC data set has a labelled test list, the benchmark convention applies: trainval is the training
    split.

    Args:
        root: The data set's directory.
        files: The files that may be split lists.
        images: The images to assign.
        labelled_images: The images that have labels. Empty for an unlabelled data set.
        builder: Records problems.

    Returns:
        The images of each split, and the set of images that a list names.
    """
    groups = []
    finder = None
    for paths in _find_lists(files, builder).values():
        images_by_list = {}
        for path in paths:
            finder = finder or ImageFinder(root, images)
            list_images = read_image_list(path, finder, builder)
            if labelled_images and list_images and not any(image in labelled_images for image in list_images):
                builder.add_problem("missing split", path, "none of its images has labels")
            elif list_images:
                images_by_list[path] = list_images
        lists_by_split = defaultdict(list)
        for path in images_by_list:
            is_combined = path.stem.lower() in _COMBINED_LIST_NAMES
            split = "combined" if is_combined else file_tree.find_split_name([path.stem]) or "other"
            lists_by_split[split].append(path)
        groups.append(
            {split: _merge_lists(paths, images_by_list, builder) for split, paths in lists_by_split.items()}
        )

    is_benchmark = any("test" in group for group in groups) and any(map(_find_image_sets_directory, files))
    splits: dict[str, list[Path]] = defaultdict(list)
    for group in groups:
        if "combined" in group and is_benchmark and set(group["combined"]) >= set(group.get("val", [])):
            group.pop("val", None)
            group["train"] = [*group["combined"], *group.get("train", [])]
        held_out = {*group.get("val", []), *group.get("test", [])}
        remaining = [*group.get("other", []), *([] if "train" in group else group.get("combined", []))]
        splits["train"] += [*group.get("train", []), *(image for image in remaining if image not in held_out)]
        splits["val"] += group.get("val", [])
        splits["test"] += group.get("test", [])
    listed_images = {image for files in splits.values() for image in files}
    unlisted_images = (image for image in images if image not in listed_images)
    for split, files in file_tree.group_by_split(unlisted_images, root).items():
        if not splits[split]:
            splits[split] = files
    return {split: list(dict.fromkeys(files)) for split, files in splits.items() if files}, listed_images
