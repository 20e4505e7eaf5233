"""Data sets as the `check` and `val` commands read them."""

import json
import shutil
from pathlib import Path

import pytest
from support.helpers import mark_thorough, snapshot_directory, write_file, write_test_image
from support.labels import (
    DOG_BOX,
    DOG_OBJECTS,
    YOLO_ROW,
    make_coco,
    read_objects,
    write_voc_with_classes,
    write_yolo_dataset,
)

import yolore
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.datasets.reading import read_dataset
from yolore.datasets.replay_memory import write_memory


def test_reading_writes_nothing_and_reflects_edits():
    before = snapshot_directory(write_yolo_dataset())
    assert read_objects() == DOG_OBJECTS
    assert yolore.check(data="d").problems == []
    assert snapshot_directory("d") == before
    write_file("d/labels/train/train.txt", YOLO_ROW.replace("1 ", "0 ", 1))
    assert read_objects() == [("cat", DOG_BOX)]


@pytest.mark.parametrize(("image_id", "category_id"), [(0, 0), (1, 1), (900, 90), ("frame-1", 7)])
def test_val_preserves_coco_ids(image_id, category_id):
    write_test_image("d/a.jpg")
    write_file("d/truth.json", make_coco(image_id=image_id, category_id=category_id))
    result = [{"image_id": image_id, "category_id": category_id, "bbox": [10, 10, 40, 30], "score": 0.5}]
    assert read_objects("d/truth.json") == DOG_OBJECTS
    assert yolore.val(data="d/truth.json", predictions=write_file("r.json", result), out="out").map == 1
    assert json.loads(Path("out/predictions.json").read_text()) == result


def test_check_reports_duplicates_across_splits_and_corrupt_images():
    write_yolo_dataset()
    shutil.copy("d/images/train/train.jpg", "d/images/val/val.jpg")
    write_file(
        "d/images/train/truncated.jpg", write_test_image("complete.jpg", (900, 900)).read_bytes()[:-2000]
    )
    write_file("d/labels/train/truncated.txt", YOLO_ROW)
    report = yolore.check(data="d")
    problems = {(problem["kind"], Path(problem["file"]).name) for problem in report.problems}
    assert problems == {("duplicate across splits", "val.jpg"), ("unreadable image", "truncated.jpg")}
    assert report.splits["train"]["images"] == 1
    assert (report.folder / "contact-sheet.jpg").exists()


def test_check_counts_background_images_and_reports_an_empty_val_split(capfd):
    write_yolo_dataset()
    write_test_image("d/images/train/unlabelled.jpg")
    report = yolore.check(data="d")
    assert (report.problems, report.splits["train"]["background"]) == ([], 1)
    write_file("d/labels/val/val.txt", "")
    assert [problem["kind"] for problem in yolore.check(data="d").problems] == ["empty split"]
    assert "the val split has no boxes" in capfd.readouterr().err


def test_model_spelling_has_priority_in_datasets_memories_and_options():
    first = read_dataset(write_voc_with_classes("d", "Person", "Fork Lift"))
    write_memory(Path("memory"), first.get_split("all"), first.classes)
    sources = ["memory", write_voc_with_classes("e", "PERSON", "fork lift", "Automobile")]
    datasets = read_datasets(sources, ["automobile=CAR"], teacher_classes=["person", "car"])
    assert [set(dataset.get_split("all")[0].annotated) for dataset in datasets] == [
        {"person", "Fork Lift"},
        {"person", "Fork Lift", "car"},
    ]
    assert CombinedDataset.from_datasets(datasets, classes=["fork_lift"]).classes == ["Fork Lift"]


@pytest.mark.parametrize(
    ("name", "image_counts", "class_count", "box_count"),
    [
        mark_thorough("voc07-320", [5011, 2000], 20, 15662 + 6094),
        ("cards", [296, 67], 6, 670),
        ("aquarium", [448, 127, 63], 7, 4817 - 2),
        ("coco-tiny", [80, 80], 80, 1520),
        mark_thorough("sonar-debris", [1290, 578], 9, 3882),
    ],
)
def test_check_reads_reference_datasets_without_modifying_them(
    unpack_dataset, name, image_counts, class_count, box_count
):
    before = snapshot_directory(unpack_dataset(name))
    report = yolore.check(data=unpack_dataset(name))
    assert [split["images"] for split in report.splits.values()] == image_counts
    assert (len(report.classes), sum(split["boxes"] for split in report.splits.values())) == (
        class_count,
        box_count,
    )
    assert sum(problem["kind"] == "dropped box" for problem in report.problems) == 2 * (name == "aquarium")
    assert snapshot_directory(unpack_dataset(name)) == before
