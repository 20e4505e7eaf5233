"""Track ids in videos and across calls."""

import copy

import pytest
from support.toy_onnx import (
    draw_color_cells,
    write_color_detector,
    write_test_video,
)

import yolore


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


def get_track_ids(results):
    return [result.boxes.id.tolist() for result in results]


def test_two_objects_keep_their_ids_and_each_video_resets_them():
    model = yolore.load(write_color_detector(size=(128, 64)))
    frames = [
        draw_color_cells([(1 + index, 1)], [(14 - index, 6)] * (index != 6), (128, 64)) for index in range(12)
    ]
    results = model.predict(
        [write_test_video("a.mp4", frames), write_test_video("b.mp4", frames[::-1])],
        track=True,
        out="out",
        save=True,
    )
    for name in "a.mp4", "b.mp4":
        video_results = [result for result in results if result.path == name]
        tracks = {
            (entry["name"], entry["track_id"]) for result in video_results[1:] for entry in result.summary()
        }
        assert {name for name, _ in tracks} == {"red", "blue"} and sorted(
            track_id for _, track_id in tracks
        ) == [0, 1]
        assert video_results[0].boxes.id.tolist() == [-1, -1] and sorted(
            video_results[1].boxes.id.tolist()
        ) == [0, 1]
    assert results[1].boxes.conf.min() > 0.7 and sorted(results[1].boxes.cls.tolist()) == [0, 1]


def test_tracks_persist_across_calls_until_reset(model):
    frames = [draw_color_cells([(1 + index, 3)]) for index in range(4)]
    calls = [model.predict(frame, track=True) for frame in frames]
    for _ in range(2):  # Reading results again, or out of order, does not advance the tracker.
        assert [get_track_ids(call) for call in calls[::-1]] == [[[0]], [[0]], [[0]], [[-1]]]
    assert get_track_ids(copy.copy(model).predict(frames[3], track=True)) == [[-1]]
    model.reset_tracks()
    assert get_track_ids(model.predict(frames[2:], track=True)) == [[-1], [0]]


def test_object_of_another_class_gets_a_new_track(model):
    red, blue = draw_color_cells(red=[(3, 3)]), draw_color_cells(blue=[(3, 3)])
    expected = [[-1], [0], [-1], [1], [0]]
    assert get_track_ids(model.predict([red, red, blue, blue, red], track=True)) == expected


def test_tracks_persist_across_long_frame_intervals(model):
    frames = [draw_color_cells([(1 + index // 40, 3)]) for index in range(121)]
    results = model.predict(write_test_video("v.mp4", frames), track=True, every=40)
    assert get_track_ids(results) == [[-1], [0], [0], [0]]
