"""The towfish's offset from each ping's fix. An offset is a complex number of metres: ahead + i starboard."""

import numpy as np

from yolore.structures.samples import Array

OFFSET_SOURCES = "", "FishPositionDelta", "RangeToFish", "Layback", "RangeToFish", "CableOut"
"""The XTF field of each source index, in order of preference. Index 0 means no offset."""
_MAX_LAYBACK = 50_000
_MIN_ASTERN_COSINE = 0.7


def _resolve_reference(offsets: Array, is_valid: Array, headings: Array, ship_headings: Array) -> Array:
    """Rotate acoustic `offsets` to the sensor's frame. The headings are in radians.

    XTF does not specify whether offsets are relative to north or to the ship's bow, and trackers use both.
    North is assumed, unless the bow puts the towfish astern with a smaller median angle than north does.
    """
    from_north = offsets * np.exp(-1j * headings)
    from_bow = from_north * np.exp(1j * ship_headings)
    if not is_valid.any():
        return from_north
    angles = np.angle([from_north[is_valid], from_bow[is_valid]])
    astern_cosines = -np.cos(angles)
    north_cosine, bow_cosine = np.median(astern_cosines, axis=1)
    return from_bow if bow_cosine > max(north_cosine, _MIN_ASTERN_COSINE) else from_north


def compute_offsets(
    fixes: Array, headings: Array, is_ship_fix: Array, is_towfish_fix: Array
) -> tuple[Array, Array]:
    """Return each ping's offset, and the index of its source in `OFFSET_SOURCES`.

    For a position that neither mask marks, XTF allows only `Layback` or `FishPositionDelta` as the offset.

    Args:
        fixes: A table of `Fix`, with one row per ping.
        headings: The sensor's headings in degrees.
        is_ship_fix: Marks the positions that are known to be the ship's.
        is_towfish_fix: Marks the positions that differ from the ship's.
    """
    sensor_headings = np.radians(headings)
    ship_headings = np.where(fixes["ship_heading"] != 0, fixes["ship_heading"], headings)
    ship_headings = np.radians(ship_headings)

    def to_horizontal(slant_lengths: Array) -> Array:
        squares = slant_lengths**2 - fixes["depth"] ** 2
        squares = np.maximum(squares, 0)
        return np.sqrt(squares)

    deltas = fixes["delta_y"] + 1j * fixes["delta_x"]
    has_delta = (deltas != 0) & ~is_towfish_fix
    ranges = to_horizontal(fixes["fish_range"])
    has_range = (fixes["fish_range"] > 0) & is_ship_fix
    has_bearing = has_range & fixes["fish_bearing"].any()
    bearings = np.radians(fixes["fish_bearing"])
    directions = np.exp(1j * bearings)
    polar_offsets = ranges * directions
    candidates = [
        (has_delta, _resolve_reference(deltas, has_delta, sensor_headings, ship_headings)),
        (has_bearing, _resolve_reference(polar_offsets, has_bearing, sensor_headings, ship_headings)),
        ((fixes["layback"] != 0) & (np.abs(fixes["layback"]) < _MAX_LAYBACK), -fixes["layback"]),
        (has_range, -ranges),
        ((fixes["cable_out"] > 0) & is_ship_fix, -to_horizontal(fixes["cable_out"])),
    ]
    conditions, choices = zip(*candidates, strict=True)
    offsets = np.select(conditions, choices, 0j)
    sources = np.select(conditions, range(1, len(OFFSET_SOURCES)))
    # The offset of a ping without a tracker measurement is interpolated from neighbouring pings.
    known_pings = np.flatnonzero((sources > 0) & ~is_towfish_fix)
    unknown_pings = np.flatnonzero((sources == 0) & ~is_towfish_fix)
    if len(known_pings):
        offsets[unknown_pings] = np.interp(unknown_pings, known_pings, offsets[known_pings])
        sources[unknown_pings] = sources[
            known_pings[np.searchsorted(known_pings, unknown_pings).clip(max=len(known_pings) - 1)]
        ]
    return offsets, sources
