"""Validation and repair of annotations."""

from pathlib import Path

from PIL import Image
from support.helpers import make_voc_xml, write_file, write_test_image
from support.labels import (
    DOG_BOX,
    DOG_OBJECTS,
    VOC_XML,
    YOLO_ROW,
    make_coco,
    read_objects,
    read_problem_kinds,
    write_yolo_dataset,
)

from yolore.datasets.reading import read_dataset
from yolore.structures.samples import ObjectKind


def test_invalid_boxes_are_repaired_and_reported():
    write_yolo_dataset(YOLO_ROW + "0 0.95 0.5 0.2 0.2\n0 0.5 0.5 0 0.2\n" + YOLO_ROW)
    assert read_objects() == [*DOG_OBJECTS, ("cat", [85, 20, 100, 30])]
    problems = [
        (Path(problem.file).name, problem.line, problem.kind) for problem in read_dataset("d").problems
    ]
    assert problems == [
        ("train.txt", 2, "clipped box"),
        ("train.txt", 3, "dropped box"),
        ("train.txt", 4, "dropped box"),
    ]


def test_crowd_and_difficult_objects_are_not_targets():
    content = make_coco()
    content["annotations"][0]["iscrowd"] = 1
    write_test_image("c/a.jpg")
    write_file("c/a.json", content)
    write_file(
        write_test_image("v/a.jpg").with_suffix(".xml"),
        make_voc_xml([("dog", DOG_BOX, "<difficult>1</difficult>")]),
    )
    for directory, kind in ("c", ObjectKind.CROWD), ("v", ObjectKind.DIFFICULT):
        (sample,) = read_dataset(directory).get_split("all")
        assert sample.objects["kind"].tolist() == [kind]
        assert not len(sample.targets)


def test_boxes_follow_image_resizing_and_exif_rotation():
    write_file(write_test_image("d/a.jpg", (200, 100)).with_suffix(".xml"), VOC_XML)
    assert (read_objects(), read_problem_kinds()) == ([("dog", [20, 20, 100, 80])], ["resized image"])
    exif = Image.Exif()
    exif[274] = 6
    write_test_image("d/a.jpg", exif=exif)
    assert (read_objects(), read_problem_kinds()) == ([("dog", [10, 10, 40, 50])], ["rotated labels"])
