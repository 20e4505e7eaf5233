"""Synthetic XTF recordings with one target at a known position."""

import ctypes
import math

import numpy as np
import pyxtf

from support.helpers import write_file

LATITUDE, LONGITUDE = 48.0, -68.0
SLANT_RANGE, ALTITUDE, PING_SPACING = 32.0, 12.0, 0.1
SAMPLE_COUNT = 128
METRES_PER_LATITUDE, METRES_PER_LONGITUDE = 111_190.3, 74_625.4  # At `LATITUDE`, from the WGS84 tables.
SHORT_LINE = {"ping_count": 40, "target_ping": 20}


def write_recording(heading=0.0, side=1, ping_count=400, target_ping=250, unlocated_pings=(), nav_units=3):
    """Write a line that passes the origin at `target_ping`, with a target at a slant range of 20 m."""
    header = pyxtf.XTFFileHeader()
    header.NavUnits, header.NumberOfSonarChannels = nav_units, 2
    for index in 0, 1:
        header.ChanInfo[index].TypeOfChannel, header.ChanInfo[index].BytesPerSample = index + 1, 2
    content = bytearray(header)
    for ping_index in range(ping_count):
        ping, distance = pyxtf.XTFPingHeader(), (ping_index - target_ping) * PING_SPACING
        ping.NumChansToFollow, ping.SensorPrimaryAltitude = 2, ALTITUDE
        ping.NumBytesThisRecord = ctypes.sizeof(ping) + 2 * (
            ctypes.sizeof(pyxtf.XTFPingChanHeader) + 2 * SAMPLE_COUNT
        )
        if ping_index not in unlocated_pings:
            ping.SensorHeading = heading
            ping.SensorYcoordinate = (
                LATITUDE + distance * math.cos(math.radians(heading)) / METRES_PER_LATITUDE
            )
            ping.SensorXcoordinate = (
                LONGITUDE + distance * math.sin(math.radians(heading)) / METRES_PER_LONGITUDE
            )
            if nav_units != 3:
                ping.SensorXcoordinate, ping.SensorYcoordinate = 500_000, distance
        content += bytes(ping)
        for index in 0, 1:
            channel, samples = pyxtf.XTFPingChanHeader(), np.full(SAMPLE_COUNT, 300, np.uint16)
            channel.ChannelNumber, channel.SlantRange, channel.NumSamples = index, SLANT_RANGE, SAMPLE_COUNT
            samples[:8] = 20_000  # The bright nadir sets the scale.
            samples[76:84] = 30_000 if index == side and abs(ping_index - target_ping) <= 4 else 300
            content += bytes(channel) + (samples if index else samples[::-1]).tobytes()
    return write_file("survey.xtf", bytes(content))


def parse_recording(path):
    """Return the header and the packets of `path`, as pyxtf reads them."""
    with path.open("rb") as file:
        header = pyxtf.XTFFileHeader.create_from_buffer(file)
        packets = []
        while file.peek(1):
            packets.append(pyxtf.XTFPingHeader.create_from_buffer(file, header))
            packets[-1].PingNumber = len(packets)
    return header, packets


def pack_channels(ping, *channels):
    """Serialise `ping` with `channels`, each an index, a channel header and samples."""
    body = b""
    for index, channel, samples in channels:
        channel.ChannelNumber = index
        body += bytes(channel) + samples.tobytes()
    ping.NumChansToFollow, ping.NumBytesThisRecord = len(channels), ctypes.sizeof(ping) + len(body)
    return bytes(ping) + body


def pack_ping(ping):
    """Serialise `ping` with both of its channels."""
    return pack_channels(ping, *zip((0, 1), ping.ping_chan_headers, ping.data, strict=True))


def write_edited_recording(edit, **options):
    """Write a recording with `options`, after calling `edit(header, ping)` for each ping."""
    header, packets = parse_recording(write_recording(**options))
    for ping in packets:
        edit(header, ping)
    return write_file("survey.xtf", bytes(header) + b"".join(map(pack_ping, packets)))
