"""Opening a video container, and reading its packets while checking that none are missing."""

from collections.abc import Iterator
from pathlib import Path

import av

from yolore.structures.preprocessing import MAX_PIXELS
from yolore.utils.errors import YoloreError

_READ_TIMEOUT = 10.0
"""Seconds without data after which a network connection counts as lost."""
_MIN_MISSING_SECONDS = 0.1
"""In an intact file, the header's duration may exceed that of the packets by this much."""
_MAX_PACKET_OVERHEAD = 128
"""The maximum header byte count between two consecutive Matroska or FLV packets."""
_MAX_REORDER_PACKETS = 4
"""After lost bytes, frame reordering delays the gap in decoding times by up to this many packets."""
_NETWORK_OPTIONS = {"rtsp_flags": "prefer_tcp", "reconnect": "1", "reconnect_delay_max": "3"}
"""RTSP over UDP loses packets. `reconnect` resumes an interrupted HTTP download at its byte offset."""


class Demuxer:
    """The main video stream of a file or URL."""

    def __init__(self, address: str | Path) -> None:
        """Open `address`, or raise `YoloreError`."""
        is_file = isinstance(address, Path)
        limits = {"max_pixels": str(MAX_PIXELS)}
        try:
            self._container = av.open(
                address,
                options=limits if is_file else limits | _NETWORK_OPTIONS,
                timeout=None if is_file else _READ_TIMEOUT,
            )
        except av.FFmpegError as error:
            # The original error contains the URL with its credentials.
            raise YoloreError(error.strerror) from None
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            self.close()
            raise YoloreError("no decodable video stream")
        self.stream = stream
        self.stream.codec_context.options = dict(limits)
        self.format_name = self._container.format.name
        self.has_timestamps = not self._container.format.flags & av.format.Flags.no_timestamps.value
        # Some cameras send a very large Content-Length for their endless multipart stream.
        has_size = (self._container.size or 0) > 0 and self.format_name != "mpjpeg"
        self.is_live = not (is_file or has_size or (self._container.duration or 0) > 0)
        self.error_messages: list[str] = []
        """Messages on the missing data that `read_packets` detected."""

    def close(self) -> None:
        self._container.close()

    def has_video_content(self) -> bool:
        """Return False for other files that FFmpeg decodes: ANSI text, cover art and JPEGs in an archive."""
        is_cover_art = av.stream.Disposition.attached_pic in self.stream.disposition
        is_image = self.format_name in ("image2", "mjpeg") or self.format_name.endswith("_pipe")
        return not (is_cover_art or is_image or self.stream.codec_context.pix_fmt == "pal8")

    def seek(self, timestamp: int) -> bool:
        """Move to a keyframe at or before `timestamp`, in the stream's time base. Return False on failure."""
        try:
            self._container.seek(timestamp, stream=self.stream)
        except av.FFmpegError:
            return False
        return True

    def _check_length(self, end_time: float, video_end_time: float, interval: float) -> None:
        """Record an error message if the packets end before the header's duration. All arguments are seconds.

        `end_time` is that of all streams, and `interval` is the time between the last two video packets.
        """
        if self.format_name == "avi":  # Its header is exact, but FFmpeg shortens a truncated file's duration.
            header_duration = float(self.stream.frames * self.stream.time_base)
            end_time, tolerance = video_end_time, interval - float(self.stream.time_base) / 2
        elif self._container.duration_estimation_method == "stream":
            header_duration = (self._container.duration or 0) / av.time_base
            tolerance = max(_MIN_MISSING_SECONDS, interval)
        else:
            return
        if header_duration - end_time > tolerance:
            self.error_messages.append(
                f"truncated or damaged: its data ends at {end_time:.2f} s, "
                f"but its header specifies {header_duration:.2f} s"
            )

    def _flag_data_loss(self) -> Iterator[tuple[av.Packet, bool]]:
        """Yield the packets of all streams, each with whether data loss is detected in or before it."""
        # These demuxers skip damaged bytes without an error.
        has_adjacent_packets = self.format_name in ("matroska,webm", "flv")
        end_offset = None
        for packet in self._container.demux():
            if not packet.size:
                continue
            has_loss = packet.is_corrupt
            if has_adjacent_packets and packet.pos is not None:
                has_loss |= end_offset is not None and packet.pos - end_offset > _MAX_PACKET_OVERHEAD
                side_data_size = sum(side_data.data_size for side_data in packet.iter_sidedata())
                end_offset = max(packet.pos, end_offset or 0) + packet.size + side_data_size
            yield packet, has_loss

    def read_packets(self) -> Iterator[av.Packet]:
        """Yield the video packets, and record in `error_messages` where the container lacks data."""
        end_time = video_end_time = interval = 0.0
        previous_time = None
        remaining_check_count = 0
        try:
            for packet, has_loss in self._flag_data_loss():
                time_base = float(packet.time_base or 0)
                duration = (packet.duration or 0) * time_base
                end_time = max(end_time, (packet.pts or packet.dts or 0) * time_base + duration)
                if has_loss:
                    remaining_check_count = _MAX_REORDER_PACKETS
                if packet.stream_index != self.stream.index:
                    continue
                if packet.dts is not None:
                    time = packet.dts * time_base
                    if previous_time is not None:
                        # A gap in time alone is a variable frame rate, and a gap in bytes alone is metadata.
                        if remaining_check_count and interval and time - previous_time > 1.5 * interval:
                            self.error_messages.append(
                                f"damaged between {previous_time:.2f} s and {time:.2f} s"
                            )
                            remaining_check_count = 0
                        interval = time - previous_time
                    previous_time, video_end_time = time, time + duration
                remaining_check_count = max(0, remaining_check_count - 1)
                yield packet
        except av.FFmpegError as error:
            self.error_messages.append(f"truncated or damaged after {end_time:.2f} s: {error.strerror}")
        else:
            self._check_length(end_time, video_end_time, interval)
