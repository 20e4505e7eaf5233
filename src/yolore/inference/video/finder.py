"""Random access to the frames of video files."""

from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yolore.datasets.scaling import Raster
from yolore.inference.video.reader import DecodedFrame, Keyframe, VideoReader
from yolore.utils.errors import YoloreError


class FrameFinder:
    """Reads frames by index, decoding from the nearest known keyframe. It keeps one file open."""

    def __init__(self) -> None:
        self._select_file(Path())

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameFinder, ()

    def _select_file(self, path: Path) -> None:
        self._path = path
        self._keyframes: list[Keyframe] = []
        self._frames: Iterator[DecodedFrame] = iter(())
        self._current: DecodedFrame | None = None

    def _decode_from(self, start: Keyframe | None) -> Iterator[DecodedFrame]:
        reader = VideoReader(self._path)
        try:
            for item in reader.read_frames(start):
                if isinstance(item, DecodedFrame):
                    if item.keyframe and (
                        not self._keyframes or item.frame_index > self._keyframes[-1].frame_index
                    ):
                        self._keyframes.append(item.keyframe)
                    yield item
        finally:
            reader.close()

    def _advance_to(self, frame_index: int) -> DecodedFrame | None:
        self._current = next((frame for frame in self._frames if frame.frame_index >= frame_index), None)
        return self._current

    def read_frame(self, path: Path, frame_index: int) -> Raster:
        """Return frame `frame_index` of the video `path`. Raises `YoloreError` if it cannot be decoded."""
        if path != self._path:
            self._select_file(path)
        keyframe_count = bisect_right(self._keyframes, frame_index, key=lambda keyframe: keyframe.frame_index)
        start = self._keyframes[keyframe_count - 1] if keyframe_count else None
        frame = self._current
        if frame is None or not (start.frame_index - 1 if start else 0) <= frame.frame_index <= frame_index:
            self._frames = self._decode_from(start)
            if not (frame := self._advance_to(frame_index)) and start:  # Seeking missed the keyframe.
                self._frames = self._decode_from(None)
                frame = self._advance_to(frame_index)
        elif frame.frame_index < frame_index:
            frame = self._advance_to(frame_index)
        if frame is None or frame.frame_index != frame_index:
            raise YoloreError(f"{self._path}: frame {frame_index} can no longer be decoded")
        return frame.convert()
