"""Cameras and live streams: a thread receives and reconnects, and the consumer takes the newest frame."""

import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import count

import cv2

from yolore.datasets.scaling import Raster
from yolore.inference.frames import ConnectionLostError
from yolore.inference.video.reader import DEFAULT_FRAME_DURATION, DecodedFrame, DecodeFailure, VideoReader
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError

_RETRY_INTERVAL = 0.5
_JOIN_TIMEOUT = 1.0

type _Connection = Generator[DecodedFrame]


def _read_camera(address: str) -> _Connection:
    """Yield a local camera's frames at their arrival times. PyAV's wheels cannot capture on Linux."""
    capture = cv2.VideoCapture(int(address) if address.isdigit() else address)
    try:
        for frame_index in count():
            if not capture.grab():
                return
            arrival_time = time.perf_counter()
            is_decoded, pixels = capture.retrieve()
            if is_decoded:
                yield DecodedFrame(frame_index, arrival_time, DEFAULT_FRAME_DURATION, partial(Raster, pixels))
    finally:
        capture.release()


def _read_stream(reader: VideoReader, stop_event: threading.Event) -> _Connection:
    """Yield the frames of one connection to a live stream."""
    start_time = time.perf_counter()
    with closing(reader):
        for item in reader.read_frames():
            if isinstance(item, DecodeFailure):
                continue
            if reader.demuxer.format_name in ("hls", "dash"):  # A segment's frames all arrive at once.
                stop_event.wait(start_time + item.time - time.perf_counter())
            yield item if reader.demuxer.has_timestamps else item._replace(time=time.perf_counter())


class _Receiver:
    """Receives the frames of a live source in a thread, and holds only the newest."""

    def __init__(self, name: str, address: str, frame_stride: int, reconnect_timeout: float) -> None:
        self._name = name
        self._address = address
        self._frame_stride = frame_stride
        self._reconnect_timeout = reconnect_timeout
        self._stop_event = threading.Event()
        self._condition = threading.Condition()
        self._newest_frame: DecodedFrame | None = None
        self._is_finished = False
        self._error: Exception | None = None

    def _connect(self, reader: VideoReader | None) -> _Connection:
        return _read_stream(reader, self._stop_event) if reader else _read_camera(self._address)

    def _open_connections(self, reader: VideoReader | None) -> Iterator[_Connection | None]:
        """Yield the first connection, then one for each retry, or None where the retry fails."""
        yield self._connect(reader)
        while not self._stop_event.wait(_RETRY_INTERVAL):
            connection = None
            with suppress(YoloreError):
                reader = reader and VideoReader(self._address)
                if reader and not reader.demuxer.is_live:  # The broadcast has ended, and is now a recording.
                    reader.close()
                    return
                connection = self._connect(reader)
            yield connection

    def _receive_frames(self, reader: VideoReader | None) -> Generator[DecodedFrame]:
        """Yield frames whose indices and times continue across connections."""
        frame_index = 0
        last_time = 0.0
        first_arrival_time = disconnect_time = None
        for connection in self._open_connections(reader):
            time_offset = None
            for frame in connection or ():
                now = time.perf_counter()
                if time_offset is None:
                    first_arrival_time = first_arrival_time or now
                    start_time = (
                        max(now - first_arrival_time, last_time + frame.duration) if frame_index else 0
                    )
                    time_offset = start_time - frame.time
                last_time, disconnect_time = frame.time + time_offset, None
                yield frame._replace(frame_index=frame_index, time=last_time)
                frame_index += 1
            if not frame_index or self._stop_event.is_set():
                return
            if disconnect_time is None:
                disconnect_time = time.perf_counter()
                warn(f"{self._name}: connection lost after frame {frame_index - 1}; reconnecting")
            if time.perf_counter() - disconnect_time >= self._reconnect_timeout:
                raise ConnectionLostError(
                    f"{self._name}: connection lost after frame {frame_index - 1}, "
                    f"and not restored within {self._reconnect_timeout:g} s"
                )

    def _run_receiver(self, reader: VideoReader | None) -> None:
        try:
            with closing(self._receive_frames(reader)) as frames:
                for frame in frames:
                    if self._stop_event.is_set():
                        return
                    if frame.frame_index % self._frame_stride == 0:
                        with self._condition:
                            self._newest_frame = frame
                            self._condition.notify()
        except Exception as error:  # It is raised again in the consumer's thread.
            self._error = error
        finally:
            with self._condition:
                self._is_finished = True
                self._condition.notify()

    def _take_newest(self) -> DecodedFrame | None:
        """Wait for a frame that has not been taken. Return None once the thread has finished."""
        with self._condition:
            while self._newest_frame is None and not self._is_finished:
                self._condition.wait(_RETRY_INTERVAL)  # Windows cannot interrupt a wait without a timeout.
            frame, self._newest_frame = self._newest_frame, None
            return frame

    def read_frames(self, reader: VideoReader | None) -> Iterator[DecodedFrame]:
        """Yield the newest frame of `reader`, or of the local camera if it is None."""
        thread = threading.Thread(
            target=self._run_receiver, args=[reader], name="yolore-receiver", daemon=True
        )
        thread.start()
        try:
            yield from iter(self._take_newest, None)
        finally:
            self._stop_event.set()
            if not sys.is_finalizing():
                thread.join(_JOIN_TIMEOUT)  # A camera must be released before it can be opened again.
        if self._error:
            raise self._error


def read_live_source(
    name: str, address: str, frame_stride: int, reconnect_timeout: float
) -> Generator[DecodedFrame | DecodeFailure]:
    """Yield the frames of a camera or URL. A URL of known length yields all its frames.

    Args:
        name: Identifies the source in messages.
        address: A camera index, a device path or a URL.
        frame_stride: A live source yields its newest frame whose index is a multiple of this.
        reconnect_timeout: Seconds without a connection after which `ConnectionLostError` is raised.
    """
    is_camera = address.isdigit() or address.startswith("/dev/video")
    reader = None if is_camera else VideoReader(address)
    if reader and not reader.demuxer.is_live:
        with closing(reader):
            yield from reader.read_frames()
    else:
        yield from _Receiver(name, address, frame_stride, reconnect_timeout).read_frames(reader)
