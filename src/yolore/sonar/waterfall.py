"""A recording as an image: one row per ping, with port on the left and the first ping at the top."""

import array
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from yolore.datasets.crops import compute_tile_windows
from yolore.sonar.fixes import Fix, NavigationRecord, to_table
from yolore.sonar.navigation import Track
from yolore.sonar.xtf import Recording
from yolore.structures.samples import Array
from yolore.utils.console import warn

_SAMPLED_PINGS = 512
_WHITE_QUANTILE = 0.995
_GAMMA = 0.5
_MAX_SIDE_WIDTH = 2**15
_MAX_WIDTH_RATIO = 4
"""The maximum ratio of the side width to the mean ping length, which limits the effect of an outlier."""


class Waterfall:
    """A recording's image. One pass reads the navigation and amplitude range; later ones stream pixels."""

    def __init__(self, path: Path, crs: str | None = None, with_track: bool = True) -> None:
        """Scan the recording `path`, or raise `YoloreError`.

        `with_track` also computes `track`, for which `crs` is the projection of positions in metres.
        """
        self.path = path
        self.side_width = 0
        """The width of one side, in pixels."""
        self._recording = Recording(path)
        fixes = array.array("d")
        records = array.array("d")
        total_width = 0
        sampled_pings: list[Array] = []
        sampling_stride = 1
        for index, ping in enumerate(self._recording.read_pings(records.extend)):
            fixes.extend(ping.fix)
            self.side_width = max(self.side_width, len(ping.port), len(ping.starboard))
            total_width += max(len(ping.port), len(ping.starboard))
            if index % sampling_stride == 0:
                sampled_pings.append(np.concatenate([ping.port[::4], ping.starboard[::4]]))
            if len(sampled_pings) > _SAMPLED_PINGS:
                sampled_pings = sampled_pings[::2]
                sampling_stride *= 2
        for message in self._recording.list_warnings():
            warn(f"{path}: {message}")
        fix_table = to_table(fixes, Fix._fields)
        self.side_width = min(
            self.side_width, _MAX_SIDE_WIDTH, _MAX_WIDTH_RATIO * total_width // len(fix_table)
        )
        self.size = 2 * self.side_width, len(fix_table)
        """Width and height."""
        amplitudes = np.nan_to_num(np.concatenate(sampled_pings), posinf=0, neginf=0).clip(min=0)
        self._white_level = float(np.quantile(amplitudes, _WHITE_QUANTILE)) or 1.0
        if with_track:
            self.track = Track(fix_table, to_table(records, NavigationRecord._fields), self._recording, crs)
            if self.track.dropped_count:
                warn(f"{path}: fixes dropped as out of range or off the track: {self.track.dropped_count:,}")

    def read_rows(self) -> Iterator[Array]:
        """Yield each ping's grey levels: the square root of its amplitudes over their 99.5th percentile."""
        for ping in self._recording.read_pings():
            sides = [cv2.resize(side[None], (self.side_width, 1))[0] for side in (ping.port, ping.starboard)]
            level = np.nan_to_num(np.concatenate(sides)).clip(0, self._white_level) / self._white_level
            yield (255 * level**_GAMMA).round().astype(np.uint8)

    def read_strips(self, height: int, overlap: bool = True) -> Iterator[tuple[int, Array]]:
        """Yield the top row index and the (H, W, 3) BGR pixels of each strip of `height` pings.

        With `overlap`, consecutive strips overlap as tiles do.
        """
        ping_count = self.size[1]
        if overlap:
            spans = [(top, bottom) for _, top, _, bottom in compute_tile_windows((1, ping_count), height)]
        else:
            spans = [(top, min(top + height, ping_count)) for top in range(0, ping_count, height)]
        rows = self.read_rows()
        recent_rows: deque[Array] = deque(maxlen=height)
        read_row_count = 0
        for top, bottom in spans:
            recent_rows.extend(islice(rows, bottom - read_row_count))
            read_row_count = bottom
            grey_pixels = np.stack(list(recent_rows)[-(bottom - top) :])
            yield top, cv2.cvtColor(grey_pixels, cv2.COLOR_GRAY2BGR)

    def resolve_tile_size(self, tile: int | None) -> int:
        """Return the tile size in pixels: `tile`, or the width of one side if it is None."""
        return tile or self.side_width

    def read_tiles(self, tile: int) -> Iterator[tuple[int, int, Array]]:
        """Yield the left, top and pixels of each tile of size `tile`, in the order that prediction uses."""
        for top, strip in self.read_strips(tile):
            for left, _, right, _ in compute_tile_windows((self.size[0], len(strip)), tile):
                yield left, top, strip[:, left:right]

    def read_image(self) -> Array:
        """Return the whole recording as (H, W, 3) BGR pixels."""
        _, pixels = next(self.read_strips(self.size[1]))
        return pixels
