"""The option checks and the search of `distill` with `speedup`, on an untrained teacher."""

import json
from pathlib import Path

import pytest
from support.helpers import (
    OLD_CLASSES,
    calibrate_batch_norm,
    write_file,
)
from support.pruning import use_flops_as_latency

import yolore
from yolore import YoloreError
from yolore.distillation import student_search
from yolore.models.blocks import C2f, Conv
from yolore.models.detector import Detector
from yolore.models.families import ULTRALYTICS, Architecture
from yolore.models.graph import LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.models.pruning.planning import PruningPlan
from yolore.structures.preprocessing import Preprocessing


@pytest.fixture
def teacher():
    """A one-level model whose layers are wide enough to prune."""
    graph = LayerGraph()
    graph.add(Conv(3, 32, 4, 4, padding=0))
    graph.add(Conv(32, 64, 4, 4, padding=0))
    graph.set_levels(neck=[graph.add(C2f.create_standard(64, 64))])
    head = DetectHead.create_standard(graph.neck_shapes, len(OLD_CLASSES))
    detector = Detector(
        Architecture("small", ULTRALYTICS.name), [graph], [head], OLD_CLASSES, Preprocessing(64)
    )
    return yolore.Model("teacher", calibrate_batch_norm(detector))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speedup": 0.5}, "speedup= must be 1 or more"),
        ({"speedup": 2, "model": "yolov8n"}, "cannot be combined with model="),
        ({"speedup": 100}, r"unreachable: the smallest student, at 64 px, is \d"),
    ],
)
def test_invalid_or_unreachable_speedup_is_rejected(options, message, teacher, tiny_dataset, monkeypatch):
    use_flops_as_latency(monkeypatch)
    with pytest.raises(YoloreError, match=message):
        teacher.distill(tiny_dataset, **options)
    assert not Path("runs").exists()


def test_student_that_needs_no_pruning_trains_at_a_low_rate_without_mosaic(
    teacher, tiny_dataset, monkeypatch
):
    # Only the unpruned and the smallest model reach the speedup, as when irregular widths are slow.
    def measure_speedup(search, plan, imgsz, round_count):
        return 3 if plan in (PruningPlan(), search.get_plans(imgsz)[-1]) else 1

    use_flops_as_latency(monkeypatch)
    monkeypatch.setattr(student_search._PruningSearch, "measure_speedup", measure_speedup)
    run = teacher.distill(tiny_dataset, speedup=2, imgsz=64, classes=OLD_CLASSES, epochs=1, device="cpu")
    teacher_row, student_row = run.comparison
    assert student_row["parameters"] == teacher_row["parameters"]
    recipe = json.loads((run.folder / "recipe.json").read_text())
    assert (recipe["lr0"], recipe["augmentation"]["mosaic"]) == (0.0005, 0)


def test_existing_output_directory_is_rejected_before_the_search(teacher, tiny_dataset, monkeypatch):
    monkeypatch.setattr(student_search, "DependencyGraph", None)
    with pytest.raises(YoloreError, match="exists already"):
        teacher.distill(tiny_dataset, speedup=2, out=write_file("run/model.safetensors", b"").parent)
