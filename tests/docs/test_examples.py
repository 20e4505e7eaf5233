"""The examples and links in the documentation."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from support.docs import find_code_blocks, find_command_arguments
from support.helpers import NEW_CLASSES, OLD_CLASSES, REPOSITORY_ROOT
from support.toy_onnx import draw_color_cells, write_color_detector, write_test_video
from support.xtf import write_recording

import yolore
from yolore import cli
from yolore.api.options.training import TrainingOptions
from yolore.continual.benchmark import MethodEntry
from yolore.datasets.synthetic import write_synthetic_dataset

PAGES = [*sorted(REPOSITORY_ROOT.glob("*.md")), *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
EXTERNAL_DATASETS = {"VOCdevkit", "coco", "voc07-320", "sonar-debris", "cards"}


# The walkthroughs have their own tests and data.
EXAMPLE_PAGES = [
    page for page in PAGES if any(find_command_arguments(page)) and not page.name.startswith("walkthrough")
]


@pytest.fixture
def example_inputs(yolov8_run, monkeypatch):
    """Create the files that the examples name, and limit training to one epoch on small images."""
    yolov8_run.model.save("best.pt")
    classes_by_dataset = {"yard": OLD_CLASSES, "forklifts": ["star"], "pallets": ["diamond"]}
    for seed, (name, classes) in enumerate(classes_by_dataset.items()):
        write_synthetic_dataset(Path(name), classes, 8, 4, 64, seed)
    write_synthetic_dataset(Path("shapes"), [*OLD_CLASSES, *NEW_CLASSES], 16, 10, 64, seed=2)
    shutil.copytree("yard", "survey")
    write_test_video("yard.mp4", [draw_color_cells([(index + 1, 2)]) for index in range(3)])
    write_recording().rename("line1.xtf")
    validate_options = TrainingOptions.__post_init__

    def shorten_run(options):
        validate_options(options)
        vars(options).update(epochs=1, imgsz=64)

    monkeypatch.setattr(TrainingOptions, "__post_init__", shorten_run)


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_examples_run(page, example_inputs):
    for arguments in find_command_arguments(page):
        if EXTERNAL_DATASETS & {*arguments}:
            # The data set is unavailable, so only the options are validated.
            options = cli.parse_arguments(arguments)
            assert all(MethodEntry.parse(method, 1).label for method in getattr(options, "methods", ()))
        elif arguments[0] == "export" and not any(argument.endswith(".pt") for argument in arguments[3:]):
            # The ONNX export is slow and has its own tests, so later commands get a toy model instead.
            options = cli.parse_arguments(arguments)
            assert yolore.load(options.model).names
            metadata = {"names": repr(dict(enumerate(OLD_CLASSES[:2])))}
            Path(write_color_detector(metadata=metadata)).rename(options.out or "m.onnx")
        else:
            assert cli.main(arguments) == 0, arguments
    for block in find_code_blocks(page, "python"):
        exec(block, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / relative_path if relative_path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.thorough
def test_the_yolox_vit_example_prints_both_tables(monkeypatch, capsys):
    data = write_synthetic_dataset(Path("data"), OLD_CLASSES, 4, 2, 64, seed=0)
    arguments = ["--data", str(data), "--large", "yolox-nano", "--epochs", "1", "--imgsz", "64"]
    for table_number, row_count in ("1", 8), ("2", 12):
        monkeypatch.setattr(sys, "argv", ["script", table_number, *arguments])
        runpy.run_path(REPOSITORY_ROOT / "examples" / "yolox_vit_tables.py")
        assert capsys.readouterr().out.count("\n| yolox") == row_count
