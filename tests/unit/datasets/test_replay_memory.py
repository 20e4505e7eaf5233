"""Writing and reading a replay memory."""

from pathlib import Path

import pytest
from support.labels import DOG_OBJECTS, read_objects, write_yolo_dataset

from yolore import YoloreError
from yolore.datasets.reading import read_dataset
from yolore.datasets.replay_memory import get_original_name, write_memory


def test_memory_requires_an_explicit_path_and_preserves_held_out_images():
    dataset = read_dataset(write_yolo_dataset())
    write_memory(Path("run/memory"), dataset.splits["train"], dataset.classes, dataset.splits["val"])
    with pytest.raises(YoloreError, match=r"run/memory: .*replay memory"):
        read_dataset("run")
    memory = read_dataset("run/memory")
    assert {name: list(map(get_original_name, samples)) for name, samples in memory.splits.items()} == {
        "train": ["train.jpg"],
        "val": ["val.jpg"],
    }
    assert read_objects("run/memory") == DOG_OBJECTS
