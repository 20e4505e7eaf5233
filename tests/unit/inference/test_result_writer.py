"""The crops and COCO files that `predict` writes."""

from pathlib import Path

import cv2
import pytest
from support.toy_onnx import (
    METADATA,
    draw_color_cells,
    get_cell_box,
    write_color_detector,
    write_test_video,
)
from support.videos import RED_CELL_IMAGE

import yolore
from yolore.datasets.reading import read_dataset


@pytest.fixture
def model():
    return yolore.load(write_color_detector())


def test_coco_output_of_a_video_is_a_readable_dataset(model):
    model.predict(write_test_video("v.mp4", [RED_CELL_IMAGE] * 3), out="out", save_coco=True)
    samples = read_dataset("out/annotations.json").get_split("all")
    assert [sample.objects["box"].tolist() for sample in samples] == [[get_cell_box(2, 3)]] * 3


def test_class_names_cannot_move_crops_outside_their_directory():
    model = write_color_detector(metadata=METADATA | {"names": "['../../up', 'sky/blue']"})
    cv2.imwrite("a.png", draw_color_cells([(2, 3)], [(5, 5), (1, 6)]))
    yolore.predict(model=model, source="a.png", out="out", save_crop=True)
    crops = {path.parent.name: cv2.imread(path) for path in Path("out/crops").glob("*/*.jpg")}
    assert len(list(Path().rglob("*.jpg"))) == 3 and crops.keys() == {"_._.._up", "sky_blue"}
    assert crops["sky_blue"].shape == (24, 24, 3) and crops["sky_blue"][12, 12].argmax() == 0


def test_each_class_has_a_distinct_crop_directory():
    model = write_color_detector(metadata=METADATA | {"names": "['12/24V', '12:24V']"})
    yolore.predict(model=model, source=draw_color_cells([(2, 3)], [(5, 5)]), out="out", save_crop=True)
    channels = {path.parent.name: cv2.imread(path)[12, 12].argmax() for path in Path("out/crops").glob("*/*")}
    assert channels == {"12_24V": 2, "12_24V_2": 0}
