"""The rows of YOLO label files: boxes, polygons and keypoints."""

import pytest
from support.labels import (
    CLASS_LIST,
    DATA_YAML,
    DOG_OBJECTS,
    YOLO_ROW,
    read_objects,
    read_problem_kinds,
    write_files,
    write_yolo_dataset,
)

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


@pytest.mark.parametrize(
    "label",
    [
        "\ufeff" + YOLO_ROW,
        YOLO_ROW.replace("\n", "\r\n"),
        YOLO_ROW.replace("\n", "\r"),
        YOLO_ROW.replace(" ", "\t"),
        YOLO_ROW.replace(" ", "\u00a0"),
        f"\n  {YOLO_ROW}\n\n",
        YOLO_ROW.strip(),
        "1.0 3e-1 .5 0.4 0.6",
        "1 0.3 0.5 0.4 0.6 0.97",
        "1 0.1 0.2 0.5 0.3 0.3 0.8",
    ],
)
def test_row_formatting_variants_give_equal_boxes(label):
    assert read_objects(write_yolo_dataset(label)) == DOG_OBJECTS


def test_polygon_and_box_rows_may_share_a_file():
    assert read_objects(write_yolo_dataset(YOLO_ROW + "0 0.1 0.2 0.9 0.2 0.9 0.4 0.5 0.6")) == [
        *DOG_OBJECTS,
        ("cat", [10, 10, 90, 30]),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 30 25 40 30", "pixel coordinates"),
        ("1 0,3 0,5 0,4 0,6", "decimal point"),
        ("1;0.3;0.5;0.4;0.6", "spaces between"),
        ("2 0.3 0.5 0.4 0.6", "class id 2"),
        ("-1 0.3 0.5 0.4 0.6", "class id -1"),
        ("1 0.3 nan 0.4 0.6", "not a number"),
        ("1 0.3 0.5 0.4", "4 values"),
    ],
)
def test_invalid_row_reports_file_line_and_cause(line, cause):
    with pytest.raises(YoloreError, match=rf"train\.txt:2: .*{cause}"):
        read_dataset(write_yolo_dataset(YOLO_ROW + line))


@pytest.mark.parametrize(
    "keypoints",
    ["0.65 0.65 0.75 0.75 0.7 0.72", "0.65 0.65 2 0.75 0.75 1", "0.7 0.7", "0.7 0.7 0 0", "0.65 0.65 0.93"],
)
def test_keypoint_rows_are_not_read_as_polygons(keypoints):
    write_files({"a.jpg": None, "a.txt": f"1 0.7 0.7 0.2 0.2 {keypoints}", "classes.txt": CLASS_LIST})
    assert (read_objects(), read_problem_kinds()) == ([("dog", [60, 30, 80, 40])], ["keypoints"])


def test_ambiguous_rows_require_a_task_in_the_config():
    row = "1 0.4 0.4 0.5 0.45 0.3 0.5 0.45 0.3 0.45 0.5"
    with pytest.raises(YoloreError, match="polygons, or boxes with keypoints"):
        read_dataset(write_yolo_dataset(row))
    assert read_objects(write_yolo_dataset(row, DATA_YAML + "task: segment")) == [("dog", [30, 15, 50, 25])]
    assert read_objects(write_yolo_dataset(row, DATA_YAML + "kpt_shape: [3, 2]")) == [
        ("dog", [15, 8.75, 65, 31.25])
    ]


def test_angle_column_is_not_read_as_a_confidence():
    with pytest.raises(YoloreError, match=r"train\.txt:1: .*rotated box"):
        read_dataset(write_yolo_dataset(YOLO_ROW.strip() + " -0.52"))
