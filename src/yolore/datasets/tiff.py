"""TIFF pages as rasters: any layout, compression and sample type that `tifffile` decodes."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from yolore.datasets.scaling import Raster
from yolore.structures.preprocessing import MAX_PIXELS
from yolore.structures.samples import Array
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, get_first_line

_MAX_SAMPLES = 5 * MAX_PIXELS
_GREY_OR_RGB = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB


@contextmanager
def open_tiff(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open `path`. A decoding error inside the block is converted to a `YoloreError` that names the file."""
    try:
        with tifffile.TiffFile(path) as tiff:
            yield tiff
    except YoloreError:
        raise
    except Exception as error:  # Malformed tags and each codec raise unrelated exception types.
        raise YoloreError(
            f"{path}: truncated, damaged or unsupported TIFF ({get_first_line(error)})"
        ) from error


def get_orientation(page: TiffPage) -> int:
    """Return the orientation of `page`, from 1 to 8 as in EXIF."""
    orientation = page.tags.valueof("Orientation", 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _apply_orientation(values: Array, orientation: int) -> Array:
    if orientation > 4:
        values = values.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return values[::row_step, ::column_step]


def _validate_page(page: TiffPage, path: Path) -> None:
    if page.imagewidth * page.imagelength > MAX_PIXELS:
        raise YoloreError(f"{path}: larger than the limit of {MAX_PIXELS:,} pixels")
    if max(page.size, page.tilewidth * page.tilelength * page.samplesperpixel) > _MAX_SAMPLES:
        raise YoloreError(
            f"{path}: its {page.samplesperpixel} bands exceed the limit of {_MAX_SAMPLES:,} samples"
        )
    # tifffile fills segments past the end of the file with zeros.
    if not page.size or np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
        raise YoloreError(f"{path}: truncated or damaged image")


@functools.cache
def _warn_of_unused_bands(directory: Path, band_count: int, used_count: int) -> None:
    """Warn that only `used_count` of `band_count` bands are read, once for each `directory`."""
    usage = "the first three are used, as red, green and blue" if used_count == 3 else "the first is used"
    warn(f"{directory}: of its TIFF files' {band_count} bands, {usage}")


def _convert_colour_space(page: TiffPage, path: Path, index: int) -> Raster:
    """Decode CMYK, CIELAB, YCbCr or LogLuv, which tifffile does not convert to RGB."""
    if page.photometric in (PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV):
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        _, (values,) = cv2.imdecodemulti(np.fromfile(path, np.uint8), flags, range=(index, index + 1))
        return Raster(values)
    with Image.open(path) as image:
        image.seek(index)
        return Raster(np.asarray(image.convert("RGB"))[..., ::-1])


def decode_page(tiff: tifffile.TiffFile, path: Path, index: int) -> Raster:
    """Decode page `index` of `tiff`, which was opened from `path`, with its orientation applied.

    Of three or more bands, the first three are read as RGB. Alpha is ignored.
    """
    page = tiff.pages[index].aspage()
    _validate_page(page, path)
    is_jpeg_colour = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_jpeg_colour &= page.planarconfig == tifffile.PLANARCONFIG.CONTIG
    if page.photometric not in (*_GREY_OR_RGB, PHOTOMETRIC.PALETTE) and not is_jpeg_colour:
        return _convert_colour_space(page, path, index)

    # The axes are planar bands, depth, height, width and interleaved bands.
    stored_values = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    bands = _apply_orientation(
        np.moveaxis(stored_values, 0, -1).reshape(*stored_values.shape[1:3], -1), get_orientation(page)
    )
    if page.photometric == PHOTOMETRIC.PALETTE:
        colormap = np.asarray(page.colormap)
        palette = colormap >> 8 if colormap.max() > 255 else colormap  # Some writers store 8-bit entries.
        return Raster(palette[::-1].T.astype(np.uint8).take(bands[..., 0], axis=0))

    band_count = bands.shape[2] - sum(kind != EXTRASAMPLE.UNSPECIFIED for kind in page.extrasamples)
    used_count = 3 if bands.shape[2] >= 3 else 1
    if band_count > used_count:
        _warn_of_unused_bands(path.absolute().parent, band_count, used_count)
    values = bands[..., 2::-1] if used_count == 3 else bands[..., 0]
    if values.dtype.kind == "c":  # Radar data, which is displayed by its magnitude.
        values = np.abs(values)
    elif values.dtype.kind in "bu" and values.itemsize == 1 and page.bitspersample != 8:
        maxima = 2 ** np.atleast_1d(page.bitspersample)[2::-1] - 1
        values = (values * (255 / maxima)).round().astype(np.uint8)
    no_data = page.tags.valueof("GDAL_NODATA")
    is_white_zero = page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE
    return Raster(values, float(no_data.replace(",", ".")) if no_data else None, is_white_zero)


def decode_later_pages(path: Path, stride: int) -> Iterator[tuple[int, Raster]]:
    """Yield the index and raster of every `stride`-th page of `path`, except page 0, overviews and masks."""
    with open_tiff(path) as tiff:
        for index in range(stride, len(tiff.pages), stride):
            page = tiff.pages[index].aspage()
            if not (page.is_reduced or page.is_mask):
                yield index, decode_page(tiff, path, index)
