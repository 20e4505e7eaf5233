"""Decoding a video file or stream into indexed, timestamped frames. Decoding continues after damage."""

import heapq
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av

from yolore.datasets.scaling import Raster
from yolore.inference.video.conversion import FrameConverter
from yolore.inference.video.demuxer import Demuxer
from yolore.utils.errors import YoloreError

DEFAULT_FRAME_DURATION = 1 / 30


class Keyframe(NamedTuple):
    """A frame at which decoding can resume."""

    frame_index: int
    time: float
    timestamp: int
    """In the stream's time base."""


class DecodedFrame(NamedTuple):
    frame_index: int
    """The index in display order. Frames that could not be decoded are counted."""
    time: float
    """Seconds since the first frame."""
    duration: float
    convert: Callable[[], Raster]
    """Returns the frame as a player displays it. Only one thread at a time may convert a video's frames."""
    keyframe: Keyframe | None = None


class DecodeFailure(NamedTuple):
    """A damaged or missing part of a video."""

    frame_index: int
    """The index of the first affected frame."""
    cause: str


class _Timeline:
    """Maps timestamps, which may be absent or restart in joined files, to increasing seconds."""

    def __init__(self, start_time: float) -> None:
        self.is_continuous = True
        self._time = start_time
        self._offset: float | None = None
        self._interval: float | None = None

    def advance_time(self, timestamp: float | None, duration: float) -> float:
        """Return the time of the next frame, whose `timestamp` and `duration` are in seconds."""
        if self._offset is None:
            self._offset = self._time - (timestamp or 0)
        elif timestamp is None or timestamp + self._offset <= self._time:
            self._time += min(self._interval or duration, max(duration, DEFAULT_FRAME_DURATION))
            self._offset = self._time - (timestamp or 0)
            self.is_continuous = False
        else:
            self._interval = timestamp + self._offset - self._time
            self._time = timestamp + self._offset
        return self._time


def _describe_lost_frames(first_index: int, frame_count: int) -> DecodeFailure:
    if frame_count == 1:
        return DecodeFailure(first_index, f"frame {first_index} is damaged")
    return DecodeFailure(first_index, f"frames {first_index} to {first_index + frame_count - 1} are damaged")


class VideoReader:
    """Reads the frames of a file or URL. A damaged frame does not shift the indices of later frames."""

    def __init__(self, address: str | Path, use_frame_threads: bool = True) -> None:
        """Open `address`, or raise `YoloreError`. `use_frame_threads` decodes several frames in parallel."""
        self._address = address
        self.demuxer = Demuxer(address)
        self._stream = self.demuxer.stream
        # Frame threads delay the output by one frame each, which is too much latency for a live source.
        self._has_frame_threads = use_frame_threads and not self.demuxer.is_live
        self._stream.codec_context.thread_type = "AUTO" if self._has_frame_threads else "SLICE"
        self._converter = FrameConverter(float(self._stream.sample_aspect_ratio or 1))
        self._is_avi = self.demuxer.format_name == "avi"
        self._pending_timestamps: list[int] = []
        """A heap of the timestamps of the packets that the decoder has received and not returned."""

    def close(self) -> None:
        self.demuxer.close()

    def _decode_packets(self) -> Iterator[tuple[av.VideoFrame | None, int]]:
        """Yield each frame with the count of frames lost just before it, and finally None likewise."""
        pending_timestamps = self._pending_timestamps = []
        error_timestamp = None
        lost_count = timestamp = 0
        for packet in chain(self.demuxer.read_packets(), [None]):
            if packet is not None and packet.pts is not None and not packet.is_discard:
                heapq.heappush(pending_timestamps, timestamp := packet.pts)
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                # Errors arrive in decoding order. Timestamps, where there are any, locate the loss.
                if self._is_avi or not pending_timestamps:
                    lost_count += 1
                else:
                    error_timestamp = timestamp
                continue
            for frame in frames:
                frame_timestamp = timestamp if frame.pts is None else frame.pts
                while pending_timestamps and pending_timestamps[0] <= frame_timestamp:
                    # Without an error, a packet with no frame is a second field or a hidden reference frame.
                    lost_count += (
                        heapq.heappop(pending_timestamps) < frame_timestamp and error_timestamp is not None
                    )
                if frame.key_frame and error_timestamp is not None and frame_timestamp > error_timestamp:
                    error_timestamp = None
                yield frame, lost_count
                lost_count = 0
        yield None, lost_count + (len(pending_timestamps) if error_timestamp is not None else 0)

    def _get_timestamp(self, frame: av.VideoFrame) -> int | None:
        # AVI stores no presentation times, and those that FFmpeg generates ignore reordering.
        is_reordered_avi = self._is_avi and self._stream.codec_context.has_b_frames
        return frame.dts if is_reordered_avi else frame.best_effort_timestamp

    def _seek_keyframe(self, keyframe: Keyframe) -> Iterator[tuple[av.VideoFrame | None, int]]:
        """Return `_decode_packets` from `keyframe` on, or an empty iterator if seeking misses it."""
        # Containers without an index seek by decoding time, which precedes the presentation time.
        for margin in 0, round(1 / self._stream.time_base):
            if not self.demuxer.seek(keyframe.timestamp - margin):
                continue
            frames = self._decode_packets()
            for frame, _ in frames:
                timestamp = self._get_timestamp(frame) if frame else None
                if frame and frame.key_frame and timestamp == keyframe.timestamp:
                    return chain([(frame, 0)], frames)
                if timestamp is None or timestamp >= keyframe.timestamp:
                    break
        return iter(())

    def read_frames(self, start: Keyframe | None = None) -> Iterator[DecodedFrame | DecodeFailure]:
        """Yield the frames in display order, from the beginning or from `start`, and failures."""
        frame_index = start.frame_index if start else 0
        timeline = _Timeline(start.time if start else 0.0)
        time_base = self._stream.time_base
        default_duration = float(1 / (self._stream.guessed_rate or 1 / DEFAULT_FRAME_DURATION))
        last_keyframe = None
        for frame, lost_count in self._seek_keyframe(start) if start else self._decode_packets():
            if frame is None and self._pending_timestamps and self._has_frame_threads and last_keyframe:
                # With frame threads, an error while flushing also discards the intact frames after it.
                with closing(VideoReader(self._address, use_frame_threads=False)) as reader:
                    for item in reader.read_frames(last_keyframe):
                        if item.frame_index >= frame_index:
                            lost_count = 0
                            yield item
            if lost_count:
                yield _describe_lost_frames(frame_index, lost_count)
                frame_index += lost_count
            if frame is None:
                break
            timestamp = self._get_timestamp(frame)
            duration = float(frame.duration * time_base) if frame.duration > 0 else default_duration
            time = timeline.advance_time(
                None if timestamp is None else float(timestamp * time_base), duration
            )
            keyframe = None
            is_seekable = isinstance(self._address, Path) and timeline.is_continuous
            if frame.key_frame and is_seekable and timestamp is not None:
                keyframe = last_keyframe = Keyframe(frame_index, time, timestamp)
            self._converter.read_display_matrix(frame)
            yield DecodedFrame(
                frame_index, time, duration, partial(self._converter.convert_frame, frame), keyframe
            )
            frame_index += 1
        if start is None:
            yield from (DecodeFailure(frame_index, cause) for cause in self.demuxer.error_messages)


def read_video_file(path: Path) -> Generator[DecodedFrame | DecodeFailure]:
    """Yield the frames and failures of the file `path`. Raises `YoloreError` if it cannot be opened."""
    with closing(VideoReader(path)) as reader:
        yield from reader.read_frames()


def is_video(path: Path) -> bool:
    """Return whether `path` contains a video with a decodable frame, regardless of its suffix."""
    try:
        with closing(VideoReader(path)) as reader:
            if not reader.demuxer.has_video_content():
                return False
            first_items = islice(reader.read_frames(), 2)
            return any(isinstance(item, DecodedFrame) for item in first_items)
    except YoloreError:
        return False
