"""Test images and pixel comparisons."""

import struct
import zlib

import numpy as np

from yolore.datasets.scaling import Raster

RGB_IMAGE = np.random.default_rng(0).integers(0, 256, (2, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)
GREY_IMAGE = np.linspace(0, 255, 32 * 64).reshape(32, 64).astype(np.uint8)
THERMAL_IMAGE = 29_315 + 6 * GREY_IMAGE.astype(np.uint16)


def scale_array(array, scaling="adaptive"):
    return Raster.from_array(array).to_bgr8(scaling)


def assert_pixels_close(actual, expected, tolerance=1):
    assert actual.shape == expected.shape
    assert np.abs(actual.astype(int) - expected).mean() <= tolerance


def make_empty_png(side):
    def make_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + make_chunk(b"IHDR", header)
        + make_chunk(b"IDAT", zlib.compress(b"\0" * 99))
        + make_chunk(b"IEND", b"")
    )
