"""All TIFF layouts, compressions and sample types decode to the same pixels."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.helpers import write_file
from support.images import GREY_IMAGE, RGB_IMAGE, assert_pixels_close

from yolore import YoloreError
from yolore.datasets.images import read_header, read_image
from yolore.inference.sources import find_sources

TIFF_PATH = Path("a.tif")


def write_and_read_rgb(values, scaling="adaptive", **options):
    tifffile.imwrite(TIFF_PATH, values, **options)
    return read_image(TIFF_PATH, scaling)[..., ::-1]


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw", "predictor": True},
        {"compression": "zlib", "tile": (16, 48)},
        {"compression": "zstd", "byteorder": ">"},
        {"compression": "packbits", "bigtiff": True},
        {"planarconfig": "separate"},
        {"planarconfig": "separate", "photometric": "minisblack"},
        {"planarconfig": "contig", "photometric": "minisblack"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("u2", 4095), ("i2", 4095), ("u4", 65535), ("f4", 1)]
)
def test_layouts_compressions_and_sample_types_decode_exactly(options, dtype, white):
    values = (RGB_IMAGE * (white / 255) + (white > 1) / 2).astype(dtype)
    if options.get("planarconfig") == "separate":
        values = np.moveaxis(values, 2, 0)
    assert_pixels_close(write_and_read_rgb(values, **{"photometric": "rgb"} | options), RGB_IMAGE, 0)
    assert read_header(TIFF_PATH).size == (64, 32)


def test_lossy_colour_spaces_decode_approximately():
    assert_pixels_close(write_and_read_rgb(RGB_IMAGE, compression="jpeg", tile=(16, 16)), RGB_IMAGE, 2)
    for mode, compression in ("YCbCr", "tiff_lzw"), ("RGB", "jpeg"), ("LAB", None), ("CMYK", "tiff_lzw"):
        Image.fromarray(RGB_IMAGE).convert(mode).save(TIFF_PATH, compression=compression)
        assert_pixels_close(read_image(TIFF_PATH)[..., ::-1], RGB_IMAGE, 3)
    cv2.imwrite(
        TIFF_PATH,
        RGB_IMAGE.astype(np.float32) / 255,
        [cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_SGILOG],
    )
    assert_pixels_close(read_image(TIFF_PATH), RGB_IMAGE, 3)


@pytest.mark.parametrize(("mode", "compression"), [("P", "tiff_lzw"), ("1", "group4"), ("LA", None)])
def test_palette_bilevel_and_grey_alpha_modes_match_pillow(mode, compression):
    image = Image.fromarray(RGB_IMAGE).convert(mode)
    image.save(TIFF_PATH, compression=compression)
    assert_pixels_close(read_image(TIFF_PATH)[..., ::-1], np.asarray(image.convert("RGB")), 0)


@pytest.mark.parametrize("bits", [4, 8, 12, 16])
def test_min_is_white_samples_are_inverted(bits):
    values = ((255 - GREY_IMAGE) * ((2**bits - 1) / 255)).round().astype("u1" if bits <= 8 else "u2")
    pixels = write_and_read_rgb(values, photometric="miniswhite", bitspersample=bits)
    assert_pixels_close(pixels[..., 0], GREY_IMAGE, 5 if bits == 4 else 0)


@pytest.mark.parametrize("kind", ["assocalpha", "unassalpha", "unspecified"])
def test_fourth_band_does_not_change_the_colours(kind):
    assert_pixels_close(
        write_and_read_rgb(np.dstack([RGB_IMAGE, GREY_IMAGE]), photometric="rgb", extrasamples=[kind]),
        RGB_IMAGE,
        0,
    )


def test_unused_bands_are_reported_once(capfd):
    for _ in range(2):
        assert_pixels_close(
            write_and_read_rgb(
                np.dstack([RGB_IMAGE, RGB_IMAGE]), photometric="minisblack", planarconfig="contig"
            ),
            RGB_IMAGE,
            0,
        )
    assert capfd.readouterr().err.count("6 bands, the first three are used") == 1


@pytest.mark.parametrize(
    ("dtype", "no_data"), [("u2", 65535), ("u2", 9999), ("i2", 32767), ("f4", 3.4e38), ("f8", -1.7e308)]
)
def test_tagged_no_data_is_black_and_excluded_from_scaling(dtype, no_data):
    values = (GREY_IMAGE * (4095 / 255)).astype(dtype)
    values[:, :8] = no_data
    pixels = write_and_read_rgb(values, extratags=[(42113, "s", 0, str(no_data))])
    assert_pixels_close(pixels[:, 8:, 0], GREY_IMAGE[:, 8:], 0.1)
    assert not pixels[:, :8].any()


def test_later_pages_are_decoded_and_overviews_are_skipped():
    with tifffile.TiffWriter(TIFF_PATH) as writer:
        for subfile_type in 0, 1, 0:
            writer.write(
                RGB_IMAGE.astype(np.uint16) * 257, compression="zstd", subfiletype=subfile_type, metadata=None
            )
    frames = list(find_sources([TIFF_PATH])[0].read_frames())
    assert [frame.index for frame in frames] == [0, 2]
    assert_pixels_close(frames[1].read()[..., ::-1], RGB_IMAGE, 0)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "tile": (16, 16)}], ids=str)
def test_truncated_tiff_is_reported(options):
    tifffile.imwrite(TIFF_PATH, RGB_IMAGE, **options)
    content = TIFF_PATH.read_bytes()
    for length in 6, 40, len(content) - 40:
        with pytest.raises(YoloreError, match=r"truncated\.tif: .*truncated"):
            read_image(write_file("truncated.tif", content[:length]))


@pytest.mark.parametrize(("shape", "limit"), [((14_000, 14_000), "pixels"), ((4000, 4000, 200), "samples")])
def test_oversized_tiff_is_rejected_before_decoding(shape, limit):
    bands = {"planarconfig": "contig"} if len(shape) == 3 else {}
    tifffile.imwrite(
        TIFF_PATH, np.zeros((1, 1, *shape[2:]), "u1"), photometric="minisblack", metadata=None, **bands
    )
    with tifffile.TiffFile(TIFF_PATH, mode="r+") as file:
        for name in "ImageWidth", "ImageLength":
            file.pages.first.tags[name].overwrite(shape[0])
    with pytest.raises(YoloreError, match=rf"limit of [\d,]+ {limit}"):
        read_image(TIFF_PATH)
