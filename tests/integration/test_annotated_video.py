"""The timestamps and encoding of annotated videos."""

import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import pytest
from support.toy_onnx import (
    write_color_detector,
    write_test_video,
)
from support.videos import (
    INDEXED_FRAMES,
    RED_CELL_IMAGE,
    decode_frame_index,
    read_annotated_times,
    write_opencv_video,
    write_timed_video,
)

import yolore
from yolore import YoloreError


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize(
    ("name", "codec", "ticks", "tick_rate", "rate"),
    [
        ("v.webm", "libvpx", [0, 31, 70, 98, 135, 166, 201], 1000, 1000),
        ("v.avi", "mpeg4", range(0, 200, 20), 600, 600),
        ("v.mp4", "libx264", [0, 40, 80, 120, 900, 3000, 3040], 1000, 25),
        ("v.mkv", "libx264", [5000, 5040, 5080, 7000, 7500], 1000, 25),
    ],
)
def test_each_frame_keeps_its_timestamp(model, name, codec, ticks, tick_rate, rate, every):
    results = model.predict(
        write_timed_video(name, codec, ticks, tick_rate, rate), every=every, out="out", save=True
    )
    expected = pytest.approx([(tick - ticks[0]) / tick_rate for tick in ticks[::every]], abs=1e-4)
    assert [result.time for result in results] == expected and read_annotated_times() == expected
    assert results.summary["skipped"] == []


@pytest.mark.parametrize("rate", [Fraction(1, 2), Fraction(30_000, 1001), 60])
def test_constant_frame_rate_is_preserved(model, rate):
    ticks = range(0, 12 * Fraction(rate).denominator, Fraction(rate).denominator)
    model.predict(
        write_timed_video("v.mp4", "libx264", ticks, Fraction(rate).numerator, rate), out="out", save=True
    )
    assert cv2.VideoCapture("out/annotated/v.mp4").get(cv2.CAP_PROP_FPS) == pytest.approx(rate, rel=1e-4)


@pytest.mark.parametrize("rate", [0.5, 29.97])
def test_opencv_video_keeps_its_frame_count_and_rate(model, rate):
    results = model.predict(write_opencv_video("in.mp4", 23, rate), out="out", save=True)
    assert [result.frame for result in results] == list(range(23))
    capture = cv2.VideoCapture("out/annotated/in.mp4")
    assert capture.get(cv2.CAP_PROP_FRAME_COUNT) == 23
    assert capture.get(cv2.CAP_PROP_FPS) == pytest.approx(rate, rel=1e-3)
    assert capture.read()[1].shape == (80, 48, 3)


def test_strided_frames_are_saved_as_h264_with_the_original_duration(model):
    results = model.predict(
        write_test_video("v.mp4", INDEXED_FRAMES), every=5, out="out", save=True, save_coco=True
    )
    expected = list(range(0, 40, 5))
    assert [result.frame for result in results] == expected
    with av.open("out/annotated/v.mp4") as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, file.duration / 1e6) == ("h264", "yuv420p", 1.6)
        assert [decode_frame_index(frame.to_ndarray(format="bgr24")) for frame in file.decode()] == expected
    content = Path("out/annotated/v.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    images = json.loads(Path("out/annotations.json").read_text())["images"]
    assert [decode_frame_index(cv2.imread(f"out/{image['file_name']}")) for image in images] == expected
    with pytest.raises(YoloreError, match="every= is for videos"):
        model.predict(RED_CELL_IMAGE, every=2)
