"""Matching per-image label files to images."""

import shutil
from pathlib import Path

import pytest
from support.helpers import list_objects_by_stem, write_file, write_test_image
from support.labels import (
    CLASS_LIST,
    DOG_OBJECTS,
    VOC_FILES,
    read_problem_kinds,
    read_problems_by_file,
    write_files,
    write_yolo_dataset,
)

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


def test_classes_txt_is_not_a_label_file():
    write_yolo_dataset()
    write_file("d/labels/train/classes.txt", CLASS_LIST)
    write_test_image("d/images/train/classes.jpg")
    assert list_objects_by_stem(read_dataset("d").splits["train"]) == {"classes": [], "train": DOG_OBJECTS}


def test_empty_and_missing_label_files_count_as_background():
    write_yolo_dataset("")
    write_test_image("d/images/train/unlabelled.jpg")
    train = read_dataset("d").splits["train"]
    assert [(len(sample.objects), sample.annotated) for sample in train] == [(0, {"cat", "dog"})] * 2
    assert read_problem_kinds() == []
    assert "background images: 2 (1 with no label file)" in read_dataset("d").format_summary()
    shutil.rmtree("d/labels")
    with pytest.raises(YoloreError, match="no train image has a label file"):
        read_dataset("d")


def test_labels_without_a_class_list_are_rejected():
    write_yolo_dataset()
    Path("d/data.yaml").unlink()
    with pytest.raises(YoloreError, match="names their classes"):
        read_dataset("d")


@pytest.mark.parametrize(
    "name",
    [
        "AnnotationsVisualization/a.jpg",
        "SegmentationClass/a.png",
        "val_preview/a.jpg",
        "copies/a.jpg",
        "to_do/c.jpg",
        "banner.png",
        "JPEGImages/mask-a.png",
        "runs/detect/predict/a.jpg",
    ],
)
def test_previews_and_unrelated_images_are_not_background(name):
    assert list_objects_by_stem(read_dataset(write_files(VOC_FILES | {name: None})).get_split("all")) == {
        "a": DOG_OBJECTS,
        "b": DOG_OBJECTS,
    }
    assert len(read_problems_by_file()) == 1


def test_backgrounds_directory_provides_background_images():
    assert (
        list_objects_by_stem(
            read_dataset(write_files(VOC_FILES | {"backgrounds/c.jpg": None})).get_split("all")
        )["c"]
        == []
    )
