"""Frame indices and timestamps of intact and damaged videos."""

from pathlib import Path

import numpy as np
import pytest
from support.helpers import write_file
from support.toy_onnx import (
    write_color_detector,
    write_test_video,
)
from support.videos import INDEXED_FRAMES, decode_frame_index, zero_packets

import yolore


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@pytest.mark.parametrize("name", ["raw.h264", "joined.ts"])
def test_missing_or_restarting_timestamps_advance_by_the_frame_duration(model, name):
    write_file(name, 2 * Path(write_test_video(name, INDEXED_FRAMES[:10])).read_bytes())
    assert [result.time for result in model.predict(name)] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize(("name", "codec"), [("v.mp4", "mpeg4"), ("v.mov", "mjpeg"), ("v.avi", "mjpeg")])
@pytest.mark.parametrize(
    ("damaged_packets", "message"),
    [(slice(0, 1), "frame 0 is"), (slice(15, 16), "frame 15 is"), (slice(10, 16), "10 to 15")],
)
def test_frames_after_damage_keep_their_indices(model, name, codec, damaged_packets, message, capfd):
    zero_packets(write_test_video(name, INDEXED_FRAMES, codec), damaged_packets)
    results = model.predict(name, out="out")
    assert [result.frame for result in results] == [
        index for index in range(40) if index not in range(40)[damaged_packets]
    ]
    assert all(decode_frame_index(result.orig_img) == result.frame for result in results[15:])
    assert message in capfd.readouterr().err and len(results.summary["skipped"]) == 1


@pytest.mark.parametrize(("name", "codec"), [("v.mkv", "libx264"), ("v.avi", "mjpeg")])
def test_only_a_truncated_video_is_reported(model, name, codec):
    content = Path(write_test_video(name, INDEXED_FRAMES, codec)).read_bytes()
    assert model.predict(name, out="intact").summary["skipped"] == []
    results = model.predict(write_file(name, content[: len(content) * 2 // 3]), out="truncated")
    assert "header specifies 1.60 s" in results.summary["skipped"][-1]


@pytest.mark.parametrize("index", [13, 37, 39])
def test_h264_damage_skips_only_the_damaged_frame(model, index):
    zero_packets(write_test_video("v.mp4", INDEXED_FRAMES), slice(index, index + 1))
    results = model.predict("v.mp4", out="out")
    assert [result.frame for result in results] == [
        frame_index for frame_index in range(40) if frame_index != index
    ]
    assert results.summary["skipped"] == [f"v.mp4: frame {index} is damaged"]


def test_skipped_matroska_clusters_are_reported(model):
    content = bytearray(Path(write_test_video("v.mkv", INDEXED_FRAMES, "mjpeg")).read_bytes())
    offset = len(content) // 3
    content[offset : offset + 4000] = bytes(4000)
    results = model.predict(write_file("v.mkv", bytes(content)), out="out")
    assert len(results) < 40 and any("damaged" in message for message in results.summary["skipped"])
    assert results[-1].time == pytest.approx(decode_frame_index(results[-1].orig_img) / 25)
