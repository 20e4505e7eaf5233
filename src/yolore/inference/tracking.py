"""Multi-object tracking with the `trackers` library's ByteTrack (Zhang et al. 2022)."""

from collections import defaultdict
from itertools import count

import numpy as np
import supervision
from trackers import ByteTrackTracker

from yolore.inference.frames import Frame
from yolore.structures.samples import Array, Detections

_ACTIVATION_THRESHOLD = 0.25
"""A detection with a lower score can continue a track, but cannot start one."""
_IMAGE_INTERVAL = 1 / 30
"""The assumed interval between consecutive images, in seconds."""
_MAX_INTERVAL = 0.5
"""Longer frame intervals are clamped to this many seconds, since a track expires after one second."""


def _create_class_tracker() -> ByteTrackTracker:
    return ByteTrackTracker(
        minimum_consecutive_frames=1,
        track_activation_threshold=_ACTIVATION_THRESHOLD,
        high_conf_det_threshold=_ACTIVATION_THRESHOLD,
    )


class Tracker:
    """Tracks each class separately. Each video has its own tracks, and consecutive images are a sequence."""

    def __init__(self) -> None:
        self._video_name: str | None = None
        self._frame_time = 0.0
        self._reset_tracks()

    def _reset_tracks(self) -> None:
        self._clock = 0.0
        self._class_trackers: dict[str, ByteTrackTracker] = {}
        # Each class's tracker counts from 0, so its ids are mapped to ids that are unique across classes.
        self._track_ids: dict[tuple[str, int], int] = defaultdict(count().__next__)

    def _advance_clock(self, frame: Frame) -> None:
        video_name = None if frame.time is None else frame.source
        interval = _IMAGE_INTERVAL if frame.time is None else frame.time - self._frame_time
        if video_name != self._video_name or interval <= 0:
            self._reset_tracks()
        else:
            self._clock += min(interval, _MAX_INTERVAL)
        self._video_name, self._frame_time = video_name, frame.time or 0.0

    def assign_track_ids(self, frame: Frame, detections: Detections) -> Array:
        """Return (N,) track ids for the `detections` of the next `frame`. A new object's id is -1."""
        self._advance_clock(frame)
        for name in detections.names:
            if name not in self._class_trackers:
                self._class_trackers[name] = _create_class_tracker()
        track_ids = np.full(len(detections), -1)
        for name, tracker in self._class_trackers.items():
            rows = np.flatnonzero(detections.names == name)
            if not len(rows) and not tracker.tracks:
                continue
            inputs = supervision.Detections(
                detections.boxes[rows], confidence=detections.scores[rows], data={"row": rows}
            )
            tracked = tracker.update(inputs, timestamp=self._clock)
            for row, class_track_id in zip(tracked.data.get("row", ()), tracked.tracker_id, strict=True):
                if class_track_id >= 0:
                    track_ids[row] = self._track_ids[name, class_track_id]
        return track_ids
