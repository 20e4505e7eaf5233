"""One short training run on tiles, with class names that contain markup."""

import csv
import shutil

import pytest
from support.helpers import (
    write_file,
)

import yolore


@pytest.fixture(scope="session")
def markup_dataset(create_shared_directory, tiny_dataset):
    """A data set with one empty box, whose class names are HTML, a formula and other markup."""

    def write_dataset(directory):
        shutil.copytree(tiny_dataset, directory, dirs_exist_ok=True)
        names = ["<script>alert(1)</script>", "=1+1", "[bold]$x^$", "_猫", "e"]
        write_file(directory / "data.yaml", {"names": names})
        write_file(directory / "labels/train/0000.txt", "1 0.5 0.5 0 0")

    return create_shared_directory("markup_dataset", write_dataset)


@pytest.fixture(scope="session")
def tiled_run(run_once, markup_dataset):
    options = {"model": "yolox-nano", "imgsz": 64, "tile": 48, "epochs": 1}
    return run_once("tiled_markup", yolore.train, data=markup_dataset, **options)


def test_model_stores_its_training_tile_size(tiled_run):
    assert yolore.load(tiled_run.folder).detector.preprocessing.tile == 48
    assert "1 epochs of 64 images" in (tiled_run.folder / "report.html").read_text()


def test_class_names_are_escaped_in_reports_and_csv_files(tiled_run, markup_dataset):
    html = (tiled_run.folder / "report.html").read_text()
    assert "<script" not in html and "&lt;script&gt;alert(1)" in html and 'src="http' not in html
    rows = list(
        csv.reader((yolore.check(data=markup_dataset).folder / "problems.csv").read_text().splitlines())
    )
    assert rows[1][3].startswith("'=1+1 in 0000.png")
