"""Format detection, and the properties of `read_dataset` that hold for every format."""

import shutil
from pathlib import Path

import pytest
from support.helpers import list_objects_by_stem, write_file, write_test_image
from support.labels import (
    CLASS_LIST,
    DATA_YAML,
    DOG_OBJECTS,
    VOC_XML,
    YOLO_ROW,
    make_coco,
    read_objects,
    read_problems_by_file,
    write_files,
    write_voc_with_classes,
)

from yolore.datasets.reading import read_dataset

LAYOUTS = {
    "ultralytics": (
        "images/train/a",
        "images/val/b",
        {"labels/train/a.txt": YOLO_ROW, "labels/val/b.txt": YOLO_ROW, "set.yml": DATA_YAML},
    ),
    "roboflow yolo": (
        "train/images/a",
        "valid/images/b",
        {
            "train/labels/a.txt": YOLO_ROW,
            "valid/labels/b.txt": YOLO_ROW,
            "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
            "nc: 2\nnames: ['cat', 'dog']",
        },
    ),
    "image lists": (
        "images/a",
        "images/b",
        {
            **{
                "labels/a.txt": YOLO_ROW,
                "labels/b.txt": YOLO_ROW,
                "one.txt": "./images/a.jpg",
                "two.txt": "C:\\x\\images\\b.jpg",
            },
            "data.yaml": "path: ../datasets/gone\ntrain: one.txt\nval: [two.txt]\nnames: {0: cat, 1: dog}",
        },
    ),
    "cvat": (
        "obj_train_data/a",
        "obj_valid_data/b",
        {
            "obj_train_data/a.txt": YOLO_ROW,
            "obj_valid_data/b.txt": YOLO_ROW,
            "obj.names": CLASS_LIST,
            "train.txt": "data/obj_train_data/a.jpg",
        },
    ),
    "labelimg txt": (
        "train/a",
        "val/b",
        {"train/a.txt": YOLO_ROW, "val/b.txt": YOLO_ROW, "train/classes.txt": CLASS_LIST},
    ),
    "labelimg xml": ("train/a", "test/b", {"train/a.xml": VOC_XML, "test/b.XML": VOC_XML}),
    "kaggle xml": (
        "train/images/a",
        "val/images/b",
        {"train/annotations/a.xml": VOC_XML, "val/annotations/b.xml": VOC_XML},
    ),
    "vocdevkit": (
        "VOC2012/JPEGImages/a",
        "VOC2007/JPEGImages/b",
        {
            **{"VOC2012/Annotations/a.xml": VOC_XML, "VOC2007/Annotations/b.xml": VOC_XML},
            **{f"VOC2012/ImageSets/Main/{name}.txt": "a\n" for name in ("trainval", "val")},
            **{"VOC2012/ImageSets/Main/test.txt": "unreleased\n", "VOC2007/ImageSets/Main/test.txt": "b\r\n"},
        },
    ),
    "roboflow coco": (
        "train/a",
        "valid/b",
        {"train/_annotations.coco.json": make_coco(), "valid/_annotations.coco.json": make_coco("b.jpg")},
    ),
    "coco 2017": (
        "train2017/a",
        "val2017/b",
        {
            "annotations/instances_train2017.json": make_coco(),
            "annotations/instances_val2017.json": make_coco("b.jpg"),
            "annotations/person_keypoints_val2017.json": make_coco("b.jpg"),
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_read_dataset_detects_common_layouts(layout):
    *images, files = LAYOUTS[layout]
    for image in images:
        write_test_image(f"d/{image}.jpg")
        write_file(Path("d", image).with_name("._junk.jpg"), b"\0\5\26\7")
    for name, content in files.items():
        write_file(f"d/{name}", content)
    dataset = read_dataset("d")
    assert {name: list_objects_by_stem(samples) for name, samples in dataset.splits.items()} == {
        "train": {"a": DOG_OBJECTS},
        "val": {"b": DOG_OBJECTS},
    }
    assert [problem for problem in dataset.problems if problem.kind != "missing split"] == []


def test_missing_val_split_is_seeded_and_reported():
    for source_index in range(10):
        for copy in "ab":
            write_file(write_test_image(f"d/{source_index}_jpg.rf.{copy}.jpg").with_suffix(".xml"), VOC_XML)
    shutil.copytree("d", "moved")
    first, second = read_dataset("d"), read_dataset("moved")
    val_objects = list_objects_by_stem(first.splits["val"])
    assert val_objects == list_objects_by_stem(second.splits["val"])
    assert len(first.splits["train"]) == 16
    assert len(val_objects) == 4
    assert len({stem[0] for stem in val_objects}) == 2
    assert "seeded 20%" in first.format_summary()


def test_obsolete_yaml_does_not_hide_other_labels():
    write_files({"data.yaml": DATA_YAML, "a.jpg": None, "x.json": make_coco()})
    assert (read_objects(), read_problems_by_file()) == (DOG_OBJECTS, {"data.yaml": "unused label file"})


def test_class_spellings_are_merged_except_single_letters():
    write_voc_with_classes("d", "Hard Hat", "hard hat", "hard\u00a0hat", "hard_hat", "K", "k")
    assert [name for name, _ in read_objects()] == ["hard hat"] * 4 + ["K", "k"]
    assert read_problems_by_file() == {"d": "merged classes"}
