"""Index files, and layouts with several sources of labels."""

import pytest
from support.helpers import list_objects_by_stem, make_voc_xml
from support.labels import (
    CLASS_LIST,
    DOG_BOX,
    DOG_OBJECTS,
    EXPECTED_STEMS,
    FLAT_YOLO_FILES,
    VOC_FILES,
    VOC_XML,
    YOLO_ROW,
    make_coco,
    make_labelled_image,
    make_two_image_coco,
    read_problems_by_file,
    read_split_stems,
    write_files,
)

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


def test_missing_image_is_not_resolved_to_another_directory():
    write_files({"images/b.jpg": None}, ".")
    write_files(
        {"val/a.jpg": None, "train/b.jpg": None, "vis/b.jpg": None, "val.json": make_two_image_coco()}
    )
    for source in "d", "d/val.json":
        assert read_split_stems(source) == {"val": ["a"]}
    with pytest.raises(YoloreError, match="no readable images"):
        read_dataset(write_files({"x.json": make_coco("b.jpg")}, "e"))


CAT_VOC_XML = make_voc_xml([("cat", DOG_BOX)])
AMBIGUOUS_LAYOUTS = {
    "two coco files": (
        {"a.jpg": None, "x.json": make_coco(), "x_backup.json": make_coco()},
        "x.json.*x_backup.json",
    ),
    "two for one split": (
        {"a.jpg": None, "val.json": make_coco(), "val2.json": make_coco()},
        "val.json.*val2.json",
    ),
    "coco and csv": ({"a.jpg": None, "x.json": make_coco(), "y.csv": "a.jpg,1,1,5,5,dog"}, "x.json.*y.csv"),
    "coco and voc": ({"a.jpg": None, "x.json": make_coco(), "a.xml": CAT_VOC_XML}, "x.json.*a.xml"),
    "voc and yolo": (
        {"a.jpg": None, "a.xml": CAT_VOC_XML, "a.txt": YOLO_ROW, "classes.txt": CLASS_LIST},
        "a.xml.*a.txt",
    ),
    "two images": ({"a.jpg": None, "a.png": None, "a.xml": VOC_XML}, "a.jpg.*a.png"),
    "two image directories": (
        {"one/a.jpg": None, "two/a.jpg": None, "x.json": make_coco()},
        "one/a.jpg.*two/a.jpg",
    ),
    "a data set below another": (
        {
            "a.jpg": None,
            "a.xml": VOC_XML,
            "old/data.yaml": "names: [cat, dog]",
            **make_labelled_image("old", "old", "b"),
        },
        "old/data.yaml.*a.xml",
    ),
    "two lists": (FLAT_YOLO_FILES | {"val_1.txt": "a\nb", "val_2.txt": "b"}, "val_1.txt.*val_2.txt"),
}


@pytest.mark.parametrize("case", AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_error_names_the_conflicting_files(case):
    files, message = AMBIGUOUS_LAYOUTS[case]
    with pytest.raises(YoloreError, match=message):
        read_dataset(write_files(files))


def test_explicit_label_file_selects_the_format():
    write_files(
        VOC_FILES
        | {
            "Annotations/a.xml": CAT_VOC_XML,
            "labels/a.txt": YOLO_ROW,
            "labels/b.txt": YOLO_ROW,
            "classes.txt": CLASS_LIST,
        }
    )
    assert list_objects_by_stem(read_dataset("d/Annotations/b.xml").get_split("all"))["a"] == [
        ("cat", DOG_BOX)
    ]
    assert list_objects_by_stem(read_dataset("d/labels/b.txt").get_split("all"))["a"] == DOG_OBJECTS


def test_split_indexes_have_priority_over_combined_index_and_predictions():
    predictions = make_coco()
    predictions["annotations"][0]["score"] = 0.5
    files = {
        "train.json": make_coco(),
        "val.json": make_coco("b.jpg"),
        "all.json": make_two_image_coco(),
        "found.json": predictions,
    }
    write_files({"a.jpg": None, "b.jpg": None, **files})
    assert (read_split_stems(), read_problems_by_file()) == (
        EXPECTED_STEMS,
        dict.fromkeys(["all.json", "found.json"], "unused label file"),
    )
