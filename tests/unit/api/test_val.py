"""`val`: matching result files to the labels, and reporting what cannot be scored."""

import json
import shutil
from pathlib import Path

import pytest
from support.hallucination import write_corner_detector
from support.helpers import write_file
from support.labels import write_files

import yolore
from yolore import YoloreError

CLASSES = ["crate", "drum", "pallet"]
STEMS = ["001", "002", "003"]


def get_bbox(image_index, class_index):
    return [10 + 40 * class_index, 10 * image_index, 20, 10]


@pytest.fixture(params=["yolo", "coco"])
def data(request):
    write_files({f"{stem}.jpg": None for stem in STEMS})
    if request.param == "yolo":
        for image_index, stem in enumerate(STEMS):
            rows = [
                f"{class_index} {0.2 + 0.4 * class_index} {0.1 + 0.2 * image_index} 0.2 0.2"
                for class_index in (0, 1)
            ]
            write_file(f"d/{stem}.txt", "\n".join(rows))
        return write_files({"classes.txt": "\n".join(CLASSES)})
    content = {
        "images": [
            {"id": 3 - image_index, "file_name": f"{stem}.jpg"} for image_index, stem in enumerate(STEMS)
        ],
        "categories": [{"id": 10 + class_index, "name": name} for class_index, name in enumerate(CLASSES)],
        "annotations": make_entries(
            lambda image_index, class_index: {"image_id": 3 - image_index, "category_id": 10 + class_index},
            {},
        ),
    }
    return write_files({"x.json": content})


def make_entries(get_keys, score={"score": 0.9}):  # noqa: B006
    return [
        {"bbox": get_bbox(i, class_index), **score, **get_keys(i, class_index)}
        for i in range(3)
        for class_index in (0, 1)
    ]


def evaluate_map50(data, content, name="results.json"):
    return yolore.val(data=data, predictions=write_file(name, content)).map50


def test_result_file_with_different_ids_is_matched_by_names(data, capfd):
    content = {
        "images": [{"id": i + 1, "file_name": f"C:\\x\\{stem}.jpg"} for i, stem in enumerate([*STEMS, "z"])],
        "categories": [{"id": 1, "name": "Drum"}, {"id": 2, "name": "CRATE"}, {"id": 3, "name": "zebra"}],
        "annotations": make_entries(
            lambda image_index, class_index: {"image_id": image_index + 1, "category_id": 2 - class_index}
        ),
    }
    unmatched_entry = {"bbox": get_bbox(0, 0), "score": 1, "category_id": 3}
    content["annotations"] += [unmatched_entry | {"image_id": 1}, unmatched_entry | {"image_id": 4}]
    assert evaluate_map50(data, content) == 1
    stderr = capfd.readouterr().err
    assert "zebra" in stderr and "z.jpg" in stderr


def test_names_in_each_entry_override_the_ids(data):
    def get_keys(image_index, class_index):
        return {
            "image_id": 1,
            "file_name": f"{STEMS[image_index]}.jpg",
            "category_id": 0,
            "category_name": CLASSES[class_index],
        }

    assert evaluate_map50(data, make_entries(get_keys)) == 1


def test_ultralytics_category_ids_start_at_one(data):
    def get_keys(image_index, class_index):
        return {
            "image_id": image_index + 1,
            "file_name": f"{STEMS[image_index]}.jpg",
            "category_id": class_index + 1,
        }

    assert evaluate_map50(data, make_entries(get_keys)) == 1


def test_detections_jsonl_is_accepted(data):
    lines = []
    for image_index, stem in enumerate(STEMS):
        corners = [
            [x, y, x + w, y + h] for x, y, w, h in (get_bbox(image_index, 0), get_bbox(image_index, 1))
        ]
        detections = [
            {"name": name, "conf": 0.9, "xyxy": box} for name, box in zip(CLASSES, corners, strict=False)
        ]
        lines.append(json.dumps({"source": f"d/{stem}.jpg", "detections": detections}))
    assert evaluate_map50(data, "\n".join(lines), "detections.jsonl") == 1


@pytest.mark.parametrize("data", ["yolo"], indirect=True)
def test_ids_without_names_start_at_zero_and_an_offset_is_reported(data):
    assert (
        evaluate_map50(
            data,
            make_entries(
                lambda image_index, class_index: {"image_id": image_index + 1, "category_id": class_index}
            ),
        )
        == 1
    )
    with pytest.raises(YoloreError, match=r"results\.json: .*offset"):
        evaluate_map50(
            data,
            make_entries(
                lambda image_index, class_index: {
                    "image_id": STEMS[image_index],
                    "category_id": class_index + 1,
                }
            ),
        )


def test_a_split_without_boxes_is_rejected(tiny_dataset):
    shutil.copytree(tiny_dataset, "data")
    for path in Path("data/labels/val").iterdir():
        path.write_text("")
    with pytest.raises(YoloreError, match="the validation split has no boxes to score in its 10 images"):
        yolore.val(model=write_corner_detector(["star"]), data="data")


def test_warnings_abbreviate_long_class_lists_and_report_skipped_images(tiny_dataset, capfd):
    path = shutil.copytree(tiny_dataset, Path("data")) / "images/val/0003.png"
    write_file(path, path.read_bytes()[:3000])
    result = yolore.val(model=write_corner_detector(["star", *(f"c{i}" for i in range(79))]), data="data")
    messages = capfd.readouterr().err
    assert "no label of them: 79 classes (c0, c1, c2, ...)" in messages and "c78" not in messages
    assert (result.images, result.skipped_images) == (9, ["0003.png"])
