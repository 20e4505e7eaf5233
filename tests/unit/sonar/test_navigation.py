"""The position of a contact for each kind of navigation data."""

import ctypes
import math

import pytest
import pyxtf
from support.helpers import write_file
from support.xtf import (
    LATITUDE,
    LONGITUDE,
    METRES_PER_LATITUDE,
    METRES_PER_LONGITUDE,
    SHORT_LINE,
    pack_ping,
    parse_recording,
    write_edited_recording,
    write_recording,
)

from yolore import YoloreError
from yolore.sonar.contacts import locate_contacts
from yolore.sonar.waterfall import Waterfall
from yolore.structures.samples import Detections

TARGET = Detections.from_unsorted([[204, 16, 212, 25]], [0.9], ["target"])
"""16 m to starboard of ping 20, which is at the origin."""


def locate_target(path, crs=None):
    """Return the target's metres east and north of the origin, and the position's source."""
    (contact,) = locate_contacts(Waterfall(path, crs), TARGET)
    east, north = (
        (contact.longitude - LONGITUDE) * METRES_PER_LONGITUDE,
        (contact.latitude - LATITUDE) * METRES_PER_LATITUDE,
    )
    return round(east, 1), round(north, 1), contact.position_source


def write_towed_recording(dropouts=(), **fields):
    """Write an eastward line with only the ship's fix. The target is 16 m south of the towfish."""

    def move_fix_to_ship(header, ping):
        ping.ShipXcoordinate, ping.ShipYcoordinate = ping.SensorXcoordinate, ping.SensorYcoordinate
        ping.SensorXcoordinate = ping.SensorYcoordinate = 0
        for name, value in fields.items():
            if ping.PingNumber not in dropouts:
                setattr(ping, name, value)

    return write_edited_recording(move_fix_to_ship, heading=90, **SHORT_LINE)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, (0, -16, "ship")),
        ({"CableOut": 100, "SensorDepth": 60}, (-80, -16, "ship + CableOut")),
        ({"CableOut": 10, "CableOutHundredths": 50}, (-10.5, -16, "ship + CableOut")),
        ({"CableOut": 10, "SensorDepth": 60}, (0, -16, "ship + CableOut")),
        ({"CableOut": 100, "Layback": 70}, (-70, -16, "ship + Layback")),
        ({"RangeToFish": 1000, "SensorDepth": 60, "CableOut": 130}, (-80, -16, "ship + RangeToFish")),
        ({"RangeToFish": 1000, "BearingToFish": 30_000}, (-86.6, 34, "ship + RangeToFish")),
        ({"RangeToFish": 1000, "BearingToFish": 21_000}, (-86.6, 34, "ship + RangeToFish")),
        (
            {"FishPositionDeltaX": -450, "FishPositionDeltaY": 30, "Layback": 9},
            (-150, -6, "ship + FishPositionDelta"),
        ),
        ({"FishPositionDeltaX": -30, "FishPositionDeltaY": -450}, (-150, -6, "ship + FishPositionDelta")),
        ({"FishPositionDeltaX": -450, "FishPositionErrorCode": 3, "Layback": 9}, (-9, -16, "ship + Layback")),
        ({"FishPositionDeltaX": -450, "dropouts": range(15, 25)}, (-150, -16, "ship + FishPositionDelta")),
        ({"Layback": math.nan, "SensorDepth": math.inf, "CableOut": 5}, (-5, -16, "ship + CableOut")),
    ],
)
def test_towfish_offset_moves_the_contact(fields, expected):
    assert locate_target(write_towed_recording(**fields)) == expected


def test_towfish_fix_gets_no_offset():
    def add_ship(header, ping):
        ping.ShipXcoordinate, ping.ShipYcoordinate = (
            ping.SensorXcoordinate + 150 / METRES_PER_LONGITUDE,
            LATITUDE,
        )
        ping.CableOut, ping.RangeToFish, ping.FishPositionDeltaX = 160, 1500, -450

    assert locate_target(write_edited_recording(add_ship, heading=90, **SHORT_LINE)) == (0, -16, "sensor")


def test_lever_arms_offset_a_ship_fix():
    header, pings = parse_recording(write_towed_recording())
    header.NavOffsetY, header.ChanInfo[1].OffsetY, header.ChanInfo[1].OffsetX = 5, -7, 2
    assert locate_target(write_file("a.xtf", bytes(header) + b"".join(map(pack_ping, pings)))) == (
        -12,
        -18,
        "ship",
    )


def test_time_delay_offsets_the_first_sample():
    def add_time_delay(header, ping):
        for channel in ping.ping_chan_headers:
            channel.TimeDelay = 17 / 750

    assert locate_target(write_edited_recording(add_time_delay, **SHORT_LINE)) == (35, 0, "sensor")


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("packet_type", [42, 107])
def test_navigation_packets_provide_the_position(packet_type, has_timestamps):
    """With timestamps, the packets all precede the pings."""
    header, pings = parse_recording(write_recording(unlocated_pings=range(40), **SHORT_LINE))
    parts = []
    for index, ping in enumerate(pings):
        packet = pyxtf.XTFPacketClasses[packet_type]()
        packet.HeaderType, packet.NumBytesThisRecord = packet_type, ctypes.sizeof(packet)
        packet.RawXcoordinate, packet.RawYcoordinate = (
            LONGITUDE + (index - 20) / METRES_PER_LONGITUDE,
            LATITUDE,
        )
        for structure in (packet, ping) if has_timestamps else ():
            structure.Year, structure.Month, structure.Day, structure.Second = 2024, 5, 6, index
        if index % 3 == 0:
            parts.insert(index // 3 if has_timestamps else len(parts), bytes(packet))
        ping.CableOut = 50
        parts.append(pack_ping(ping))
    assert locate_target(write_file("a.xtf", bytes(header) + b"".join(parts))) == (
        -50,
        -16,
        "navigation packets + CableOut",
    )


@pytest.mark.parametrize("easting", [1e12, 3e7, 900_000, math.inf])
@pytest.mark.parametrize("ping_number", [1, 21])
def test_invalid_projected_fix_is_dropped(easting, ping_number):
    def corrupt_fix(header, ping):
        if ping.PingNumber == ping_number:
            ping.SensorXcoordinate = easting

    (contact,) = locate_contacts(
        Waterfall(write_edited_recording(corrupt_fix, nav_units=0, **SHORT_LINE), "EPSG:32631"), TARGET
    )
    assert (contact.longitude, contact.latitude) == pytest.approx((3 + 16 / 111_319.5, 0), abs=1e-6)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:4258", "EPSG:4978"])
def test_positions_outside_the_crs_range_raise(crs):
    with pytest.raises(YoloreError, match=f"survey.xtf: .*x 500000.* outside the range of crs='{crs}'"):
        Waterfall(write_recording(nav_units=0, **SHORT_LINE), crs)


def test_crs_overrides_an_incorrect_header_unit():
    path_in_degrees = write_edited_recording(
        lambda header, ping: setattr(header, "NavUnits", 0), **SHORT_LINE
    )
    with pytest.raises(YoloreError, match="use crs='EPSG:4326'"):
        Waterfall(path_in_degrees, "EPSG:32619")
    assert locate_target(path_in_degrees, "EPSG:4326") == (16, 0, "sensor")
    path_in_metres = write_edited_recording(
        lambda header, ping: setattr(header, "NavUnits", 3), nav_units=0, **SHORT_LINE
    )
    with pytest.raises(YoloreError, match="specify their projection"):
        Waterfall(path_in_metres)
    assert Waterfall(path_in_metres, "EPSG:32631").track.locate_sample(20, 0)[:2] == pytest.approx(
        (3, 0), abs=1e-6
    )
