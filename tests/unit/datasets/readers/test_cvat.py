"""CVAT video and project exports."""

from pathlib import Path

import pytest
from support.helpers import list_objects_by_stem, write_file, write_test_image
from support.labels import (
    CVAT_BOX,
    DOG_OBJECTS,
    read_boxes,
    read_problem_kinds,
    read_split_stems,
    write_files,
)

from yolore.datasets.reading import read_dataset


def test_cvat_video_tracks_label_their_frames():
    shapes = CVAT_BOX.format(' frame="0" outside="0"') + CVAT_BOX.format(' frame="1" outside="1"')
    frames = {f"images/frame_00000{number}.PNG": None for number in range(3)}
    write_files(
        {"annotations.xml": f'<annotations><track label="dog">{shapes}</track></annotations>', **frames}
    )
    assert list_objects_by_stem(read_dataset("d").get_split("all")) == {
        "frame_000000": DOG_OBJECTS,
        "frame_000001": [],
        "frame_000002": [],
    }


def write_cvat_project(has_track_subsets=True):
    """Write two training videos of different sizes and a validation video, each with one box."""
    tasks = tracks = ""
    for task_id, (subset, frame, width) in enumerate(
        [("Train", 0, 100), ("Train", 2, 200), ("Validation", 0, 400)]
    ):
        size = f"<original_size><width>{width}</width><height>{width // 2}</height></original_size>"
        tasks += f"<task><id>{task_id}</id><subset>{subset}</subset>{size}</task>"
        box = f'<box frame="{frame}" outside="0" xtl="{task_id}" ytl="10" xbr="50" ybr="40"/>'
        attribute = f'subset="{subset}"' if has_track_subsets else ""
        tracks += f'<track label="dog" task_id="{task_id}" {attribute}>{box}</track>'
        for number in frame, frame + 1:
            write_test_image(f"d/images/{subset}/frame_{number:06}.PNG", (width, width // 2))
    meta = f"<meta><project><tasks>{tasks}</tasks></project></meta>"
    write_file("d/annotations.xml", f"<annotations>{meta}{tracks}</annotations>")


@pytest.mark.parametrize("has_track_subsets", [True, False])
@pytest.mark.parametrize("path", ["d", "d/annotations.xml"])
def test_cvat_project_frames_are_keyed_by_subset_and_number(path, has_track_subsets):
    write_cvat_project(has_track_subsets)
    assert read_problem_kinds(path) == []
    assert read_boxes(path) == {
        "images/Train/frame_000000.PNG": ("train", [("dog", [0, 10, 50, 40])]),
        "images/Train/frame_000001.PNG": ("train", []),
        "images/Train/frame_000002.PNG": ("train", [("dog", [1, 10, 50, 40])]),
        "images/Train/frame_000003.PNG": ("train", []),
        "images/Validation/frame_000000.PNG": ("val", [("dog", [2, 10, 50, 40])]),
        "images/Validation/frame_000001.PNG": ("val", []),
    }


def test_missing_cvat_frame_is_not_resolved_to_another_subset():
    write_cvat_project()
    Path("d/images/Validation/frame_000000.PNG").unlink()
    assert read_split_stems()["val"] == ["frame_000001"]
    assert "unreadable image" in read_problem_kinds()
