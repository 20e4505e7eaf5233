"""COCO annotation files."""

import pytest
from support.helpers import write_file, write_test_image
from support.labels import make_coco, make_coco_with_annotation, write_files

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


def test_roboflow_parent_category_is_dropped_and_unused_class_is_retained():
    categories = [
        {"id": 0, "name": "pets", "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": "pets"},
        {"id": 2, "name": "dog", "supercategory": "pets"},
    ]
    write_test_image("d/a.jpg")
    write_file("d/_annotations.coco.json", make_coco(categories=categories))
    assert read_dataset("d").classes == ("cat", "dog")


def test_normalized_coco_boxes_are_rejected():
    with pytest.raises(YoloreError, match=r"x\.json: .*fractions"):
        read_dataset(
            write_files({"a.jpg": None, "x.json": make_coco_with_annotation(bbox=[0.2, 0.3, 0.4, 0.5])})
        )
