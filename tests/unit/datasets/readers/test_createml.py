"""Create ML annotation files."""

from pathlib import Path

import pytest
from support.helpers import write_file
from support.labels import DOG_OBJECTS, read_objects, write_files

from yolore import YoloreError
from yolore.datasets.reading import read_dataset


@pytest.mark.parametrize("keys", [("imagefilename", "annotation"), ("imageFilename", "annotations")])
def test_create_ml_accepts_apple_keys(keys):
    box = {"label": "dog", "coordinates": {"x": 30, "y": 25, "width": 40, "height": 30}}
    write_files({"a.jpg": None, "x.json": [dict(zip(keys, ("a.jpg", [box]), strict=True))]})
    assert read_objects() == DOG_OBJECTS
    write_file("d/x.json", Path("d/x.json").read_text()[:-5])
    with pytest.raises(YoloreError, match=r"x\.json: not valid"):
        read_dataset("d")
