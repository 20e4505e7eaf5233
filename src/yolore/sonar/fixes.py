"""The navigation data of a recording, and its conversion to WGS84 without the invalid fixes."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyproj

from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError, format_option

_EARTH_RADIUS = 6.371e6
_MEDIAN_WINDOW = 9
_MIN_OUTLIER_DISTANCE = 1000
"""A fix within this many metres of the median of its neighbours is never an outlier."""


class Fix(NamedTuple):
    """A ping's navigation. Lengths are in metres, angles in degrees clockwise, and unknown values 0."""

    time: float
    """Seconds since 1970."""
    sensor_x: float
    """Longitude or easting."""
    sensor_y: float
    ship_x: float
    ship_y: float
    sensor_heading: float
    ship_heading: float
    altitude: float
    depth: float
    delta_x: float
    """The towfish's acoustically measured offset from the ship."""
    delta_y: float
    fish_range: float
    """The slant range from the ship to the towfish."""
    fish_bearing: float
    layback: float
    cable_out: float
    port_start: float
    """The range of the nearest sample."""
    port_end: float
    starboard_start: float
    starboard_end: float


class NavigationRecord(NamedTuple):
    """A position or heading from a navigation packet, in the units of `Fix`."""

    time: float
    ping: float
    """The number of pings before it in the file."""
    x: float
    y: float
    heading: float


def to_table(values: Sequence[float], fields: tuple[str, ...]) -> Array:
    """Return a structured array with `fields` from the flat `values`. Non-finite values become 0."""
    finite = np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)
    return finite.view([(name, float) for name in fields])


def _is_in_degrees(x: Array, y: Array) -> Array:
    return (np.abs(x) <= 360) & (np.abs(y) <= 90)


def _unproject_positions(x: Array, y: Array, crs: str | None, path: Path) -> tuple[Array, Array]:
    if crs is None:
        raise YoloreError(
            f"{path}: its positions are in metres; specify their projection with {format_option('crs')}"
        )
    try:
        source_crs = pyproj.CRS(crs)
        longitudes, latitudes = pyproj.Transformer.from_crs(
            source_crs, "EPSG:4326", always_xy=True
        ).transform(x, y)
    except pyproj.exceptions.ProjError as error:
        raise YoloreError(f"{format_option('crs', crs)}: {error}") from error
    example = f"x {np.median(x):.10g}, y {np.median(y):.10g}"
    if (
        not (source_crs.is_projected or source_crs.is_geographic)
        or _is_in_degrees(longitudes, latitudes).mean() < 0.5
    ):
        raise YoloreError(
            f"{path}: its positions, such as {example}, are outside the range of "
            f"{format_option('crs', crs)}; "
            "specify the projection that they were recorded in, such as a UTM zone"
        )
    if source_crs.is_projected and _is_in_degrees(x, y).all() and max(np.ptp(x), np.ptp(y)) < 1:
        raise YoloreError(
            f"{path}: its positions, such as {example}, are degrees; use {format_option('crs', 'EPSG:4326')}"
        )
    return longitudes, latitudes


def _find_inliers(longitudes: Array, latitudes: Array) -> Array:
    """Return a mask of the fixes that are near the median of their neighbours."""
    if len(longitudes) < 3:
        return np.ones(len(longitudes), bool)
    east, north = np.radians(longitudes), np.radians(latitudes)
    points = _EARTH_RADIUS * np.stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )
    padded = np.pad(points, ((0, 0), (_MEDIAN_WINDOW // 2,) * 2), "reflect")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_WINDOW, 1), -1)
    median_spacing = np.median(np.linalg.norm(np.diff(points), axis=0))
    return np.linalg.norm(points - medians, axis=0) <= max(
        _MIN_OUTLIER_DISTANCE, _MEDIAN_WINDOW * median_spacing
    )


class Positions(NamedTuple):
    """The valid fixes of a recording, in WGS84 degrees."""

    indices: Array
    """The indices of the valid fixes among all fixes."""
    longitudes: Array
    """Unwrapped, so that interpolation across the antimeridian takes the shorter arc."""
    latitudes: Array
    dropped_count: int


def to_wgs84(x: Array, y: Array, is_in_degrees: bool, crs: str | None, path: Path) -> Positions:
    """Return the valid fixes. Raises `YoloreError` if the coordinates and `crs` do not agree.

    Args:
        x: Longitudes or eastings. A fix at (0, 0) is missing.
        y: Latitudes or northings.
        is_in_degrees: Whether the file's header specifies degrees.
        crs: The projection of coordinates in metres.
        path: Identifies the recording in messages.
    """
    indices = np.flatnonzero((x != 0) | (y != 0))
    longitudes, latitudes = x[indices].clip(-1e30, 1e30), y[indices].clip(-1e30, 1e30)
    if len(indices):
        # Some programs declare degrees but write metres. Others mark a missing fix with one constant.
        is_constant = not np.ptp(longitudes) and not np.ptp(latitudes)
        if not is_in_degrees or not (
            _is_in_degrees(longitudes, latitudes).any() or (is_constant and not crs)
        ):
            longitudes, latitudes = _unproject_positions(longitudes, latitudes, crs, path)
        elif crs:
            raise YoloreError(
                f"{path}: its positions are in degrees, so {format_option('crs')} does not apply"
            )
    valid_indices = np.flatnonzero(_is_in_degrees(longitudes, latitudes))
    valid_indices = valid_indices[_find_inliers(longitudes[valid_indices], latitudes[valid_indices])]
    unwrapped = np.unwrap(longitudes[valid_indices], period=360)
    return Positions(
        indices[valid_indices], unwrapped, latitudes[valid_indices], len(indices) - len(valid_indices)
    )
