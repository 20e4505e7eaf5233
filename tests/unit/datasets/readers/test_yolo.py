"""YOLO configs and class lists."""

import shutil
from pathlib import Path

import pytest
from support.helpers import write_file, write_test_image
from support.labels import (
    CLASS_LIST,
    DATA_YAML,
    DOG_BOX,
    DOG_OBJECTS,
    EXPECTED_STEMS,
    FLAT_YOLO_FILES,
    YOLO_ROW,
    make_labelled_image,
    read_objects,
    read_problems_by_file,
    read_split_stems,
    write_files,
    write_yolo_dataset,
)

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


@pytest.mark.parametrize(
    "path",
    [
        "../images/train",
        "images\\train",
        "/Users/x/set/images/train",
        "D:\\my sets\\images\\train",
        "./images/train/",
    ],
)
def test_yaml_paths_are_resolved_from_the_config_directory(path):
    assert (
        read_objects(write_yolo_dataset(yaml=DATA_YAML.replace("images/train", path)) + "/data.yaml")
        == DOG_OBJECTS
    )


def test_unresolved_yaml_path_lists_the_candidates():
    with pytest.raises(YoloreError, match=r"(?s)data.yaml: train: .*Tried:.*d/gone/away\n.*d/away"):
        read_dataset(write_yolo_dataset(yaml=DATA_YAML.replace("images/train", "gone/away")))


@pytest.mark.parametrize("names", ["[no, 010, 猫]", "{2: 猫, 0: no, 1: 010}"])
def test_class_names_remain_strings_in_id_order(names):
    assert read_dataset(write_yolo_dataset(yaml=f"train: images/train\nnames: {names}")).classes == (
        "no",
        "010",
        "猫",
    )


@pytest.mark.parametrize("path", ["d", "d/data.yaml"])
def test_config_with_only_nc_uses_a_class_list_or_numbered_names(path):
    write_yolo_dataset(yaml="train: images/train\nval: images/val\nnc: 2\n")
    write_file("d/model.yaml", "nc: 80\nbackbone: []\n")
    assert (read_dataset(path).classes, read_objects(path)) == (
        ("class_0", "class_1"),
        [("class_1", DOG_BOX)],
    )
    write_file("d/labels/classes.txt", CLASS_LIST)
    assert read_objects(path) == DOG_OBJECTS


@pytest.mark.parametrize("train", ["train/images", "../train/images", "C:\\set\\TRAIN\\images", "LIST.txt"])
def test_config_paths_are_case_insensitive(train):
    for split in "Train", "Valid":
        write_files({f"{split}/Images/{split}.jpg": None, f"{split}/Labels/{split}.txt": YOLO_ROW})
    write_files(
        {
            "data.yaml": f"train: {train}\nval: valid/images\nnames: [cat, dog]",
            "list.txt": "train/images/train.JPG",
        }
    )
    assert (read_split_stems(), read_objects()) == ({"train": ["Train"], "val": ["Valid"]}, DOG_OBJECTS)


def test_unused_split_key_is_reported():
    assert read_problems_by_file(
        write_yolo_dataset(yaml=DATA_YAML + "train2: images/val\ntest_size: 0.2")
    ) == {"data.yaml": "unused split"}


ROBOFLOW_YAML = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnames: [cat, dog]"


def test_roboflow_paths_do_not_resolve_to_the_parent_directory():
    for split in "train", "valid", "test":
        write_files(make_labelled_image(f"{split}/images", f"{split}/labels", "parent"), ".")
    write_files(make_labelled_image("train/images", "train/labels", "a") | {"data.yaml": ROBOFLOW_YAML})
    write_test_image("d/images/loose.jpg")
    with pytest.raises(YoloreError, match="val: cannot find"):
        read_dataset("d")
    write_files(make_labelled_image("valid/images", "valid/labels", "b"))
    assert read_split_stems("d") == read_split_stems("d/data.yaml") == EXPECTED_STEMS


def test_config_in_a_subdirectory_may_refer_to_its_parent():
    write_yolo_dataset()
    assert read_objects(write_file("d/cfg/x.yaml", DATA_YAML.replace("images/", "../images/"))) == DOG_OBJECTS


def test_copied_dataset_has_priority_over_the_stated_original():
    write_yolo_dataset(yaml=f"path: {Path('d').absolute()}\n{DATA_YAML}")
    shutil.copytree("d", "copy")
    write_file("copy/labels/train/train.txt", YOLO_ROW.replace("1", "0", 1))
    assert (read_objects("copy"), read_problems_by_file("copy")) == (
        [("cat", DOG_BOX)],
        {"data.yaml": "other folder"},
    )


def test_empty_class_list_is_rejected():
    with pytest.raises(YoloreError, match=r"obj\.names: it is empty"):
        read_dataset(write_files(FLAT_YOLO_FILES | {"obj.names": ""}))
