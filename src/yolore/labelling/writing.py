"""The data set that `label` writes: YOLO labels in the layout that CVAT imports, and Label Studio tasks."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
import yaml

from yolore.datasets import model_labelled
from yolore.datasets.images import get_image_size
from yolore.datasets.readers.label_studio import LOCAL_FILES_PREFIX
from yolore.labelling.candidates import CandidateImage
from yolore.structures import box_arrays
from yolore.structures.samples import Detections
from yolore.utils.files import write_csv

_TEXT_OUTPUT_NAMES = (
    *("labels", "train.txt", "val.txt", "label-studio.json", "label-studio.xml"),
    *(model_labelled.RECORD_FILE_NAME, "data.yaml"),
)
_STAGING_DIRECTORY_NAME, _TEMPORARY_IMAGE_NAME = "label-progress.staging", "label-progress.partial"
OUTPUT_NAMES = "images", *_TEXT_OUTPUT_NAMES
_SPLITS = "train", "val"
_IMAGE_TAG, _BOXES_TAG = "image", "label"


@dataclass(frozen=True)
class DatasetEntry:
    """One image of the data set. The journal stores its fields by name."""

    stem: str
    suffix: str
    size: tuple[int, int]
    """Width and height, in pixels."""
    source: str
    """The source's file name."""
    frame: int
    """`CandidateImage.frame_index`."""
    boxes: list[list[float]]
    """x1, y1, x2, y2, as fractions of `size`."""
    scores: list[float]
    names: list[str]

    def get_image_path(self, split: str) -> str:
        """Return the image's path in `split`, relative to the data set's directory."""
        return f"images/{split}/{self.stem}{self.suffix}"

    @classmethod
    def from_candidate(cls, image: CandidateImage, suffix: str, detections: Detections) -> Self:
        """Describe `image`, which is stored with the file `suffix` and labelled with `detections`."""
        size = get_image_size(image.pixels)
        return cls(
            stem=image.stem,
            suffix=suffix,
            size=size,
            source=Path(image.source.name).name,
            frame=image.frame_index,
            boxes=(detections.boxes / np.tile(size, 2)).tolist(),
            scores=detections.scores.astype(float).round(4).tolist(),
            names=detections.names.tolist(),
        )


EntryReader = Callable[[], Iterable[tuple[DatasetEntry, str]]]
"""Returns a new iterator over (entry, split) pairs, so that the entries need not all be in memory."""


def _format_yolo_labels(entry: DatasetEntry, classes: Sequence[str]) -> str:
    boxes = box_arrays.to_xywh(np.reshape(entry.boxes, (-1, 4)))
    return "".join(
        f"{classes.index(name)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for name, (x, y, width, height) in zip(entry.names, boxes, strict=True)
    )


def _make_label_studio_task(entry: DatasetEntry, image_path: str, model_name: str | None) -> dict[str, Any]:
    """The boxes are written as predictions, which become annotations only when a user submits them."""
    task: dict[str, Any] = {"data": {_IMAGE_TAG: LOCAL_FILES_PREFIX + quote(image_path)}}
    if model_name is None:
        return task
    percentages = box_arrays.to_ltwh(100 * np.reshape(entry.boxes, (-1, 4))).round(4).tolist()
    regions = [
        {
            "id": f"box{index}",
            "type": "rectanglelabels",
            "from_name": _BOXES_TAG,
            "to_name": _IMAGE_TAG,
            "original_width": entry.size[0],
            "original_height": entry.size[1],
            "score": score,
            "value": dict(zip(("x", "y", "width", "height"), box, strict=True), rectanglelabels=[name]),
        }
        for index, (box, score, name) in enumerate(zip(percentages, entry.scores, entry.names, strict=True))
    ]
    min_score = min(entry.scores, default=0)
    task["predictions"] = [{"model_version": model_name, "score": min_score, "result": regions}]
    return task


def _make_label_studio_config(classes: Sequence[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_IMAGE_TAG, value=f"${_IMAGE_TAG}", zoom="true")
    boxes = ElementTree.SubElement(view, "RectangleLabels", name=_BOXES_TAG, toName=_IMAGE_TAG)
    for name in classes or ["object"]:
        ElementTree.SubElement(boxes, "Label", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def _hash_output(path: Path) -> str:
    digest = hashlib.sha256()
    for file_path in sorted(path.glob("**/*.txt")) if path.is_dir() else [path]:
        digest.update(os.fsencode(file_path.name) + b"\0" + file_path.read_bytes())
    return digest.hexdigest()


class DatasetWriter:
    """Writes each image to `images/train` immediately. `publish_dataset` adds the splits and the labels."""

    def __init__(self, directory: Path, classes: Sequence[str] = (), model_name: str | None = None) -> None:
        """Write a data set of `classes` to `directory`. `model_name` is recorded as the labels' source."""
        self._directory = directory
        self._staging_directory = directory / _STAGING_DIRECTORY_NAME
        self._classes = list(classes)
        self._model_name = model_name

    def write_image(self, entry: DatasetEntry, content: bytes) -> None:
        """Atomically write `content` as the image file of `entry`."""
        path = self._directory / entry.get_image_path("train")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = self._directory / _TEMPORARY_IMAGE_NAME
        temporary_path.write_bytes(content)
        temporary_path.replace(path)

    def has_image(self, entry: DatasetEntry) -> bool:
        """Return whether the image file of `entry` is in `images/train`."""
        return (self._directory / entry.get_image_path("train")).exists()

    def remove_image(self, entry: DatasetEntry) -> None:
        """Delete the image file of `entry`, if it exists."""
        (self._directory / entry.get_image_path("train")).unlink(missing_ok=True)

    def remove_temporary_files(self) -> None:
        """Delete the temporary files, and any empty image directory."""
        shutil.rmtree(self._staging_directory, ignore_errors=True)
        (self._directory / _TEMPORARY_IMAGE_NAME).unlink(missing_ok=True)
        for name in "images/train", "images/val", "images":
            with suppress(OSError):
                (self._directory / name).rmdir()

    def hash_outputs(self) -> dict[str, str]:
        """Return the digest of each existing output other than the images, by its name."""
        paths = (self._directory / name for name in _TEXT_OUTPUT_NAMES)
        return {path.name: _hash_output(path) for path in paths if path.exists()}

    def unpublish_dataset(self) -> None:
        """Undo a complete or interrupted `publish_dataset`."""
        self.remove_temporary_files()
        for name in _TEXT_OUTPUT_NAMES:
            if (self._directory / name).exists():
                self._staging_directory.mkdir(exist_ok=True)
                (self._directory / name).rename(self._staging_directory / name)
        for path in list(self._directory.glob("images/val/*")):
            (path.parents[1] / "train").mkdir(exist_ok=True)
            path.rename(path.parents[1] / "train" / path.name)
        self.remove_temporary_files()

    def _write_yolo_files(self, read_entries: EntryReader) -> None:
        directory = self._staging_directory
        for entry, split in read_entries():
            label_path = directory / "labels" / split / f"{entry.stem}.txt"
            label_path.parent.mkdir(parents=True, exist_ok=True)
            label_path.write_bytes(_format_yolo_labels(entry, self._classes).encode())
        config: dict[str, Any] = {
            split: f"{split}.txt" for split in _SPLITS if (directory / f"{split}.txt").exists()
        }
        config["names"] = dict(enumerate(self._classes))
        text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
        if self._model_name:
            # A comment, because CVAT reads every unknown key as a subset.
            text = f"# model-labelled by {self._model_name!r}\n{text}"
            rows = (
                model_labelled.make_record_row(
                    f"labels/{split}/{entry.stem}.txt",
                    _format_yolo_labels(entry, self._classes).encode(),
                    self._model_name,
                    entry.source,
                    entry.frame,
                )
                for entry, split in read_entries()
            )
            write_csv(directory / model_labelled.RECORD_FILE_NAME, model_labelled.RECORD_COLUMNS, rows)
        (directory / "data.yaml").write_text(text, encoding="utf-8")

    def _write_label_studio_files(self, read_entries: EntryReader) -> None:
        config = _make_label_studio_config(self._classes)
        (self._staging_directory / "label-studio.xml").write_text(config, encoding="utf-8")
        directory_name = self._directory.resolve().name
        with (self._staging_directory / "label-studio.json").open("w") as file:
            separator = "[\n"
            for entry, split in read_entries():
                image_path = f"{directory_name}/{entry.get_image_path(split)}"
                file.write(
                    separator + json.dumps(_make_label_studio_task(entry, image_path, self._model_name))
                )
                separator = ",\n"
            file.write("\n]\n")

    def publish_dataset(self, read_entries: EntryReader, on_staged: Callable[[dict[str, str]], None]) -> int:
        """Write the splits and labels of the entries from `read_entries`, and return the number of boxes.

        `on_staged` is called with the future result of `hash_outputs`, before any of those outputs exists.
        """
        box_count = 0
        try:
            self._staging_directory.mkdir()
            for entry, split in read_entries():
                list_path = self._staging_directory / f"{split}.txt"
                with list_path.open("a", encoding="utf-8", newline="\n") as file:
                    file.write(f"./{entry.get_image_path(split)}\n")
            if self._classes:
                self._write_yolo_files(read_entries)
            self._write_label_studio_files(read_entries)
            digests = DatasetWriter(self._staging_directory).hash_outputs()
            on_staged(digests)
            for entry, split in read_entries():
                box_count += len(entry.names)
                if split != "train":
                    (self._directory / "images" / split).mkdir(exist_ok=True)
                    image_path = self._directory / entry.get_image_path("train")
                    image_path.rename(self._directory / entry.get_image_path(split))
            for name in digests:
                (self._staging_directory / name).rename(self._directory / name)
        finally:
            self.remove_temporary_files()
        return box_count
