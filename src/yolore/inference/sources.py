"""The inputs of `predict`: images, directories, globs, videos, cameras, streams, arrays and PIL images."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from yolore.datasets import file_tree, images
from yolore.datasets.scaling import Raster
from yolore.inference.frames import RECONNECT_TIMEOUT, ConnectionLostError, Frame
from yolore.structures.preprocessing import DEFAULT_SCALING, Scaling
from yolore.utils.downloads import download_file, is_http
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.privacy import is_url, strip_credentials

_RECORDING_SUFFIX = ".xtf"
_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ts", ".mts"),
    *(".mjpg", ".mjpeg"),
}
"""Suffixes that imply a video. Any other file is a video if the decoder finds a frame in it."""


@dataclass(frozen=True)
class MediaSource:
    """One image, video, live stream or sonar recording."""

    name: str
    """The name in results and messages. It contains no credentials."""
    kind: Literal["image", "video", "live", "recording", "unknown"]
    pixels: Raster | None = field(default=None, repr=False)
    """The content of an image that has no local file."""
    address: str = field(default="", repr=False)
    """The path, URL or camera index that the decoder opens, for a video or a live source."""

    def read_frames(
        self,
        frame_stride: int = 1,
        scaling: Scaling = DEFAULT_SCALING,
        reconnect_timeout: float = RECONNECT_TIMEOUT,
    ) -> Iterator[Frame]:
        """Yield the source's images. Of a video or animation, every `frame_stride`-th frame is yielded.

        `scaling` is the model's conversion of deep samples to 8 bits. If a live source is lost for
        `reconnect_timeout` seconds, the last frame's `read` raises `ConnectionLostError`.
        """
        if self.kind in ("video", "live"):
            yield from self._read_video_frames(frame_stride, scaling, reconnect_timeout)
        elif self.kind != "image":
            yield self._create_error_frame(0, "neither an image nor a video")
        elif self.pixels is not None:
            yield Frame(self.name, 0, partial(self.pixels.to_bgr8, scaling))
        else:
            yield Frame(self.name, 0, partial(images.read_image, Path(self.name), scaling))
            if _has_more_pages(Path(self.name)):
                yield from self._read_later_pages(frame_stride, scaling)

    def _create_error_frame(self, frame_index: int, cause: str) -> Frame:
        return Frame.from_error(self.name, frame_index, YoloreError(f"{self.name}: {cause}"))

    def _read_later_pages(self, frame_stride: int, scaling: Scaling) -> Iterator[Frame]:
        page_index = 0
        try:
            for page_index, raster in images.decode_later_pages(Path(self.name), frame_stride):
                yield Frame(self.name, page_index, partial(raster.to_bgr8, scaling))
        except YoloreError as error:
            yield Frame.from_error(self.name, page_index, YoloreError(f"{error}, after page {page_index}"))

    def _read_video_frames(
        self, frame_stride: int, scaling: Scaling, reconnect_timeout: float
    ) -> Iterator[Frame]:
        from yolore.inference.video.live import read_live_source
        from yolore.inference.video.reader import DecodeFailure, read_video_file

        if self.kind == "live":
            items = read_live_source(self.name, self.address, frame_stride, reconnect_timeout)
            cause = "no such camera or stream"
        else:
            items = read_video_file(Path(self.address))
            cause = "empty, truncated or not a video"
        frame_index = -1
        try:
            with closing(items):
                for item in items:
                    frame_index = item.frame_index
                    if isinstance(item, DecodeFailure):
                        yield self._create_error_frame(frame_index, item.cause)
                    elif frame_index % frame_stride == 0:
                        read = partial(np.asarray, item.convert().to_bgr8(scaling))
                        yield Frame(self.name, frame_index, read, item.time, item.duration)
        except ConnectionLostError as error:
            yield Frame.from_error(self.name, frame_index + 1, error)
        except YoloreError as error:
            yield self._create_error_frame(frame_index + 1, f"{cause} ({error})")
        else:
            if frame_index < 0:
                yield self._create_error_frame(0, cause)


def _has_more_pages(path: Path) -> bool:
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return False
    try:
        return images.read_header(path).has_more_pages
    except YoloreError:  # The error is reported when the first page is read.
        return False


def _create_file_source(path: Path) -> MediaSource:
    suffix = path.suffix.lower()
    if suffix == _RECORDING_SUFFIX:
        return MediaSource(str(path), "recording")
    is_animated_gif = suffix == ".gif" and _has_more_pages(path)
    if suffix not in _VIDEO_SUFFIXES and not is_animated_gif:
        if images.is_image(path):
            return MediaSource(str(path), "image")
        from yolore.inference.video.reader import is_video

        if not (path.is_file() and is_video(path)):
            return MediaSource(str(path), "unknown")
    return MediaSource(str(path), "video", address=str(path.absolute()))


def _create_url_source(url: str) -> MediaSource:
    name = strip_credentials(url)
    remote_path = Path(name.partition("?")[0])
    if not is_http(url) or remote_path.suffix.lower() not in images.IMAGE_SUFFIXES:
        return MediaSource(name, "live", address=url)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / f"image{remote_path.suffix}"
        download_file(url, path)
        try:
            return MediaSource(name, "image", images.decode_image(path))
        except YoloreError as error:
            raise YoloreError(str(error).replace(str(path), name)) from error


def _expand_source(text: str) -> list[MediaSource]:
    if is_url(text):
        return [_create_url_source(text)]
    path = Path(text).expanduser()
    if path.is_file():
        return [_create_file_source(path)]
    if path.is_char_device() or (text.isdigit() and not path.exists()):
        return [MediaSource(text, "live", address=text)]
    matches = [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    files = dict.fromkeys(
        file for match in matches for file in (file_tree.walk_files(match) if match.is_dir() else [match])
    )
    # Text files in an image directory are labels and notes, so they are skipped without a warning.
    sources = [_create_file_source(file) for file in files if file.suffix.lower() not in images.TEXT_SUFFIXES]
    if not sources:
        cause = "contains no images, videos or recordings" if path.is_dir() or files else "no such file"
        raise YoloreError(f"{text}: {cause}")
    return sources


def find_sources(items: Iterable[Any]) -> list[MediaSource]:
    """Return the sources that `items` refer to. Raises `YoloreError` if an item matches nothing.

    Each item is a file, a directory, a glob, a URL, a camera index, a BGR array or a PIL image.
    """
    sources = []
    for index, item in enumerate(items):
        if isinstance(item, np.ndarray):
            # A caller may reuse its buffer before the results are read.
            sources.append(MediaSource(f"image{index}", "image", Raster.from_array(np.array(item))))
        elif isinstance(item, Image.Image):
            sources.append(MediaSource(f"image{index}", "image", images.convert_pil_image(item)))
        elif isinstance(item, int):
            sources += _expand_source(str(item))
        elif isinstance(item, str | os.PathLike) and os.fspath(item):
            sources += _expand_source(os.fspath(item))
        else:
            kind = "an empty string" if item == "" else f"a {type(item).__name__}"
            raise YoloreError(f"cannot predict on {kind}; pass a path, a BGR array or a PIL image")
    if not sources:
        raise YoloreError(f"{format_option('source')} is empty")
    return sources


def are_loop_frames(sources: Sequence[MediaSource]) -> bool:
    """Return whether `sources` may be the next frames of a caller's loop: arrays, or a single image file."""
    are_images = all(source.kind == "image" for source in sources)
    return are_images and (len(sources) == 1 or all(source.pixels for source in sources))
