"""The readers mark the objects that a model labelled."""

from pathlib import Path

import pytest
from support.helpers import write_file
from support.labels import YOLO_ROW, make_coco, write_files, write_yolo_dataset

from yolore.datasets.model_labelled import RECORD_COLUMNS, RECORD_FILE_NAME, make_record_row
from yolore.datasets.reading import read_dataset


def list_model_labelled_flags(dataset):
    return [flag for sample in dataset.get_split("all") for flag in sample.objects["is_model_labelled"]]


@pytest.mark.parametrize("path", ["d", "d/data.yaml", "link"])
def test_recorded_label_files_are_model_labelled_until_edited(path):
    Path("link").symlink_to(write_yolo_dataset())
    assert list_model_labelled_flags(read_dataset(path)) == [False, False]

    label_files = "labels/train/train.txt", "labels/val/val.txt"
    rows = [make_record_row(file, YOLO_ROW.encode(), "model.pt", "video.mp4", 0) for file in label_files]
    write_file(f"d/{RECORD_FILE_NAME}", "\n".join(",".join(map(str, row)) for row in [RECORD_COLUMNS, *rows]))
    write_file("d/labels/val/val.txt", YOLO_ROW.replace("1", "0", 1))
    dataset = read_dataset(path)
    assert (list_model_labelled_flags(dataset), dataset.model_labelled_count) == ([True, False], 1)


@pytest.mark.parametrize("has_scores", [False, True])
def test_index_with_scores_is_model_labelled(has_scores):
    content = make_coco()
    if has_scores:
        content["annotations"][0]["score"] = 0.5
    dataset = read_dataset(write_files({"a.jpg": None, "labels.json": content}))
    assert list_model_labelled_flags(dataset) == [has_scores]
