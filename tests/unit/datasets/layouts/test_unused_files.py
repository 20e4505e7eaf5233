"""Every file of a data set is either used or reported."""

from pathlib import Path

import pytest
from support.labels import (
    YOLO_ROW,
    make_coco,
    read_problems_by_file,
    read_split_stems,
    write_files,
    write_yolo_dataset,
)

from yolore.datasets.reading import read_dataset


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("images/train/phone.HEIC", b"\0\0\0\x18ftypheic", "unreadable image"),
        ("images/train/clip.mp4", b"\0\0\0\x18ftypmp42", "unused file"),
        ("images/test/c.jpg", None, "unused image"),
        ("images/train/train_vis.jpg", None, "unused image"),
        ("images/train/previews/train.jpg", None, "unused image"),
        ("labels/train/orphan.txt", YOLO_ROW, "unused label file"),
        ("labels_old/train/train.txt", YOLO_ROW, "unused label file"),
        ("more.json", make_coco(), "unused label file"),
        ("classes.txt", "dog\ncat", "other class list"),
        ("batch2.zip", b"PK", "unused file"),
    ],
)
def test_unused_file_is_reported(name, content, kind):
    write_files({name: content}, write_yolo_dataset())
    assert (read_split_stems(), read_problems_by_file()) == (
        {"train": ["train"], "val": ["val"]},
        {Path(name).name: kind},
    )
    assert Path(name).name in read_dataset("d").format_summary()


def test_label_file_in_unknown_format_is_reported():
    assert read_problems_by_file(
        write_files({"a.jpg": None, "via.csv": "filename,region_shape_attributes\n"})
    ) == {"via.csv": "unused label file"}
