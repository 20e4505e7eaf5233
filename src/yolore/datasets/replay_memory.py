"""The stored replay memory: copies of selected images, and `memory.json` with their labels."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolore.datasets.dataset import Dataset
from yolore.datasets.documents import read_json
from yolore.datasets.readable import filter_readable
from yolore.datasets.sample_builder import Annotation, SampleBuilder
from yolore.structures.samples import ObjectKind, Sample, find_present_classes
from yolore.utils.errors import YoloreError
from yolore.utils.files import atomic_write, write_json

INDEX_FILE_NAME = "memory.json"
FORMAT_VERSION = 1
_IMAGES_DIRECTORY, _HELD_OUT_DIRECTORY = "images", "held-out"
_NUMBER_PREFIX = re.compile(r"^\d{6}-")
_MAX_STEM_LENGTH = 50
"""In characters of up to 4 bytes each, so that a numbered file name stays within 255 bytes."""


def get_original_name(sample: Sample) -> str:
    """Return the file name of `sample`, without the index prefix that a replay memory adds."""
    if (
        sample.path.parent.name in (_IMAGES_DIRECTORY, _HELD_OUT_DIRECTORY)
        and (sample.path.parents[1] / INDEX_FILE_NAME).is_file()
    ):
        return _NUMBER_PREFIX.sub("", sample.path.name)
    return sample.path.name


def _copy_images(samples: Sequence[Sample], directory: Path) -> list[dict[str, Any]]:
    """Copy the readable images of `samples` into `directory`, and return their index entries."""
    directory.mkdir(parents=True)
    entries = []
    for index, sample in enumerate(filter_readable(samples)):
        name = Path(get_original_name(sample))
        destination = directory / f"{index:06}-{name.stem[:_MAX_STEM_LENGTH]}{name.suffix}"
        shutil.copyfile(sample.path, destination)
        objects = [
            {"name": row["name"], "xyxy": row["box"].tolist(), "kind": ObjectKind(row["kind"]).name.lower()}
            for row in sample.objects
        ]
        relative_path = f"{directory.name}/{destination.name}"
        entries.append({"file": relative_path, "annotated": sorted(sample.annotated), "objects": objects})
    return entries


def write_memory(
    directory: Path, samples: Sequence[Sample], classes: Sequence[str], held_out: Sequence[Sample] = ()
) -> None:
    """Write a replay memory atomically.

    Args:
        directory: The output directory.
        samples: The images to replay. Each object's name, box and kind are stored, and no other field.
        classes: The classes that the images represent, whether or not they are annotated for them.
        held_out: Validation images, which are never trained on and are read back as the `val` split.
    """
    with atomic_write(directory) as temporary_directory:
        entries = _copy_images(samples, temporary_directory / _IMAGES_DIRECTORY)
        # A class whose labelled images were all skipped cannot be replayed.
        missing_classes = find_present_classes(samples) - {
            row["name"] for entry in entries for row in entry["objects"]
        }
        index = {
            "format": FORMAT_VERSION,
            "classes": [name for name in classes if name not in missing_classes],
            "images": entries,
        }
        if held_out:
            index["held_out"] = _copy_images(held_out, temporary_directory / _HELD_OUT_DIRECTORY)
        write_json(temporary_directory / INDEX_FILE_NAME, index)


def _read_entries(entries: Sequence[Any], directory: Path, builder: SampleBuilder) -> list[Sample]:
    samples = []
    for entry in entries:
        annotations = [
            Annotation(row["name"], tuple(row["xyxy"]), ObjectKind[row["kind"].upper()])
            for row in entry["objects"]
        ]
        sample = builder.build_sample(
            directory / Path(entry["file"]).name, directory.parent / INDEX_FILE_NAME, annotations
        )
        if sample:
            samples.append(sample.mark_annotated(entry["annotated"]))
    return samples


def read_memory(path: Path, builder: SampleBuilder) -> Dataset:
    """Read the replay memory whose index file is `path`, creating its samples with `builder`.

    Raises `YoloreError` if the index is malformed or has a newer format version.
    """
    content = read_json(path)
    try:
        if content["format"] > FORMAT_VERSION:
            raise YoloreError(f"{path}: memory format {content['format']} needs a newer yolore")
        splits = {
            "train": _read_entries(content["images"], path.parent / _IMAGES_DIRECTORY, builder),
            "val": _read_entries(content.get("held_out", []), path.parent / _HELD_OUT_DIRECTORY, builder),
        }
        return Dataset(path.parent, "memory", tuple(content["classes"]), splits, builder.problems)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise YoloreError(f"{path}: damaged memory index ({type(error).__name__}: {error})") from error
