"""Reporting the files of a data set that were not used, so that none is silently ignored."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from yolore.datasets import file_tree
from yolore.datasets.images import TEXT_SUFFIXES, is_image
from yolore.datasets.sample_builder import SampleBuilder

_AUXILIARY_FILE_NAME = re.compile(
    r"(read.?me|licen[cs]e|copying|citation|changelog)\b.*|.*\.(md|pdf|cache|py|ipynb|sh)"
    r"|notes\.json|labelmap\.txt|.*\.pbtxt|label-studio\.(json|xml)|label-progress\..*|model-labelled\.csv"
)
"""Files that accompany a data set and contain no data, including the auxiliary outputs of `label`."""
_MAX_LISTED_FILES = 20


def _report_files(
    kind: str, detail: str, directory: Path, files: Sequence[Path], builder: SampleBuilder
) -> None:
    if len(files) <= _MAX_LISTED_FILES:
        for file in files:
            builder.add_problem(kind, file, detail)
        return
    names = ", ".join(file.name for file in files[:_MAX_LISTED_FILES])
    builder.add_problem(
        kind, directory, f"{detail}; likewise {len(files) - 1:,} more in this directory: {names}, ..."
    )
    builder.used_files.update(files)


def report_unused_files(files: Iterable[Path], builder: SampleBuilder) -> None:
    """Add a problem to `builder` for each of `files` that was not used.

    More than `_MAX_LISTED_FILES` files of one kind in a directory are reported as one problem.
    """
    unused = [path for path in dict.fromkeys(files) if path not in builder.used_files]
    for directory, paths in file_tree.group_by_directory(unused).items():
        images = []
        labels = []
        other_files = []
        for path in paths:
            if is_image(path):
                images.append(path)
            elif _AUXILIARY_FILE_NAME.fullmatch(path.name.lower()):
                continue
            elif path.suffix.lower() in TEXT_SUFFIXES:
                labels.append(path)
            else:
                other_files.append(path)
        _report_files(
            "unused image", "in no split, list or directory of labelled images", directory, images, builder
        )
        detail = "it labels no image that is read, or is not in the format that is read"
        _report_files("unused label file", detail, directory, labels, builder)
        _report_files(
            "unused file", "neither an image nor labels in a known format", directory, other_files, builder
        )
