"""The orientation, pixel aspect and bit depth of decoded frames."""

import struct
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.helpers import write_file
from support.toy_onnx import write_color_detector
from support.videos import RED_CELL_IMAGE, write_opencv_video, write_timed_video

import yolore
from yolore.inference.sources import find_sources


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@pytest.mark.parametrize(
    ("aspect", "degrees", "is_mirrored"),
    [(2, 0, False), (0.5, 0, True), (2, 90, False), (1, -90, True), (1, 180, False)],
)
def test_pixel_aspect_and_display_matrix_are_applied(model, aspect, degrees, is_mirrored):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    (result,) = model.predict(write_timed_video("v.mp4", "libx264", [0], configure=configure))
    rotated = np.rot90(cv2.resize(RED_CELL_IMAGE, (int(64 * aspect), 64)), degrees // 90)
    expected = rotated[:, ::-1] if is_mirrored else rotated
    assert result.orig_shape == expected.shape[:2]
    assert np.abs(result.orig_img.astype(int) - expected).mean() < 1.5


def test_mp4_track_rotation_is_applied_to_the_annotated_video(model):
    content = Path(write_opencv_video("in.mp4", 3, 10)).read_bytes()
    matrix_offset = content.index(b"tkhd") + 44
    write_file(
        "in.mp4",
        content[:matrix_offset]
        + struct.pack(">6i", 0, 65536, 0, -65536, 0, 0)
        + content[matrix_offset + 24 :],
    )
    model.predict("in.mp4", out="out", save=True, conf=1)
    frame = cv2.VideoCapture("out/annotated/in.mp4").read()[1]
    assert frame.shape == (48, 80, 3) and frame[:, -15:].mean() > 200 > 50 > frame[:, :50].mean()


@pytest.mark.parametrize(("scaling", "expected"), [("adaptive", (0, 255)), ("bit-depth", (113, 121))])
def test_thermal_video_and_image_are_scaled_equally(scaling, expected):
    thermal = np.tile(np.linspace(29_000, 31_000, 64).astype(np.uint16), (32, 1))
    video, image = find_sources([write_timed_video("v.mkv", "ffv1", [0], pixels=thermal), thermal])
    pixels = next(video.read_frames(1, scaling)).read()
    assert (pixels.min(), pixels.max()) == expected
    assert np.array_equal(pixels, next(image.read_frames(1, scaling)).read())
