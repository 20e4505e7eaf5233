"""The assignment of images to splits."""

import pytest
from support.helpers import list_objects_by_stem
from support.labels import (
    CLASS_LIST,
    DOG_OBJECTS,
    EXPECTED_STEMS,
    FLAT_YOLO_FILES,
    VOC_FILES,
    VOC_XML,
    make_coco,
    make_labelled_image,
    make_two_image_coco,
    read_problems_by_file,
    read_split_stems,
    write_files,
)

from yolore.datasets.reading import read_dataset

SPLIT_LAYOUTS = {
    "darknet": FLAT_YOLO_FILES
    | {
        "one.txt": "data/obj/a.jpg",
        "two.txt": "data/obj/b.jpg",
        "obj.data": "classes = 2\ntrain = data/one.txt\nvalid = data/two.txt\nnames = data/obj.names",
    },
    "lists only": FLAT_YOLO_FILES | {"train.txt": "/home/x/obj/a.jpg", "Validation.txt": "obj\\b.jpg"},
    "val list only": FLAT_YOLO_FILES | {"splits/val_list.txt": "b"},
    "lists beside a yaml of names": FLAT_YOLO_FILES
    | {"data.yaml": "names: [cat, dog]", "val.txt": "obj/b.jpg"},
    "cvat voc": VOC_FILES
    | {
        "ImageSets/Main/Train.txt": "a",
        "ImageSets/Main/Validation.txt": "b",
        "ImageSets/Main/dog_Train.txt": "a  1\nb -1",
    },
    "cvat voc with a custom subset": VOC_FILES
    | {"ImageSets/Main/day.txt": "a", "ImageSets/Main/Test.txt": "b"},
    "paddle": VOC_FILES
    | {
        f"{split}.txt": f"JPEGImages/{name}.jpg Annotations/{name}.xml"
        for split, (name,) in EXPECTED_STEMS.items()
    },
    "cvat nested": make_labelled_image("images/x/images/y", "labels/x/images/y", "a")
    | make_labelled_image("images/v", "labels/v", "b")
    | {
        "day.txt": "data/images/x/images/y/a.jpg",
        "val_day.txt": "data/images/v/b.jpg",
        "data.yaml": "day: day.txt\nval_day: val_day.txt\nnames: [cat, dog]\npath: .",
    },
    "images in the yaml": FLAT_YOLO_FILES
    | {"data.yaml": "train: [obj/a.jpg]\nval: obj/b.jpg\nnames: obj.names"},
    "unconventional directory names": make_labelled_image("train_frames", "train_boxes", "a")
    | make_labelled_image("valFrames", "valBoxes", "b")
    | {"classes.txt": CLASS_LIST},
    "coco subsets": {
        "images/train_day/a.jpg": None,
        "images/val_day/b.jpg": None,
        "annotations/instances_train_day.json": make_coco(),
        "annotations/instances_val_day.json": make_coco("b.jpg"),
    },
    "one coco file for split directories": {
        "train/a.jpg": None,
        "val/b.jpg": None,
        "all.json": make_two_image_coco(),
    },
    "formats mixed in labelimg": {
        "train/a.jpg": None,
        "train/a.xml": VOC_XML,
        "val/classes.txt": CLASS_LIST,
        **make_labelled_image("val", "val", "b"),
    },
    "a conversion beside the original": make_labelled_image("train", "train", "a")
    | make_labelled_image("val", "val", "b")
    | {"train/a.xml": VOC_XML, "val/b.xml": VOC_XML, "classes.txt": CLASS_LIST},
    "a renamed label file": {
        "train/a.jpg": None,
        "train/0001.xml": VOC_XML.replace("<size>", "<filename>a.jpg</filename><size>"),
        "val/b.jpg": None,
        "val/b.xml": VOC_XML,
    },
    "names in another case": {
        "train/a.jpg": None,
        "train/A.XML": VOC_XML,
        "val/b.jpg": None,
        "val/b.xml": VOC_XML,
    },
}


@pytest.mark.parametrize("layout", SPLIT_LAYOUTS)
def test_stated_splits_are_preserved(layout):
    dataset = read_dataset(write_files(SPLIT_LAYOUTS[layout]))
    objects_by_split = {name: list_objects_by_stem(samples) for name, samples in dataset.splits.items()}
    assert (objects_by_split, dataset.problems, dataset.has_seeded_split) == (
        {"train": {"a": DOG_OBJECTS}, "val": {"b": DOG_OBJECTS}},
        [],
        False,
    )


def test_images_missing_from_lists_or_indexes_are_reported():
    write_files(FLAT_YOLO_FILES | {"train.txt": "a", "val.txt": "b"} | make_labelled_image("obj", "obj", "c"))
    assert (read_split_stems(), read_problems_by_file()) == (
        EXPECTED_STEMS,
        {"c.jpg": "unused image", "c.txt": "unused label file"},
    )
    assert read_problems_by_file(write_files({"a.jpg": None, "b.jpg": None, "x.json": make_coco()}, "e")) == {
        "b.jpg": "unused image"
    }
