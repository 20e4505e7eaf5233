"""The waterfall image for different channel arrangements and damaged packets."""

from pathlib import Path

import numpy as np
import pytest
import pyxtf
from support.helpers import write_file
from support.xtf import (
    SAMPLE_COUNT,
    SHORT_LINE,
    pack_channels,
    pack_ping,
    parse_recording,
    write_edited_recording,
    write_recording,
)

from yolore.sonar.waterfall import Waterfall


def test_channel_weights_scale_the_samples():
    def apply_weights(header, ping):
        for side, channel in enumerate(ping.ping_chan_headers):
            channel.Weight = (ping.PingNumber + side) % 4 - 2
            ping.data[side] = (ping.data[side] * 2.0**channel.Weight).astype(np.uint16)

    expected = Waterfall(write_recording(**SHORT_LINE)).read_image()
    assert np.array_equal(
        Waterfall(write_edited_recording(apply_weights, **SHORT_LINE)).read_image(), expected
    )


CHANNEL_ARRANGEMENTS = {
    # Each channel's type and frequency, and the channels of each of a ping's packets.
    "starboard first": ([(2, 1), (1, 1)], [[0, 1]]),
    "sub-bottom first": ([(0, 1), (1, 1), (2, 1)], [[0, 1, 2]]),
    "a packet in another order": ([(1, 1), (2, 1)], [[1, 0]]),
    "one channel a packet": ([(1, 1), (2, 1)], [[0], [1]]),
    "two frequencies, crossed": ([(1, 1), (2, 9), (1, 9), (2, 1)], [[0, 1], [2], [3]]),
    "a pair that was not recorded": ([(1, 9), (2, 9), (1, 1), (2, 1)], [[2, 3]]),
    "a header of two blocks": ([(0, 9)] * 6 + [(1, 1), (2, 1)], [[6, 7]]),
}


@pytest.mark.parametrize("arrangement", CHANNEL_ARRANGEMENTS)
def test_channel_arrangement_does_not_change_the_waterfall(arrangement):
    channel_specs, packet_groups = CHANNEL_ARRANGEMENTS[arrangement]
    expected = Waterfall(write_recording(**SHORT_LINE)).read_image()
    header, packets = parse_recording(Path("survey.xtf"))
    header.NumberOfSonarChannels = len(channel_specs)
    content = bytes(header)[:256]
    for channel_type, frequency in channel_specs:
        info = pyxtf.XTFChanInfo()
        info.TypeOfChannel, info.Frequency, info.BytesPerSample = (
            channel_type,
            frequency,
            2 if channel_type else 4,
        )
        content += bytes(info)
    content += bytes(-len(content) % 1024)

    def make_channel(ping, index):
        channel_type, frequency = channel_specs[index]
        samples = ping.data[channel_type - 1] if channel_type else np.zeros(SAMPLE_COUNT, np.uint32)
        return index, ping.ping_chan_headers[0], samples if frequency == 1 else samples[::-1]

    for ping in packets:
        content += b"".join(
            pack_channels(ping, *(make_channel(ping, index) for index in group)) for group in packet_groups
        )
    assert np.array_equal(Waterfall(write_file("survey.xtf", content)).read_image(), expected)


def test_sides_in_distant_packets_are_joined_by_ping_number():
    expected = Waterfall(write_recording(**SHORT_LINE)).read_image()
    header, packets = parse_recording(Path("survey.xtf"))
    packet_bytes = [
        pack_channels(ping, (side, ping.ping_chan_headers[side], ping.data[side]))
        for side in (0, 1)
        for ping in packets
    ]
    del packet_bytes[43]
    expected[3, SAMPLE_COUNT:] = 0
    assert np.array_equal(
        Waterfall(write_file("survey.xtf", bytes(header) + b"".join(packet_bytes))).read_image(), expected
    )


PACKET_CORRUPTIONS = {
    "zeroed": lambda packet: bytes(len(packet)),
    "lost bytes": lambda packet: packet[:500] + packet[537:],
    "noise": lambda packet: b"\xce\xfa" * 9 + np.random.default_rng(0).bytes(3001),
    "too long": lambda packet: packet[:10] + (10**7).to_bytes(4, "little") + packet[14:],
    "too many samples": lambda packet: packet[:298] + b"\xff" * 4 + packet[302:],
}


@pytest.mark.parametrize("corruption", PACKET_CORRUPTIONS)
def test_only_damaged_pings_are_skipped(corruption, capfd):
    expected = Waterfall(write_recording(**SHORT_LINE)).read_image()
    header, packets = parse_recording(Path("survey.xtf"))
    packet_bytes = [
        PACKET_CORRUPTIONS[corruption](pack_ping(ping)) if index in (0, 17, 19) else pack_ping(ping)
        for index, ping in enumerate(packets)
    ]
    image = Waterfall(write_file("survey.xtf", bytes(header) + b"".join(packet_bytes))).read_image()
    assert np.array_equal(image, np.delete(expected, (0, 17, 19), 0))
    assert "damaged, first at byte 1,024" in capfd.readouterr().err
