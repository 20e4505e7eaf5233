"""Random access to the frames of saved results."""

import pytest
from support.toy_onnx import (
    write_color_detector,
    write_test_video,
)
from support.videos import INDEXED_FRAMES, decode_frame_index

import yolore
from yolore.inference.video.reader import VideoReader


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts", "v.avi"])
def test_random_frame_access_resumes_at_keyframes(model, name, monkeypatch):
    results = list(model.predict(write_test_video(name, INDEXED_FRAMES), out="out"))
    starts, read_frames = [], VideoReader.read_frames
    monkeypatch.setattr(
        VideoReader, "read_frames", lambda reader, start: starts.append(start) or read_frames(reader, start)
    )
    for order in results, results[::-1], results[::7]:
        assert [decode_frame_index(result.plot()) for result in order] == [result.frame for result in order]
    assert starts.count(None) == 1  # Later reads resume at a keyframe.
