"""Crash-safe collection of a stream's images on disk, so that an interrupted `label` run can be resumed."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolore.labelling.candidates import CandidateImage
from yolore.labelling.journal import Journal
from yolore.labelling.selection import ImageSelector, compute_descriptor, compute_uncertainty
from yolore.labelling.temporal_split import TemporalSplitter
from yolore.labelling.writing import DatasetEntry, DatasetWriter
from yolore.structures.samples import Array, Detections, make_class_mask
from yolore.teachers.pseudo_labels import select_pseudo_labels
from yolore.utils.errors import YoloreError, format_option

_IMAGE_RECORD = "picture"
"""The journal's record kind for an image. Journals on disk fix its spelling."""


class DatasetCounts(NamedTuple):
    train_count: int
    val_count: int
    box_count: int

    @property
    def image_count(self) -> int:
        return self.train_count + self.val_count


def check_resumable(directory: Path, settings: Mapping[str, Any]) -> None:
    """Raise `YoloreError` unless the run in `directory` has the same `settings` and unmodified labels."""
    journal = Journal(directory)
    for name, saved_value in next(journal.read_records("settings"), {}).items():
        if settings.get(name) != saved_value:
            raise YoloreError(
                f"cannot resume the unfinished run in {directory}: {format_option(name)} is "
                f"{settings.get(name)}, but was {saved_value}; repeat that run's command, or choose another "
                f"{format_option('out')}"
            )
    published_digests = list(journal.read_records("published"))
    for name, digest in DatasetWriter(directory).hash_outputs().items():
        if all(digests.get(name) != digest for digests in published_digests):
            raise YoloreError(
                f"{directory / name} was edited after `label` stopped, and resuming would overwrite it; "
                f"choose another {format_option('out')}"
            )


class ImageCollector:
    """Writes a stream's images to a directory, with a journal record for each image that was processed.

    A record is written before its image. The selection and the splits are final only when the stream stops.
    """

    def __init__(self, directory: Path, settings: Mapping[str, Any], model_name: str | None) -> None:
        """Start a run in `directory`, or resume the run in its journal.

        `settings` has `classes`, `conf`, `count` and any other values that a resumed run must repeat.
        `model_name` is recorded as the source of the labels.
        """
        self.directory = directory
        self._journal = Journal(directory)
        self._settings = settings
        self._classes: Sequence[str] = settings["classes"]
        self._writer = DatasetWriter(directory, self._classes, model_name)
        self._writer.unpublish_dataset()
        self._repair_journal()
        self._replay_journal()
        if not any(self._journal.read_records("settings")):
            self._journal.append_record("settings", settings)
        self.is_stream_complete = any(self._journal.read_records("end"))
        """Whether an earlier run read the sources to their end, so that they must not be opened again."""
        self._resume_index = self._stream_index
        self._resume_key = self._last_key
        records = self._journal.read_records(_IMAGE_RECORD)
        self._existing_stems = {record["entry"]["stem"].casefold() for record in records if "entry" in record}

    def _repair_journal(self) -> None:
        def was_applied(record: dict[str, Any]) -> bool:
            entry = record.get(_IMAGE_RECORD, {}).get("entry")
            return entry is None or self._writer.has_image(DatasetEntry(**entry))

        self._journal.truncate_incomplete_record(was_applied)

    def _replay_journal(self) -> None:
        """Rebuild the state from the journal, and complete an interrupted `add_image`."""
        self._is_interrupted = False
        max_count = self._settings["count"]
        self._selector = ImageSelector(max_count) if max_count else None
        self._selected_entries: dict[int, DatasetEntry] = {}
        self._splitter = TemporalSplitter()
        self._stream_index = 0
        self._previous_descriptor: Array | None = None
        self._last_key = None
        for record in self._journal.read_records(_IMAGE_RECORD):
            dropped_index = None
            if self._selector and "entry" in record:
                descriptor = np.frombuffer(base64.b64decode(record["descriptor"]), np.uint8)
                dropped_index = self._selector.offer_image(
                    self._stream_index, descriptor, record["uncertainty"]
                )
            self._apply_record(record, dropped_index)

    def _apply_record(self, record: Mapping[str, Any], dropped_index: int | None) -> None:
        self._splitter.add_image(*record["step"])
        if self._selector and "entry" in record:
            self._selected_entries[self._stream_index] = DatasetEntry(**record["entry"])
            if dropped_index is not None:
                self._writer.remove_image(self._selected_entries.pop(dropped_index))
        self._last_key = record["key"]
        self._stream_index += 1

    def get_seen_keys(self) -> set[str]:
        """Return the `CandidateImage.key`s to skip. The last image is read again, for its descriptor."""
        return {record["key"] for record in self._journal.read_records(_IMAGE_RECORD)} - {self._resume_key}

    def add_image(self, image: CandidateImage, detections: Detections) -> None:
        """Record the stream's next `image` with its `detections`, and write it unless it is dropped."""
        descriptor = compute_descriptor(image.pixels)
        previous_descriptor, self._previous_descriptor = self._previous_descriptor, descriptor
        if image.key == self._resume_key:
            return
        self._is_interrupted = True
        kind = image.source.kind
        # Still images form one sequence. A camera's frame indices restart with each run.
        sequence_key = "" if kind == "image" else image.source_key
        if kind == "live":
            sequence_key += f"/{self._resume_index}"
        difference = 0.0
        if previous_descriptor is not None:
            difference = float(np.abs(descriptor.astype(np.int16) - previous_descriptor).mean())
        record: dict[str, Any] = {
            "key": image.key,
            "step": (sequence_key, kind, image.frame_index, image.left, difference),
        }
        detections = detections[make_class_mask(detections.names, self._classes)]
        dropped_index = None
        if self._selector:
            uncertainty = compute_uncertainty(detections)
            dropped_index = self._selector.offer_image(self._stream_index, descriptor, uncertainty)
            if dropped_index != self._stream_index:
                record |= {
                    "descriptor": base64.b64encode(descriptor.data).decode(),
                    "uncertainty": uncertainty,
                }
        if dropped_index == self._stream_index:
            self._journal.append_record(_IMAGE_RECORD, record)
        else:
            suffix, content = image.encode_file()
            labels = select_pseudo_labels(detections, self._classes, self._settings["conf"])
            entry = DatasetEntry.from_candidate(image, suffix, labels)
            while entry.stem.casefold() in self._existing_stems:
                entry = replace(entry, stem=f"{entry.stem}_{self._resume_index}")
            record["entry"] = vars(entry)
            self._journal.append_record(_IMAGE_RECORD, record)
            self._writer.write_image(entry, content)
        self._apply_record(record, dropped_index)
        self._is_interrupted = False

    def _read_entries(self) -> Iterator[tuple[int, DatasetEntry]]:
        """Yield the stream index and the entry of each image that is on disk."""
        for stream_index, record in enumerate(self._journal.read_records(_IMAGE_RECORD)):
            if "entry" in record and self._writer.has_image(entry := DatasetEntry(**record["entry"])):
                yield stream_index, entry

    def publish_dataset(self, is_stream_complete: bool) -> DatasetCounts:
        """Write the data set of the images so far. Unless `is_stream_complete`, the run stays resumable."""
        self._repair_journal()
        if is_stream_complete:
            self._journal.append_record("end", {"images": self._stream_index})
        if self._is_interrupted:
            self._replay_journal()
        stream_indices = np.fromiter((stream_index for stream_index, _ in self._read_entries()), int)
        if not len(stream_indices):
            self._writer.remove_temporary_files()
            self._journal.path.unlink()
            return DatasetCounts(0, 0, 0)
        val_mask = self._splitter.compute_val_mask(stream_indices)
        splits = ["val" if is_val else "train" for is_val in val_mask.tolist()]
        box_count = self._writer.publish_dataset(
            lambda: zip((entry for _, entry in self._read_entries()), splits, strict=True),
            on_staged=lambda digests: self._journal.append_record("published", digests),
        )
        if is_stream_complete:
            self._journal.path.unlink()
        return DatasetCounts(int((~val_mask).sum()), int(val_mask.sum()), box_count)
