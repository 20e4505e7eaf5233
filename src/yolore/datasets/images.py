"""The image decoder shared by training, validation and prediction. Pixels are BGR uint8."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from yolore.datasets.scaling import Raster
from yolore.structures.preprocessing import DEFAULT_SCALING, MAX_PIXELS, Scaling
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError
from yolore.utils.files import write_bytes

_WRITABLE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
_UNSUPPORTED_SUFFIXES = {
    ".heic",
    ".heif",
    ".jxl",
    ".exr",
    ".dcm",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".raf",
}
IMAGE_SUFFIXES = frozenset({*_WRITABLE_SUFFIXES, *_UNSUPPORTED_SUFFIXES, ".jfif", ".avif", ".jp2"})
"""Image file suffixes.

A file with one of these is reported if it cannot be decoded, never silently skipped.
"""
TEXT_SUFFIXES = frozenset(
    {".txt", ".xml", ".json", ".ndjson", ".jsonl", ".csv", ".tsv", ".yaml", ".yml", ".md", ".names", ".cache"}
)
"""Suffixes of label, documentation and index files, which are never treated as images."""

_OPENCV_FORMATS = {"JPEG", "MPO", "PNG", "WEBP", "BMP", "PPM"}
# Pillow also recognises formats that it cannot decode, and runs an external program for PostScript.
_NON_IMAGE_FORMATS = {"BUFR", "GRIB", "HDF5", "MPEG", "EPS", "WMF", "IPTC", "IM", "IMT", "ICO", "ICNS", "CUR"}
_OPENCV_SIGNATURES = b"#?RADIANCE", b"#?RGBE", b"PF\n", b"P7\n"
"""The magic bytes of formats that OpenCV decodes and Pillow does not."""
_TIFF_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_JPEG_SIGNATURE = b"\xff\xd8"


class ImageHeader(NamedTuple):
    """The properties of an image that are available without decoding its pixels."""

    size: tuple[int, int]
    """Width and height, after EXIF rotation."""
    orientation: int = 1
    """The EXIF orientation, from 1 to 8."""
    format: str | None = None
    """Pillow's name for the format, or None if only OpenCV decodes it."""
    has_more_pages: bool = False


def _read_tiff_header(path: Path) -> ImageHeader:
    from yolore.datasets import tiff  # Imported on demand, to keep start-up fast.

    # Camera raw files are TIFF containers with a thumbnail first.
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise UnidentifiedImageError
    with tiff.open_tiff(path) as file:
        page = file.pages.first
        orientation = tiff.get_orientation(page)
        width, height = int(page.imagewidth), int(page.imagelength)
        size = (height, width) if orientation > 4 else (width, height)
        return ImageHeader(size, orientation, "TIFF", file.pages.is_multipage)


def _read_pillow_header(file: BinaryIO) -> ImageHeader:
    with Image.open(file) as image:
        if image.format in _NON_IMAGE_FORMATS:
            raise UnidentifiedImageError
        # The PNG override of `getexif` would decode the entire file to find trailing EXIF data.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        width, height = image.size
        if orientation in (5, 6, 7, 8):
            width, height = height, width
        # A camera's MPO file adds only previews and depth maps to its primary image.
        has_more_pages = image.format != "MPO" and getattr(image, "is_animated", False)
        return ImageHeader((width, height), orientation, image.format, has_more_pages)


def _decode_with_opencv(path: Path) -> Array:
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise YoloreError(f"{path}: truncated or damaged image")
    return pixels


def _make_pixel_limit_error(path: Path) -> YoloreError:
    return YoloreError(f"{path}: larger than the limit of {MAX_PIXELS:,} pixels")


def read_header(path: Path) -> ImageHeader:
    """Read the header of the image at `path`. The format is detected from the content, not the suffix.

    Raises `YoloreError` if the file is missing, is not a supported image, or exceeds `MAX_PIXELS`.
    """
    try:
        with path.open("rb") as file:
            signature = file.read(16)
            if signature.startswith(_TIFF_SIGNATURES):
                header = _read_tiff_header(path)
            elif signature.startswith(_OPENCV_SIGNATURES):
                header = ImageHeader(get_image_size(_decode_with_opencv(path)))
            else:
                header = _read_pillow_header(file)
    except Image.DecompressionBombError as error:
        raise _make_pixel_limit_error(path) from error
    except FileNotFoundError as error:
        raise YoloreError(f"{path}: no such image") from error
    except PermissionError as error:
        raise YoloreError(f"{path}: {error.strerror}") from error
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, struct.error) as error:
        if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise YoloreError(f"{path}: no decoder for {path.suffix}; convert it to JPEG or PNG") from error
        raise YoloreError(f"{path}: empty, truncated or not an image") from error
    if header.size[0] * header.size[1] > MAX_PIXELS:
        raise _make_pixel_limit_error(path)
    return header


def has_valid_header(path: Path) -> bool:
    """Return whether `read_header` accepts the file at `path`."""
    try:
        read_header(path)
    except YoloreError:
        return False
    return True


def is_image(path: Path) -> bool:
    """Return whether `path` has an image suffix, or content that the decoder recognises."""
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    return suffix not in TEXT_SUFFIXES and path.is_file() and has_valid_header(path)


def convert_pil_image(image: Image.Image) -> Raster:
    """Convert the Pillow `image` to a `Raster`, with its EXIF orientation applied."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith(("I", "F")):
        return Raster.from_array(np.asarray(upright))
    return Raster.from_array(np.asarray(upright.convert("RGB"))[..., ::-1])


@contextmanager
def _open_with_pillow(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise _make_pixel_limit_error(path) from error
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, IndexError, TypeError) as error:
        raise YoloreError(f"{path}: truncated or damaged image") from error


def decode_image(path: Path, page_index: int = 0) -> Raster:
    """Decode page `page_index` of `path`, with its EXIF orientation applied.

    The format selects the decoder: tifffile, OpenCV or Pillow. Raises `YoloreError` if decoding fails.
    """
    header = read_header(path)
    if header.format == "TIFF":
        from yolore.datasets import tiff

        with tiff.open_tiff(path) as file:
            return tiff.decode_page(file, path, page_index)
    if page_index == 0 and (header.format is None or header.format in _OPENCV_FORMATS):
        return Raster.from_array(_decode_with_opencv(path))
    with _open_with_pillow(path) as image:
        image.seek(page_index)
        return convert_pil_image(image)


def decode_later_pages(path: Path, stride: int) -> Iterator[tuple[int, Raster]]:
    """Yield the index and raster of every `stride`-th page or animation frame of `path`, except page 0."""
    if read_header(path).format == "TIFF":
        from yolore.datasets import tiff

        yield from tiff.decode_later_pages(path, stride)
        return
    with _open_with_pillow(path) as image:
        for index, page in enumerate(ImageSequence.Iterator(image)):
            if index and index % stride == 0:
                yield index, convert_pil_image(page)


def read_image(path: Path, scaling: Scaling = DEFAULT_SCALING) -> Array:
    """Return the image at `path` as (H, W, 3) BGR uint8, with its EXIF orientation applied.

    For a network input, `scaling` must be that model's setting. Raises `YoloreError` if decoding fails.
    """
    return decode_image(path).to_bgr8(scaling)


def read_checked_image(path: Path) -> Array:
    """Like `read_image`, for a `path` that `read_header` has accepted. A JPEG header is not parsed again."""
    with path.open("rb", buffering=0) as file:
        is_jpeg = file.read(2) == _JPEG_SIGNATURE
    if is_jpeg:
        return Raster.from_array(_decode_with_opencv(path)).to_bgr8(DEFAULT_SCALING)
    return read_image(path)


def encode_image(pixels: Array, suffix: str) -> bytes:
    """Encode the BGR `pixels` in the format of `suffix`. Raises `YoloreError` if it is not writable."""
    if suffix.lower() not in _WRITABLE_SUFFIXES:
        raise YoloreError(f"cannot write images as {suffix!r}; use .jpg or .png")
    _, content = cv2.imencode(suffix, pixels)
    return content.tobytes()


def write_image(path: Path, pixels: Array) -> None:
    """Write the BGR `pixels` to `path`, in the format of its suffix."""
    write_bytes(path, encode_image(pixels, path.suffix))


def compute_fitted_size(size: tuple[int, int], imgsz: int) -> tuple[int, int]:
    """Scale `size` (width, height) so that its long side is `imgsz`, preserving the aspect ratio."""
    scale = imgsz / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize_image(pixels: Array, size: tuple[int, int]) -> Array:
    """Resize `pixels` to `size` (width, height), or return `pixels` itself if it has that size.

    The interpolation is bilinear, to match the code that trains and deploys third-party checkpoints.
    """
    if get_image_size(pixels) == size:
        return pixels
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def get_image_size(pixels: Array) -> tuple[int, int]:
    """Return the width and height of the (H, W, ...) array `pixels`."""
    return pixels.shape[1], pixels.shape[0]
