"""Ultralytics NDJSON files."""

import json
from pathlib import Path

import pytest
from support.helpers import write_file
from support.labels import DOG_OBJECTS, make_ndjson, read_objects, write_files

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


def test_ndjson_defines_splits_and_errors_omit_urls():
    lines = [
        {"file": "a.jpg", "split": split, "url": "https://host.invalid/a?key=secret"}
        for split in ("train", "val")
    ]
    write_files({"x.ndjson": make_ndjson(*lines)})
    with pytest.raises(YoloreError, match=r"a\.jpg.*no such image") as error:
        read_dataset("d")
    assert "secret" not in str(error.value)
    write_files({"images/train/a.jpg": None, "images/val/a.jpg": None})
    for source in "d", "d/x.ndjson":
        splits = read_dataset(source).splits
        assert {name: sample.path.parent.name for name, (sample,) in splits.items()} == {
            name: name for name in splits
        }


@pytest.mark.parametrize("image_path", ["images/train/a.jpg", "train/a.jpg", "a.jpg"])
@pytest.mark.parametrize(("root", "path"), [("shots", "d/set.ndjson"), ("../shots", "d")])
def test_ndjson_accepts_an_image_root_and_sparse_class_ids(root, path, image_path):
    header = {"type": "dataset", "path": root, "class_names": {"0": "cat", "7": "dog"}}
    image = {"file": "a.jpg", "split": "train", "annotations": {"boxes": [[7, 0.3, 0.5, 0.4, 0.6]]}}
    write_files({"set.ndjson": f"{json.dumps(header)}\n{json.dumps(image)}", f"{root}/{image_path}": None})
    assert (read_objects(path), read_dataset(path).categories) == (DOG_OBJECTS, {0: "cat", 7: "dog"})
    write_file("d/set.ndjson", Path("d/set.ndjson").read_text().replace("[[7", "[[3"))
    with pytest.raises(YoloreError, match="ndjson:2: class id 3 is not among the ids 0, 7"):
        read_dataset(path)
