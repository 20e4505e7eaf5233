"""The XTF reader on a real recording, and its resource limits on corrupt input."""

import ctypes
import json
import math
import struct
import time
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
import pyxtf
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import write_file
from support.xtf import pack_channels, pack_ping, parse_recording, write_recording

from yolore import YoloreError
from yolore.sonar.contacts import locate_contacts
from yolore.sonar.waterfall import Waterfall
from yolore.structures.samples import Detections


def test_real_recording_has_expected_size_and_positions(unpack_dataset):
    waterfall = Waterfall(unpack_dataset("side-scan") / "wreck.xtf")
    assert waterfall.read_image().shape == (461, 2048, 3) and 60 < waterfall.read_image().mean() < 160
    assert waterfall.track.locate_sample(281, 0)[:2] == pytest.approx((-68.82817, 48.44571), abs=1e-5)
    assert waterfall.track.locate_sample(0, 0)[:2] == pytest.approx((-68.828, 48.4456), abs=1e-3)


def assert_read_within_limits(content, crs=None):
    """Assert that reading `content` stays within the time and memory limits of docs/sonar.md."""
    path = write_file("any.xtf", content)
    start = time.process_time()
    tracemalloc.start()
    try:
        with suppress(YoloreError):
            waterfall = Waterfall(path, crs)
            width, height = waterfall.size
            assert waterfall.read_image().shape == (height, width, 3)
            boxes = [[0, 0, 1, 1], [0, 0, width, height], [width - 1, height - 1, width, height]]
            json.dumps(
                locate_contacts(waterfall, Detections.from_unsorted(boxes, [1] * 3, ["a"] * 3)),
                allow_nan=False,
            )
        assert tracemalloc.get_traced_memory()[1] < 16e6 + 64 * len(content)
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 2 + 20e-6 * len(content)


def make_seed_recording(nav_units):
    """Return the bytes of a small recording, and the offset and size of each of its fields."""
    header, pings = parse_recording(write_recording(ping_count=4, target_ping=2, nav_units=nav_units))
    parts = [header]
    for ping, packet_type in zip(pings, (42, 107, 23, 3), strict=True):
        packet = pyxtf.XTFPacketClasses[packet_type]()
        packet.HeaderType, packet.NumBytesThisRecord = packet_type, ctypes.sizeof(packet)
        parts += [packet, ping]
        for channel, samples in zip(ping.ping_chan_headers, ping.data, strict=True):
            parts += [channel, samples.tobytes()]
    content, fields = b"", []
    for part in bytes(header)[:256], *header.ChanInfo, *parts[1:]:
        structure = type(part) if content else type(header)
        for name, *_ in (field for base in structure.__mro__ for field in vars(base).get("_fields_", ())):
            fields.append((len(content) + getattr(structure, name).offset, getattr(structure, name).size))
        content += bytes(part)
    return content, fields


EXTREME_FLOATS = [0, -1, 1e-40, 90, 3e38, -3e38, math.inf, math.nan]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("example_count", [100, pytest.param(2000, marks=pytest.mark.thorough)])
def test_mutated_recording_gives_a_result_or_a_user_error(example_count):
    seeds = {None: make_seed_recording(3), "EPSG:32631": make_seed_recording(0)}

    @settings(max_examples=example_count, derandomize=True, deadline=None)
    @given(st.randoms(use_true_random=True))
    def check_mutation(random):
        crs = random.choice(list(seeds))
        content, fields = bytearray(seeds[crs][0]), seeds[crs][1]
        for offset, size in random.sample(fields, random.choice([1, 4, 16, 64])):
            values = [random.randbytes(size), b"\xff" * size, random.randrange(9).to_bytes(size, "little")]
            if size in (4, 8):
                values += [struct.pack("<f" if size == 4 else "<d", random.choice(EXTREME_FLOATS))] * 3
            content[offset : offset + size] = random.choice(values)
        start, end = sorted(random.choices(range(len(content)), k=2))
        splices = [content, content[:end], content[:start] + content[end:], content[:end] + content[start:]]
        assert_read_within_limits(bytes(random.choice(splices)), crs)

    check_mutation()


def test_one_long_ping_does_not_enlarge_the_waterfall():
    header, pings = parse_recording(write_recording(ping_count=300))
    channel = pings[0].ping_chan_headers[0]
    channel.NumSamples = 128 * 1000
    long_ping = pack_channels(pings[0], (0, channel, pings[0].data[0].repeat(1000)))
    assert_read_within_limits(bytes(header) + long_ping + b"".join(map(pack_ping, pings[1:])))


def test_overlapping_false_packets_take_linear_time():
    false_header = struct.pack("<HBBHII2x", 0xFACE, 0, 0, 0xFFFF, 0, 100_001)
    assert_read_within_limits(
        Path(write_recording(ping_count=2)).read_bytes() + false_header * 4000 + bytes(100_000)
    )
