"""Decoding images of every supported format, orientation and bit depth."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from support.helpers import CPU, make_test_sample, write_file, write_test_image
from support.images import GREY_IMAGE, RGB_IMAGE, assert_pixels_close, make_empty_png, scale_array
from support.labels import DOG_OBJECTS, VOC_XML, read_objects, write_files

from yolore import YoloreError
from yolore.datasets.images import convert_pil_image, read_header, read_image
from yolore.structures.preprocessing import Preprocessing
from yolore.training.data.image_cache import ImageCache


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_all_decoders_apply_exif_orientation(orientation, suffix):
    exif, path = Image.Exif(), Path(f"a.{suffix}")
    exif[274] = orientation
    Image.fromarray(RGB_IMAGE).save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    size = read_header(path)[0]
    assert size == ((32, 64) if orientation > 4 else (64, 32))
    assert_pixels_close(read_image(path)[..., ::-1], expected)
    with Image.open(path) as image:
        assert_pixels_close(convert_pil_image(image).to_bgr8("adaptive")[..., ::-1], expected)
    assert_pixels_close(
        ImageCache([make_test_sample([], [], path=path, size=size)], Preprocessing(64), CPU)
        .get_pixels(0)
        .reshape(expected.shape),
        expected,
    )


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[
            ("L", "a.png"),
            ("LA", "a.png"),
            ("1", "a.png"),
            ("P", "a.png"),
            ("RGBA", "a.png"),
            ("CMYK", "a.jpg"),
        ],
        *[("CMYK", "a.tif"), ("RGB", "a.JPG"), ("RGB", "a.bmp"), ("RGB", "a.webp"), ("RGB", "照片 é.png")],
    ],
)
def test_read_image_supports_colour_modes_and_file_names(mode, name):
    Image.fromarray(RGB_IMAGE).convert(mode).save(name)
    with Image.open(name) as image:
        assert_pixels_close(read_image(Path(name))[..., ::-1], np.asarray(image.convert("RGB")), 2)


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_high_bit_depth_images_use_the_full_output_range(bits, suffix):
    values = (GREY_IMAGE * ((2**bits - 1) / 255)).round().astype(np.uint16)
    values[0, 0] = 65535  # A single saturated pixel must not affect the scaling.
    cv2.imwrite(path := f"a.{suffix}", values)
    assert_pixels_close(read_image(Path(path))[..., 0], GREY_IMAGE, 0.2)
    with Image.open(path) as image:
        assert np.array_equal(convert_pil_image(image).to_bgr8("adaptive"), read_image(Path(path)))
    assert np.array_equal(scale_array(values), read_image(Path(path)))


@pytest.mark.parametrize(("black", "white"), [(-40, -2), (-30, 10), (0, 0.01), (0, 3)])
def test_decibel_and_low_magnitude_floats_are_stretched(black, white):
    values = (black + GREY_IMAGE / 255 * (white - black)).astype(np.float32)
    values[:, :2] = np.nan, -9999
    Image.fromarray(values).save("a.tif")
    assert_pixels_close(read_image(Path("a.tif"))[:, 2:, 0], GREY_IMAGE[:, 2:])
    assert not read_image(Path("a.tif"))[:, :2].any()


def test_read_image_decodes_three_band_float_tiff():
    cv2.imwrite("a.tif", RGB_IMAGE.astype(np.float32) / 255, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    assert_pixels_close(read_image(Path("a.tif")), RGB_IMAGE, 0)


def test_trailing_bytes_are_ignored_and_truncation_is_reported():
    Image.fromarray(RGB_IMAGE).save("complete.jpg")
    content = Path("complete.jpg").read_bytes()
    assert np.array_equal(
        read_image(write_file("trailing.jpg", content + b"trailer" * 9)), read_image(Path("complete.jpg"))
    )
    for length in 0, 100, len(content) - 60:
        with pytest.raises(YoloreError, match=r"truncated\.jpg: .*truncated"):
            read_image(write_file("truncated.jpg", content[:length]))


@pytest.mark.parametrize("side", [13_100, 60_000])
def test_oversized_image_is_rejected_before_decoding(side):
    with pytest.raises(YoloreError, match=r"huge\.png: larger than the limit of 170,000,000 pixels"):
        read_image(write_file("huge.png", make_empty_png(side)))


@pytest.mark.parametrize("name", ["a.avif", "a.gif", "a.jp2", "a.tga", "a.jpe", "a.pbm", "a.dat", "a"])
def test_any_decodable_file_counts_as_an_image(name):
    is_known_suffix = name[2:] in ("avif", "gif", "jp2", "tga", "jpe", "pbm")
    write_test_image(f"d/{name}", **({} if is_known_suffix else {"format": "PNG"}))
    assert read_objects(write_files({"a.xml": VOC_XML})) == DOG_OBJECTS
