"""The side-scan pings of an XTF file: one frequency's port and starboard channels, joined."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyxtf

from yolore.sonar.fixes import Fix, NavigationRecord
from yolore.sonar.packets import Channel, XtfFile
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError

_PORT, _STARBOARD = 1, 2
_GROUND_RANGE = 2
"""The `CorrectionFlags` of a channel whose samples are already corrected to ground range."""
_LOOKAHEAD_PACKETS = 256
"""The packet count within which every recorded channel, and the other side of a ping, must occur."""
_RANGE_PER_SECOND = 750.0
"""Half of the speed of sound in water, in metres per second."""
_MAX_TIME_DELAY = 10
_MAX_LEVER_ARM = 500
_SUBSECOND_FIELDS = {
    pyxtf.XTFPingHeader: ("HSeconds", 1e-2),
    pyxtf.XTFAttitudeData: ("Millisecond", 1e-3),
    pyxtf.XTFPosRawNavigation: ("Microsecond", 1e-4),  # Tenths of a millisecond, despite the name.
    pyxtf.XTFHeaderNavigation: ("Microsecond", 1e-6),
    pyxtf.XTFHeaderGyro: ("Microsecond", 1e-6),
}


def _get_time(packet: Any) -> float:
    """Return seconds since 1970, or 0 if the packet's date is invalid."""
    fields = packet.Year, packet.Month, packet.Day, packet.Hour, packet.Minute, packet.Second
    try:
        seconds = datetime(*fields, tzinfo=UTC).timestamp()
    except ValueError:
        seconds = getattr(packet, "SourceEpoch", 0)
    field, unit = _SUBSECOND_FIELDS[type(packet)]
    return seconds and seconds + getattr(packet, field) * unit


class Ping(NamedTuple):
    """Both sides of one ping, and its navigation."""

    port: Array
    """Amplitudes, far to near."""
    starboard: Array
    """Amplitudes, near to far."""
    fix: Fix


@dataclass
class _PendingPing:
    """A ping whose other side may be in a later packet."""

    header: Any
    sides: dict[int, Channel]


class Recording:
    """Reads the pings of one port channel and the starboard channel of the same frequency."""

    def __init__(self, path: Path) -> None:
        """Select the channels of `path`. Raises `YoloreError` if it has no side-scan pings."""
        self.file = XtfFile.open(path)
        infos = self.file.channels
        ping_numbers: dict[int, set[int]] = {}
        for packet in islice(self.file.read_sonar_packets(), _LOOKAHEAD_PACKETS):
            for index, channel in packet.channels.items():
                if len(channel.samples):
                    ping_numbers.setdefault(index, set()).add(packet.header.PingNumber)
        self._recorded_channels = sorted(ping_numbers)
        port_channels = [index for index in self._recorded_channels if infos[index].TypeOfChannel == _PORT]
        starboard_channels = [
            index for index in self._recorded_channels if infos[index].TypeOfChannel == _STARBOARD
        ]
        if not port_channels and not starboard_channels:
            raise YoloreError(f"{path}: contains no side-scan pings")
        if port_channels:
            starboard_channels.sort(
                key=lambda index: infos[index].Frequency != infos[port_channels[0]].Frequency
            )
        self._channel_by_side = {
            infos[index].TypeOfChannel: index for index in port_channels[:1] + starboard_channels[:1]
        }
        # Some programs number packets instead of pings, so that the two sides of a ping never share a number.
        self._has_ping_numbers = bool(
            set.intersection(*(ping_numbers[index] for index in self._channel_by_side.values()))
        )
        self.is_ground_range = infos[min(self._channel_by_side.values())].CorrectionFlags == _GROUND_RANGE

    def get_lever_arm(self, is_port: bool) -> complex:
        """Return the offset from the antenna to a transducer or tow point, in metres: ahead + i starboard.

        `is_port` selects the side.
        """
        info = self.file.channels[
            self._channel_by_side.get(_PORT if is_port else _STARBOARD, self._recorded_channels[0])
        ]
        lever_arm = complex(info.OffsetY, info.OffsetX) - self.file.antenna_offset
        return lever_arm if abs(lever_arm) < _MAX_LEVER_ARM else 0j

    def _get_ranges(self, ping_header: Any, channel: Channel) -> tuple[float, float]:
        """Return the ranges at which the channel's samples start and end, in metres."""
        header = channel.header
        if self.is_ground_range:
            return 0, header.GroundRange if header.GroundRange > 0 else header.SlantRange
        if not 0 < header.TimeDelay < _MAX_TIME_DELAY:
            return 0, header.SlantRange
        # `SoundVelocity` is written either as the speed of sound or as half of it.
        velocity = ping_header.SoundVelocity
        speed = next((speed for speed in (velocity, velocity / 2) if 650 < speed < 850), _RANGE_PER_SECOND)
        start = speed * header.TimeDelay
        return start, start + (speed * header.TimeDuration if header.TimeDuration > 0 else header.SlantRange)

    def _build_ping(self, ping: _PendingPing) -> Ping:
        """Complete `ping`. A missing side has zero amplitudes."""
        present_channel = next(iter(ping.sides.values()))
        blank_channel = Channel(present_channel.header, np.zeros_like(present_channel.samples))
        port = ping.sides.get(_PORT, blank_channel)
        starboard = ping.sides.get(_STARBOARD, blank_channel)
        header = ping.header
        delta_scale = 0 if header.FishPositionErrorCode else 1 / 3
        port_start, port_end = self._get_ranges(header, port)
        starboard_start, starboard_end = self._get_ranges(header, starboard)
        fix = Fix(
            time=_get_time(header),
            sensor_x=header.SensorXcoordinate,
            sensor_y=header.SensorYcoordinate,
            ship_x=header.ShipXcoordinate,
            ship_y=header.ShipYcoordinate,
            sensor_heading=header.SensorHeading,
            ship_heading=header.ShipGyro,
            altitude=header.SensorPrimaryAltitude,
            depth=header.SensorDepth,
            delta_x=header.FishPositionDeltaX * delta_scale,
            delta_y=header.FishPositionDeltaY * delta_scale,
            fish_range=header.RangeToFish / 10,
            fish_bearing=header.BearingToFish / 100,
            layback=header.Layback,
            cable_out=header.CableOut + header.CableOutHundredths / 100,
            port_start=port_start,
            port_end=port_end,
            starboard_start=starboard_start,
            starboard_end=starboard_end,
        )
        return Ping(port.samples, starboard.samples, fix)

    def _is_other_side(self, ping: _PendingPing, header: Any, sides: dict[int, Channel]) -> bool:
        is_same_ping = not self._has_ping_numbers or ping.header.PingNumber == header.PingNumber
        return is_same_ping and ping.sides.keys().isdisjoint(sides)

    def read_pings(self, on_record: Callable[[NavigationRecord], None] | None = None) -> Iterator[Ping]:
        """Yield the intact pings in file order. `on_record` receives the navigation records between them."""
        pending_pings: deque[_PendingPing] = deque()
        ping_count = 0

        def report_navigation(packet: Any) -> None:
            x, y = getattr(packet, "RawXcoordinate", 0), getattr(packet, "RawYcoordinate", 0)
            heading = getattr(packet, "Gyro", 0) or getattr(packet, "Heading", 0)
            if on_record:
                on_record(NavigationRecord(_get_time(packet), ping_count, x, y, heading))

        for header, channels in self.file.read_sonar_packets(report_navigation if on_record else None):
            sides = {
                side: channels[index]
                for side, index in self._channel_by_side.items()
                if index in channels and len(channels[index].samples)
            }
            if not sides:
                continue
            matching_ping = next(
                (ping for ping in pending_pings if self._is_other_side(ping, header, sides)), None
            )
            if matching_ping:
                matching_ping.sides |= sides
            else:
                pending_pings.append(_PendingPing(header, sides))
                ping_count += 1
            while pending_pings and (
                len(pending_pings[0].sides) == len(self._channel_by_side)
                or len(pending_pings) > _LOOKAHEAD_PACKETS
            ):
                yield self._build_ping(pending_pings.popleft())
        yield from map(self._build_ping, pending_pings)

    def list_warnings(self) -> list[str]:
        """Return messages on the channels and bytes that a full pass over the pings did not use."""
        messages = []
        if unused_channels := [
            str(index) for index in self._recorded_channels if index not in self._channel_by_side.values()
        ]:
            messages.append(
                f"one channel is read for each side; not used: channel {', '.join(unused_channels)}"
            )
        damaged_spans = self.file.damaged_spans
        if damaged_spans:
            first_offset = min(damaged_spans)
            is_truncated = first_offset + damaged_spans[first_offset] == self.file.path.stat().st_size
            description = (
                "truncated" if is_truncated else f"{sum(damaged_spans.values()):,} bytes are damaged, first"
            )
            messages.append(f"{description} at byte {first_offset:,}; the intact pings are used")
        return messages
