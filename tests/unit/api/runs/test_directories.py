"""Creating and locking output directories."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.helpers import list_file_names
from support.toy_onnx import draw_color_cells, write_color_detector

import yolore
from yolore import YoloreError

IMAGE = draw_color_cells([(2, 3)], [(5, 6)])


def test_concurrent_runs_get_separate_directories():
    model = yolore.load(write_color_detector())
    with ThreadPoolExecutor(6) as pool:
        runs = list(pool.map(lambda image_count: model([IMAGE] * image_count, save=True), range(1, 7)))
    assert [len(results) for results in runs] == [1, 2, 3, 4, 5, 6] and len(list_file_names("runs")) == 6


def test_a_locked_directory_is_rejected():
    model = yolore.load(write_color_detector())
    results = model([IMAGE] * 2, out="out", stream=True)
    next(results)
    with pytest.raises(YoloreError, match="another run is writing"):
        model(IMAGE, out="out")
    assert len(list(results)) == 1 and Path("out/detections.jsonl").read_text().count("\n") == 2
