"""Converting a decoded video frame to the image that a player displays."""

import av
import cv2
import numpy as np
from av.video.frame import supported_np_pix_fmts
from av.video.reformatter import VideoReformatter

from yolore.datasets.scaling import Raster
from yolore.structures.samples import Array

_MAX_PIXEL_ASPECT = 8
"""A pixel aspect ratio above this, or below its inverse, is a corrupt header field."""


def _select_pixel_format(source_format: av.VideoFormat) -> str:
    """Return the format for `source_format`: grey or BGR, with 16 bits for deep sensor values."""
    # YUV of any depth is already scaled for display.
    if source_format.components[0].bits <= 8 or not (
        source_format.is_rgb or len(source_format.components) <= 2
    ):
        return "bgr24"
    if source_format.is_rgb:
        return "bgr48le"
    return source_format.name if source_format.name in supported_np_pix_fmts else "gray16le"


def _apply_display_matrix(values: Array, matrix: Array) -> Array:
    """Apply the 90-degree rotations and the mirroring of FFmpeg's 3 x 3 display `matrix` to `values`."""
    (x_scale, y_shear), (x_shear, y_scale) = matrix[:2, :2].tolist()
    if abs(y_shear) > abs(x_scale):
        values, x_scale, y_scale = cv2.transpose(values), x_shear, y_shear
    if x_scale < 0:
        values = cv2.flip(values, 1)
    return cv2.flip(values, 0) if y_scale < 0 else values


class FrameConverter:
    """Applies one stream's display orientation and pixel aspect ratio to its frames."""

    def __init__(self, pixel_aspect: float) -> None:
        """`pixel_aspect` is a stored pixel's width divided by its height."""
        self._pixel_aspect = pixel_aspect if 1 / _MAX_PIXEL_ASPECT <= pixel_aspect <= _MAX_PIXEL_ASPECT else 1
        self._reformatter = VideoReformatter()
        self._display_matrix: Array | None = None

    def read_display_matrix(self, frame: av.VideoFrame) -> None:
        """Take the stream's orientation from `frame`, unless an earlier frame has set it."""
        if self._display_matrix is None:
            side_data = frame.side_data.get("DISPLAYMATRIX")
            self._display_matrix = (
                np.frombuffer(bytes(side_data), np.int32).reshape(3, 3) if side_data else np.eye(3)
            )

    def convert_frame(self, frame: av.VideoFrame) -> Raster:
        """Return `frame` in its display orientation, with square pixels."""
        target_format = _select_pixel_format(frame.format)
        values: Array = self._reformatter.reformat(frame, format=target_format).to_ndarray()
        if (width := max(1, round(frame.width * self._pixel_aspect))) != frame.width:
            values = cv2.resize(values, (width, frame.height))
        if self._display_matrix is not None:
            values = _apply_display_matrix(values, self._display_matrix)
        return Raster(values)
