"""Mapping a waterfall pixel to a WGS84 position, assuming a flat seabed."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import pyproj

from yolore.sonar.fixes import Fix, to_wgs84
from yolore.sonar.towfish import OFFSET_SOURCES, compute_offsets
from yolore.sonar.xtf import Recording
from yolore.structures.samples import Array

_EARTH = pyproj.Geod(ellps="WGS84")
_COURSE_WINDOW_RADIUS = 25
"""A ping's course is computed between the fixes this many pings before and after it, to reduce noise."""


class Location(NamedTuple):
    """The position of a sample. The coordinates are None if the recording has no valid fix."""

    longitude: float | None
    latitude: float | None
    side: str
    ground_range: float
    position_source: str | None
    """The fix and the offset that were used, such as `ship + CableOut`."""


def _compute_courses(longitudes: Array, latitudes: Array) -> Array:
    """Return the course over ground at each fix in degrees, or 0 where there is no movement."""
    indices = np.arange(len(longitudes))
    start_indices = np.maximum(indices - _COURSE_WINDOW_RADIUS, 0)
    end_indices = np.minimum(indices + _COURSE_WINDOW_RADIUS, len(indices) - 1)
    courses, _, distances = _EARTH.inv(
        longitudes[start_indices], latitudes[start_indices], longitudes[end_indices], latitudes[end_indices]
    )
    return np.where(np.greater(distances, 0), courses, 0)


def _resample_to_pings(records: Array, values: Array, ping_times: Array) -> Array:
    """Interpolate the `values` of `records` by time if they share the pings' clock, or else by file order."""
    times = records["time"]
    has_timestamps = times.all() and ping_times.all() and np.ptp(ping_times) > 0 and np.ptp(times) > 0
    if has_timestamps and times.min() <= np.median(ping_times) <= times.max():
        order = np.argsort(times, kind="stable")
        return np.interp(ping_times, times[order], values[order])
    return np.interp(np.arange(len(ping_times)), records["ping"], values)


class Track:
    """The sensor's path. A ping's missing position or altitude is interpolated from neighbouring pings."""

    def __init__(self, fixes: Array, records: Array, recording: Recording, crs: str | None) -> None:
        """Compute each ping's position, heading and towfish offset.

        Args:
            fixes: A table of `Fix`, with one row per ping.
            records: A table of `NavigationRecord`, for positions or headings that the pings lack.
            recording: Provides the units and the lever arms.
            crs: The projection of positions in metres.
        """
        self._fixes = fixes
        self._recording = recording
        self._altitude_pings = np.flatnonzero(fixes["altitude"] > 0)
        file = recording.file
        sensor_positions = np.stack([fixes["sensor_x"], fixes["sensor_y"]])
        ship_positions = np.stack([fixes["ship_x"], fixes["ship_y"]])
        x, y = np.where(sensor_positions.any(0), sensor_positions, ship_positions)
        located_pings, longitudes, latitudes, self.dropped_count = to_wgs84(
            x, y, file.is_in_degrees, crs, file.path
        )
        ping_indices = np.arange(len(fixes))
        self._is_from_packets = not len(located_pings)
        if self._is_from_packets:
            positions = to_wgs84(records["x"], records["y"], file.is_in_degrees, crs, file.path)
            self.dropped_count += positions.dropped_count
            if len(positions.indices):
                located_pings = ping_indices
                longitudes = _resample_to_pings(
                    records[positions.indices], positions.longitudes, fixes["time"]
                )
                latitudes = _resample_to_pings(records[positions.indices], positions.latitudes, fixes["time"])
        self._has_position = len(located_pings) > 0
        if not self._has_position:
            return
        self._longitudes = np.interp(ping_indices, located_pings, longitudes)
        self._latitudes = np.interp(ping_indices, located_pings, latitudes)

        # Angles are unwrapped so that interpolation across north takes the shorter arc.
        headings = np.where(fixes["sensor_heading"] != 0, fixes["sensor_heading"], fixes["ship_heading"])
        headings = headings[located_pings]
        compass_records = records[records["heading"] != 0]
        if not headings.any() and len(compass_records):
            unwrapped = np.unwrap(compass_records["heading"] % 360, period=360)
            headings = _resample_to_pings(compass_records, unwrapped, fixes["time"])[located_pings]
        elif not headings.any() and len(located_pings) > 1:
            headings = _compute_courses(longitudes, latitudes)
        headings = headings % 360
        headings = np.unwrap(headings, period=360)
        self._headings = np.interp(ping_indices, located_pings, headings)

        # A ping without a fix has the position source of the next ping with a fix.
        nearest_pings = located_pings[
            np.searchsorted(located_pings, ping_indices).clip(max=len(located_pings) - 1)
        ]
        self._is_ship_fix = (
            ~sensor_positions.any(0) | (sensor_positions == ship_positions).all(0) | self._is_from_packets
        )[nearest_pings]
        is_towfish_fix = ship_positions.any(0)[nearest_pings] & ~self._is_ship_fix
        self._offsets, self._offset_sources = compute_offsets(
            fixes, self._headings, self._is_ship_fix, is_towfish_fix
        )

    def _compute_ground_range(self, ping: float, distance: float) -> float:
        if self._recording.is_ground_range or not len(self._altitude_pings):
            return distance
        altitude = np.interp(ping, self._altitude_pings, self._fixes["altitude"][self._altitude_pings])
        return math.sqrt(max(distance**2 - altitude**2, 0))

    def _describe_source(self, index: int) -> str:
        fix_source = "ship" if self._is_ship_fix[index] else "sensor"
        if self._is_from_packets:
            fix_source = "navigation packets"
        return " + ".join(filter(None, (fix_source, OFFSET_SOURCES[self._offset_sources[index]])))

    def locate_sample(self, ping: float, across_fraction: float) -> Location:
        """Return the location of a sample of the ping at the fractional index `ping`.

        `across_fraction` is -1 at the far edge of port, 0 at nadir, and 1 at the far edge of starboard.
        """
        index = min(max(round(ping), 0), len(self._fixes) - 1)
        fix = Fix(*self._fixes[index].tolist())
        side = "port" if across_fraction < 0 else "starboard"
        start_range, end_range = (
            (fix.port_start, fix.port_end)
            if across_fraction < 0
            else (fix.starboard_start, fix.starboard_end)
        )
        ground_range = self._compute_ground_range(
            ping, start_range + abs(across_fraction) * (end_range - start_range)
        )
        if not self._has_position:
            return Location(None, None, side, ground_range, None)
        previous_index = min(max(math.floor(ping), 0), len(self._fixes) - 1)
        longitude, latitude, heading = (
            float(np.interp(ping - previous_index, range(len(pair)), pair))
            for pair in (
                values[previous_index : previous_index + 2]
                for values in (self._longitudes, self._latitudes, self._headings)
            )
        )
        offset = complex(self._offsets[index]) + 1j * math.copysign(ground_range, across_fraction)
        if self._is_ship_fix[index]:
            offset += self._recording.get_lever_arm(is_port=across_fraction < 0)
        bearing = heading + math.degrees(cmath.phase(offset))
        longitude, latitude, _ = _EARTH.fwd(longitude, latitude, bearing, abs(offset))
        return Location(longitude, latitude, side, ground_range, self._describe_source(index))
