"""Parsing an XTF file's header and packets. Parsing resumes after damaged bytes.

It uses pyxtf's structures but not its readers, which unpickle an index file next to the recording.
"""

import ctypes
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyxtf

from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError

_FILE_FORMAT = 0x7B
_MAGIC = b"\xce\xfa"
_NAV_UNITS_DEGREES = 3
_HEADER_BLOCK_SIZE = 1024
_MAX_PACKET_SIZE = 64 * 2**20
_MAX_WEIGHT = 64
_MAX_CHANNELS = 64
_IBM_FLOAT, _IEEE_FLOAT = 1, 5
_START_SIZE = ctypes.sizeof(pyxtf.XTFPacketStart)
_PING_SIZE = ctypes.sizeof(pyxtf.XTFPingHeader)
_CHANNEL_SIZE = ctypes.sizeof(pyxtf.XTFPingChanHeader)
_NAVIGATION_STRUCTURES = {
    pyxtf.XTFHeaderType.navigation: pyxtf.XTFHeaderNavigation,
    pyxtf.XTFHeaderType.pos_raw_navigation: pyxtf.XTFPosRawNavigation,
    pyxtf.XTFHeaderType.gyro: pyxtf.XTFHeaderGyro,
    pyxtf.XTFHeaderType.sourcetime_gyro: pyxtf.XTFHeaderGyro,
    pyxtf.XTFHeaderType.attitude: pyxtf.XTFAttitudeData,
}


class Channel(NamedTuple):
    """One channel of one ping."""

    header: Any
    """pyxtf's `XTFPingChanHeader`."""
    samples: Array
    """Amplitudes as float32, with the channel's weight applied."""


class SonarPacket(NamedTuple):
    """The channels of one sonar packet."""

    header: Any
    """pyxtf's `XTFPingHeader`."""
    channels: dict[int, Channel]
    """Keyed by the index in the file's channel list."""


def _decode_amplitudes(content: bytes, info: Any, weight: int) -> Array:
    if info.BytesPerSample == 4 and info.SampleFormat == _IEEE_FLOAT:
        samples = np.frombuffer(content, "<f4")
    elif info.BytesPerSample == 4 and info.SampleFormat == _IBM_FLOAT:
        words = np.frombuffer(content, "<u4")
        exponents = (words >> 24 & 0x7F).astype(int) - 64
        samples = np.ldexp((words & 0xFFFFFF).astype(float), 4 * exponents - 24)
    else:
        samples = np.frombuffer(content, f"<u{info.BytesPerSample}")
    with np.errstate(over="ignore", invalid="ignore"):
        return samples.astype(np.float32) * np.float32(2.0**-weight)


def _locate_channels(
    data: mmap.mmap, start: int, end: int, infos: Sequence[Any]
) -> dict[int, tuple[Any, slice]] | None:
    """Return each channel's header and byte range in the packet at `start`, or None if it is inconsistent."""
    if end - start < _PING_SIZE:
        return None
    channel_count = pyxtf.XTFPacketStart.from_buffer_copy(data, start).NumChansToFollow
    if channel_count > len(infos):
        return None
    channels: dict[int, tuple[Any, slice]] = {}
    offset = start + _PING_SIZE
    for packet_index in range(channel_count):
        if offset + _CHANNEL_SIZE > end:
            return None
        channel = pyxtf.XTFPingChanHeader.from_buffer_copy(data, offset)
        offset += _CHANNEL_SIZE
        # Some programs leave every channel's number at 0.
        channel_index = packet_index if channel.ChannelNumber in channels else channel.ChannelNumber
        if channel_index >= len(infos):
            return None
        info = infos[channel_index]
        if info.BytesPerSample not in (1, 2, 4, 8):
            if channel.NumSamples:
                return None
            continue
        byte_count = channel.NumSamples * info.BytesPerSample
        if not byte_count and offset + info.Reserved * info.BytesPerSample <= end:
            byte_count = info.Reserved * info.BytesPerSample  # Old files have the count in the file header.
        is_valid = abs(channel.Weight) <= _MAX_WEIGHT and math.isfinite(channel.SlantRange)
        if offset + byte_count > end or not is_valid:
            return None
        channels[channel_index] = channel, slice(offset, offset + byte_count)
        offset += byte_count
    return channels


def _parse_sonar_packet(data: mmap.mmap, start: int, end: int, infos: Sequence[Any]) -> SonarPacket | None:
    locations = _locate_channels(data, start, end, infos)
    if locations is None:
        return None
    channels = {
        channel_index: Channel(header, _decode_amplitudes(data[span], infos[channel_index], header.Weight))
        for channel_index, (header, span) in locations.items()
    }
    return SonarPacket(pyxtf.XTFPingHeader.from_buffer_copy(data, start), channels)


def _find_packet_end(data: mmap.mmap, offset: int) -> int | None:
    """Return the end offset of the packet at `offset`, or None if no complete packet starts there."""
    if data[offset : offset + 2] != _MAGIC or offset + _START_SIZE > len(data):
        return None
    size = pyxtf.XTFPacketStart.from_buffer_copy(data, offset).NumBytesThisRecord
    if not _START_SIZE <= size <= _MAX_PACKET_SIZE or offset + size > len(data):
        return None
    return offset + size


def _is_boundary(data: mmap.mmap, offset: int) -> bool:
    return _MAGIC.startswith(data[offset : offset + 2])


@dataclass
class XtfFile:
    """The header of an XTF file, and a reader of its packets."""

    path: Path
    is_in_degrees: bool
    """Whether positions are longitudes and latitudes. Otherwise they are projected, in metres."""
    channels: list[Any]
    """pyxtf's `XTFChanInfo` for each channel."""
    first_packet_offset: int
    antenna_offset: complex
    """The navigation antenna's offset from the ship's reference point, in metres: ahead + i starboard."""
    damaged_spans: dict[int, int] = field(default_factory=dict)
    """The length of each unreadable byte range, by its offset. `read_sonar_packets` fills it."""

    @staticmethod
    def open(path: Path) -> "XtfFile":
        """Parse the header of `path`. Raises `YoloreError` if it is not a valid XTF header."""
        with path.open("rb") as file:
            content = file.read(_HEADER_BLOCK_SIZE)
            if len(content) < _HEADER_BLOCK_SIZE or content[0] != _FILE_FORMAT:
                raise YoloreError(f"{path}: not an XTF file")
            header = pyxtf.XTFFileHeader.from_buffer_copy(content)
            channels = list(header.ChanInfo)
            channel_count = header.NumberOfSonarChannels + header.NumberOfBathymetryChannels
            if channel_count > _MAX_CHANNELS:
                raise YoloreError(
                    f"{path}: declares {channel_count:,} channels; the limit is {_MAX_CHANNELS}"
                )
            # The header has one more block for every eight channels after the first six.
            info_size = ctypes.sizeof(pyxtf.XTFChanInfo)
            while len(channels) < channel_count:
                block = file.read(_HEADER_BLOCK_SIZE)
                if len(block) < _HEADER_BLOCK_SIZE:
                    raise YoloreError(f"{path}: truncated inside its header")
                channels += [
                    pyxtf.XTFChanInfo.from_buffer_copy(block, offset)
                    for offset in range(0, len(block), info_size)
                ]
            antenna_offset = complex(header.NavOffsetY, header.NavOffsetX)
            return XtfFile(path, header.NavUnits == _NAV_UNITS_DEGREES, channels, file.tell(), antenna_offset)

    def _find_next_packet(self, data: mmap.mmap, start: int, stop: int) -> int | None:
        """Return the first offset from `start` to `stop` with a valid packet, not only its magic bytes."""
        offset = data.find(_MAGIC, start, stop + 1)
        while offset >= 0:
            end = _find_packet_end(data, offset)
            if end and _is_boundary(data, end):
                return offset
            is_sonar = end and data[offset + 2] == pyxtf.XTFHeaderType.sonar
            if end and is_sonar and _locate_channels(data, offset, end, self.channels):
                return offset
            offset = data.find(_MAGIC, offset + 1, stop + 1)
        return None

    def read_sonar_packets(self, on_navigation: Callable[[Any], None] | None = None) -> Iterator[SonarPacket]:
        """Yield the sonar packets. `on_navigation` receives pyxtf's structure of each navigation packet."""
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            offset = self.first_packet_offset
            while offset < len(data):
                end = _find_packet_end(data, offset)
                # A truncated packet overlaps the next one, whereas damage may follow an intact packet.
                if end is None or (
                    not _is_boundary(data, end) and self._find_next_packet(data, offset + 1, end)
                ):
                    end = self._find_next_packet(data, offset + 1, len(data)) or len(data)
                    self.damaged_spans[offset] = end - offset
                elif data[offset + 2] == pyxtf.XTFHeaderType.sonar:
                    packet = _parse_sonar_packet(data, offset, end, self.channels)
                    if packet:
                        yield packet
                    else:
                        self.damaged_spans[offset] = end - offset
                elif on_navigation and (structure := _NAVIGATION_STRUCTURES.get(data[offset + 2])):
                    size = ctypes.sizeof(structure)
                    on_navigation(
                        structure.from_buffer_copy(data[offset : min(offset + size, end)].ljust(size, b"\0"))
                    )
                offset = end
