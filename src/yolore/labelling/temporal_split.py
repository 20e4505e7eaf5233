"""A train/val split of an image stream that keeps each segment of similar consecutive images in one split.

Neighbouring frames are almost identical, so a random split would leak training data into validation.
"""

import array
import hashlib

import numpy as np

from yolore.datasets.dataset import VAL_FRACTION
from yolore.structures.samples import Array

_MIN_CUT_DIFFERENCE = 12
"""Minimum mean difference between consecutive images, in grey levels, that starts a new segment."""
_MIN_CUT_TO_MEDIAN_RATIO = 3
"""In a video, that difference must also exceed the video's median difference by this factor."""
_MIN_VAL_FRACTION, _MAX_VAL_FRACTION = 0.1, 0.5


class TemporalSplitter:
    """Divides a stream into segments, and assigns whole segments to the validation split.

    A sequence is a video, a sonar recording, or consecutive still images. A segment starts with each sequence
    and at each scene cut. The state is a few bytes per image.
    """

    def __init__(self) -> None:
        self._differences = array.array("f")
        self._frame_indices = array.array("q")
        self._left_offsets = array.array("q")
        self._sequences: list[tuple[int, str]] = []
        """The stream index of each sequence's first image, and its source kind."""
        self._sequence_key: str | None = None

    def add_image(self, sequence_key: str, kind: str, frame_index: int, left: int, difference: float) -> None:
        """Record the stream's next image.

        Args:
            sequence_key: Identifies the image's sequence.
            kind: The `kind` of its `MediaSource`.
            frame_index: `CandidateImage.frame_index`.
            left: `CandidateImage.left`.
            difference: The mean absolute difference between its descriptor and the previous image's.
        """
        if sequence_key != self._sequence_key:
            self._sequences.append((len(self._differences), kind))
        self._differences.append(difference if sequence_key == self._sequence_key else 0)
        self._frame_indices.append(0 if kind == "image" else frame_index)
        self._left_offsets.append(left)
        self._sequence_key = sequence_key

    def _compute_segment_ids(self) -> Array:
        """Return the segment ID of each image in the stream."""
        all_differences = np.asarray(self._differences)
        is_start = np.zeros(len(all_differences), bool)
        ends = [start for start, _ in self._sequences[1:]] + [len(all_differences)]
        for (start, kind), end in zip(self._sequences, ends, strict=True):
            differences = all_differences[start:end]
            if kind == "image":
                is_start[start:end] = differences > _MIN_CUT_DIFFERENCE
            elif kind != "recording":
                threshold = max(_MIN_CUT_DIFFERENCE, _MIN_CUT_TO_MEDIAN_RATIO * np.median(differences))
                is_start[start:end] = differences > threshold
            is_start[start] = True
        return is_start.cumsum()

    def compute_val_mask(self, stream_indices: Array) -> Array:
        """Return a mask that selects about `VAL_FRACTION` of the images at the ascending `stream_indices`."""
        segment_ids = self._compute_segment_ids()[stream_indices]
        unique_ids, sizes = np.unique(segment_ids, return_counts=True)
        target_count = VAL_FRACTION * len(stream_indices)
        val_ids = []
        val_count = 0
        order = sorted(range(len(sizes)), key=lambda index: hashlib.sha256(str(index).encode()).digest())
        for index in order:
            if abs(val_count + sizes[index] - target_count) < abs(val_count - target_count):
                val_ids.append(unique_ids[index])
                val_count += int(sizes[index])
        if val_count < _MIN_VAL_FRACTION * len(stream_indices):
            is_val = np.isin(unique_ids, val_ids)
            smallest_index = min((index for index in order if not is_val[index]), key=lambda i: sizes[i])
            if val_count + sizes[smallest_index] > _MAX_VAL_FRACTION * len(stream_indices):
                is_in_longest = segment_ids == unique_ids[sizes.argmax()]
                is_in_tail = self._compute_tail_mask(
                    is_in_longest, stream_indices, round(target_count) - val_count
                )
                return np.isin(segment_ids, val_ids) | is_in_tail
            val_ids.append(unique_ids[smallest_index])
        return np.isin(segment_ids, val_ids)

    def _compute_tail_mask(self, is_in_segment: Array, stream_indices: Array, tail_length: int) -> Array:
        """Return a mask of about the last `tail_length` images of a segment, for a stream with no cut.

        Tiles overlap, so a recording is divided along the shorter boundary: between rows or between columns.
        """
        frame_indices = np.asarray(self._frame_indices)[stream_indices]
        left_offsets = np.asarray(self._left_offsets)[stream_indices]
        sort_keys = max(frame_indices, left_offsets, key=lambda values: len(np.unique(values[is_in_segment])))
        values, counts = np.unique(sort_keys[is_in_segment], return_counts=True)
        if len(values) == 1:  # Still images have no frame indices.
            sort_keys = stream_indices
            values, counts = np.unique(sort_keys[is_in_segment], return_counts=True)
        if len(values) == 1:
            return np.zeros_like(is_in_segment)
        tail_lengths = counts.sum() - counts.cumsum()[:-1]
        return is_in_segment & (sort_keys > values[np.abs(tail_lengths - tail_length).argmin()])
