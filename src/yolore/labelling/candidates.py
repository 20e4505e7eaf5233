"""Candidate images for labelling: still images, video frames and sonar waterfall tiles."""

import hashlib
import os
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolore.datasets.images import encode_image, read_header
from yolore.inference.output_paths import assign_output_paths
from yolore.inference.predictor import Predictor
from yolore.inference.skip_log import SkipLog
from yolore.inference.sources import MediaSource
from yolore.structures.preprocessing import DEFAULT_SCALING
from yolore.structures.samples import Array, Detections
from yolore.utils.errors import YoloreError
from yolore.utils.hardware import count_available_cores, prefetch_map

_MAX_STEM_BYTES = 200
"""Leaves room for a frame index within the 255 bytes of a file name."""
_FILE_KEY_PREFIX = "file:"


def _compute_source_key(source: MediaSource) -> str:
    """Return a digest of the name of `source` and of its first bytes, which changes if a file is replaced."""
    digest = hashlib.sha256(os.fsencode(source.name))
    with suppress(OSError):
        if source.pixels is None and Path(source.name).is_file():
            with Path(source.name).open("rb") as file:
                digest.update(file.read(2**16))
            return _FILE_KEY_PREFIX + digest.hexdigest()[:16]
    return digest.hexdigest()[:16]


@dataclass
class CandidateImage:
    """An image that may enter the data set. Its pixels are decoded on first access."""

    stem: str
    """The output file's stem, unique within the stream."""
    source: MediaSource
    source_key: str
    """Identifies the source across runs."""
    frame_index: int
    """The index of a frame, or of a tile's first ping."""
    read_pixels: Callable[[], Array]
    left: int = 0
    """The index of a tile's first column."""

    @cached_property
    def key(self) -> str:
        """Identifies the image across runs. It includes a checksum of the pixels if the source is no file."""
        key = f"{self.source_key}/{self.frame_index}/{self.left}"
        if not self.source_key.startswith(_FILE_KEY_PREFIX):
            with suppress(YoloreError):  # The error is reported at the next access to `pixels`.
                key += f"/{zlib.crc32(self.pixels.tobytes()):x}"
        return key

    @cached_property
    def pixels(self) -> Array:
        """(H, W, 3) BGR."""
        return self.read_pixels()

    def encode_file(self) -> tuple[str, bytes]:
        """Return a suffix and the file's content: 8-bit with no EXIF rotation, which all tools read alike."""
        if self.source.kind in ("video", "live"):
            return ".jpg", encode_image(self.pixels, ".jpg")
        if self.source.kind == "image" and self.source.pixels is None and self.frame_index == 0:
            path = Path(self.source.name)
            header = read_header(path)
            if header.format in ("JPEG", "MPO"):
                is_upright = header.orientation == 1
                return ".jpg", path.read_bytes() if is_upright else encode_image(self.pixels, ".jpg")
        return ".png", encode_image(self.pixels, ".png")


class LabelledCandidate(NamedTuple):
    image: CandidateImage
    detections: Detections


def _make_unique_stems(sources: Sequence[MediaSource]) -> dict[str, str]:
    """Map each source's name to a file stem. It includes the directories, as labelling tools show none."""
    stems = {}
    used_stems = {"classes", "labels"}  # A label file with such a stem would be read as a list of classes.
    for source_name, path in assign_output_paths([source.name for source in sources]).items():
        full_stem = "_".join(path.with_suffix("").parts)
        stem = full_stem.encode(errors="replace")[-_MAX_STEM_BYTES:].decode(errors="ignore").lstrip(".#")
        stem = "_".join(stem.split()) or "image"
        while stem.casefold() in used_stems:
            stem = f"{stem}_{len(used_stems)}"
        used_stems.add(stem.casefold())
        stems[source_name] = stem
    return stems


class CandidateStream:
    """Iterates over the sources' images in order, each with the model's detections.

    An unreadable input is skipped with a warning, and its error is recorded in `skip_log`.
    """

    def __init__(
        self,
        sources: Sequence[MediaSource],
        predictor: Predictor | None,
        stride: int,
        tile: int | None,
        seen_keys: Collection[str] = (),
    ) -> None:
        """Prepare the stream, without opening any source.

        Args:
            sources: The inputs. Repeated names are read once.
            predictor: The model, or None to give every image no detections.
            stride: Every `stride`th frame, still image or tile is read.
            tile: The tile size for sonar recordings, in pixels, if there is no `predictor`.
            seen_keys: The `CandidateImage.key`s to skip.
        """
        self._seen_keys = seen_keys
        self._stems = _make_unique_stems(sources)
        self._sources = list({source.name: source for source in sources}.values())
        self._predictor = predictor
        self._stride = stride
        self._tile = predictor.preprocessing.tile if predictor else tile
        self._scaling = predictor.preprocessing.scaling if predictor else DEFAULT_SCALING
        self.skip_log = SkipLog()

    def _read_frames(self, source: MediaSource) -> Iterator[CandidateImage]:
        source_key = _compute_source_key(source)
        for frame in source.read_frames(self._stride, self._scaling):
            stem = self._stems[source.name]
            if source.kind != "image" or frame.index:
                stem = f"{stem}_{frame.index:06}"
            yield CandidateImage(stem, source, source_key, frame.index, frame.read)

    def _detect_objects(
        self, images: Iterator[CandidateImage], predictor: Predictor | None, is_live: bool = False
    ) -> Iterator[LabelledCandidate]:
        def decode_image(image: CandidateImage) -> tuple[CandidateImage, Array | YoloreError]:
            try:
                return image, image.pixels
            except YoloreError as error:
                return image, error

        images = (image for image in images if image.key not in self._seen_keys)
        if predictor is None:
            for image, pixels in prefetch_map(decode_image, images, count_available_cores()):
                if isinstance(pixels, YoloreError):
                    self.skip_log.add_error(pixels)
                else:
                    yield LabelledCandidate(image, Detections.from_unsorted())
            return
        for image, prediction in predictor.predict_stream(
            images, lambda image: image.pixels, is_live=is_live
        ):
            if isinstance(prediction, YoloreError):
                self.skip_log.add_error(prediction)
            else:
                yield LabelledCandidate(image, prediction.detections)

    def _label_tiles(self, source: MediaSource) -> Iterator[LabelledCandidate]:
        from yolore.sonar.waterfall import Waterfall  # It needs the sonar extra.

        try:
            waterfall = Waterfall(Path(source.name), with_track=False)
        except YoloreError as error:
            self.skip_log.add_error(error)
            return
        tile = waterfall.resolve_tile_size(self._tile)
        stem = self._stems[source.name]
        source_key = _compute_source_key(source)
        images = (
            CandidateImage(
                f"{stem}_y{top:07}_x{left:05}",
                source,
                source_key,
                top,
                partial(np.ascontiguousarray, pixels),
                left,
            )
            for left, top, pixels in islice(waterfall.read_tiles(tile), 0, None, self._stride)
        )
        yield from self._detect_objects(images, self._predictor.with_tile(tile) if self._predictor else None)

    def __iter__(self) -> Iterator[LabelledCandidate]:
        still_images = [source for source in self._sources if source.kind == "image"]
        excluded_names = {source.name for index, source in enumerate(still_images) if index % self._stride}
        selected_sources = (source for source in self._sources if source.name not in excluded_names)
        for kind, group in groupby(selected_sources, lambda source: source.kind):
            sources = list(group)
            if kind == "recording":
                for source in sources:
                    yield from self._label_tiles(source)
            else:
                images = (image for source in sources for image in self._read_frames(source))
                yield from self._detect_objects(images, self._predictor, is_live=kind == "live")
        self.skip_log.raise_connection_error()
