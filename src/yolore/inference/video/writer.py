"""Encoding a browser-compatible video with per-frame timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import av
import cv2
import numpy as np

from yolore.datasets.images import get_image_size
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError
from yolore.utils.files import atomic_write

_TIME_BASE = Fraction(1, 90_000)
_BT601 = 6


class FrameSink(Protocol):
    def __call__(self, pixels: Array, time: float, duration: float) -> None:
        """Show (H, W, 3) BGR `pixels` from `time` until the next frame, or else for `duration` seconds."""


@contextmanager
def write_video(path: Path, size: tuple[int, int]) -> Iterator[FrameSink]:
    """Provide a sink that encodes H.264 at the width and height `size` into the fast-start MP4 `path`."""
    # 4:2:0 chroma needs even sides.
    width, height = (side + side % 2 for side in size)
    with atomic_write(path) as temporary_path:
        try:
            with av.open(temporary_path, "w", "mp4", options={"movflags": "+faststart"}) as container:
                stream = container.add_stream("libx264", options={"preset": "ultrafast"})
                codec = stream.codec_context
                codec.width = width
                codec.height = height
                codec.pix_fmt = "yuv420p"
                codec.time_base = stream.time_base = _TIME_BASE
                codec.colorspace = _BT601  # OpenCV's matrix. Players assume BT.709 for large frames.
                start_time: float | None = None
                timestamp = -1
                last_duration = 0.0

                def encode_frame(frame: av.VideoFrame | None) -> None:
                    for packet in stream.encode(frame):
                        # The encoder drops durations, and the muxer needs that of the last frame.
                        packet.duration = max(1, round(last_duration / _TIME_BASE))
                        container.mux(packet)

                def add_frame(pixels: Array, time: float, duration: float) -> None:
                    nonlocal start_time, timestamp, last_duration
                    if get_image_size(pixels) != size:
                        pixels = cv2.resize(pixels, size)
                    if size != (width, height):
                        pixels = np.pad(pixels, ((0, size[1] % 2), (0, size[0] % 2), (0, 0)), "edge")
                    planes: Array = cv2.cvtColor(pixels, cv2.COLOR_BGR2YUV_I420)
                    frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
                    start_time = time if start_time is None else start_time
                    frame.pts = timestamp = max(timestamp + 1, round((time - start_time) / _TIME_BASE))
                    last_duration = duration
                    frame.time_base = _TIME_BASE
                    encode_frame(frame)

                yield add_frame
                encode_frame(None)
        except av.FFmpegError as error:
            raise YoloreError(f"{path}: cannot write: {error.strerror}") from error
