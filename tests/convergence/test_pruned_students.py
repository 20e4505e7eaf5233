"""`distill` with `speedup`, and INT8 export, on trained models. FLOPs replace the measured latency."""

import base64
import re

import numpy as np
import onnx
import pytest
from support.helpers import (
    CPU,
    NEW_CLASSES,
    OLD_CLASSES,
    have_same_weights,
)
from support.pruning import count_flops, rank_channels, use_flops_as_latency

import yolore
from yolore.datasets.reading import read_dataset
from yolore.distillation import student_search
from yolore.distillation.calibration import load_calibration_batch
from yolore.evaluation.scoring import evaluate
from yolore.models.pruning.channel_removal import apply_pruning_plan, refit_weights
from yolore.models.pruning.planning import build_pruning_plans
from yolore.models.runtime import create_predictor


def count_model_flops(model):
    return count_flops(create_predictor(model.detector, CPU))


def test_refit_weights_restores_the_accuracy_of_a_pruned_model(yolov8_run, old_data):
    model, data = yolov8_run.model.detector.with_classes(OLD_CLASSES).eval(), read_dataset(old_data)
    images = load_calibration_batch(data.get_split("train"), model, 32)
    dependency_graph, importance = rank_channels(model, images)
    plans = build_pruning_plans(dependency_graph, importance, 64)
    pruned, origins = apply_pruning_plan(model, dependency_graph, importance, plans[len(plans) * 7 // 8])

    def measure_map():
        return evaluate(create_predictor(pruned, CPU), data.get_split("val"), "coco").metrics["map"]

    map_before_refit = measure_map()
    refit_weights(pruned, model, origins, images)
    assert measure_map() > max(0.6, map_before_refit + 0.1)


@pytest.fixture(scope="session")
def pruned_run(run_once, branched_run, old_data, new_data):
    """The run that prunes a branched teacher to one network with a third of its FLOPs."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_flops_as_latency(monkeypatch)
        return run_once("pruned", branched_run.model.distill, data=[old_data, new_data], speedup=3, epochs=8)


def test_branched_teacher_is_pruned_to_one_network_at_the_requested_speedup(
    pruned_run, branched_run, old_data, new_data
):
    assert pruned_run.classes == OLD_CLASSES + NEW_CLASSES and not pruned_run.model.detector.branches
    assert 3 <= count_model_flops(branched_run.model) / count_model_flops(pruned_run.model) < 3.5
    assert pruned_run.model.val(old_data).map50 > 0.9 and pruned_run.model.val(new_data).map50 > 0.8


def test_report_plots_accuracy_against_latency(pruned_run):
    section = (pruned_run.folder / "report.html").read_text().partition("Accuracy against latency")[2]
    chart = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", section)[1]).decode()
    assert all(f">{text}<" in chart for text in ("teacher", "student", "latency (ms)", "AP50"))


def test_pruned_student_exports_in_int8(pruned_run, old_data):
    run = pruned_run.model.export(int8=True, data=old_data, out="int8.onnx")
    float_row, int8_row = run.comparison
    assert float_row["map50"] == pytest.approx(pruned_run.model.val(old_data).map50, abs=1e-3)
    assert int8_row["map50"] == yolore.val(model="int8.onnx", data=old_data).map50 > float_row["map50"] - 0.03
    weights = [tensor for tensor in onnx.load("int8.onnx").graph.initializer if len(tensor.dims) == 4]
    int8_weight_count = sum(
        np.prod(weight.dims) for weight in weights if weight.data_type == onnx.TensorProto.INT8
    )
    assert int8_weight_count > 0.9 * sum(np.prod(weight.dims) for weight in weights)


def test_trial_selects_imgsz_and_resume_keeps_it(yolov8_run, tiny_dataset, monkeypatch, capfd):
    use_flops_as_latency(monkeypatch)
    options = {
        "speedup": 2,
        "teacher_imgsz": 96,
        "classes": OLD_CLASSES,
        "epochs": 1,
        "device": "cpu",
        "out": "run",
    }
    run = yolov8_run.model.distill(tiny_dataset, **options)
    trials = re.findall(r"at (\d+) px: score ([\d.]+)", capfd.readouterr().err)
    assert [size for size, _ in trials] == ["96", "64"]
    assert run.model.detector.preprocessing.imgsz == int(max(trials, key=lambda trial: float(trial[1]))[0])
    monkeypatch.setattr(student_search, "DependencyGraph", None)
    assert have_same_weights(yolore.distill(resume=True, out="run", device="cpu").model, run.model)


def test_student_that_training_degrades_is_saved_with_its_initial_weights(
    yolov8_run, old_data, monkeypatch, capfd
):
    use_flops_as_latency(monkeypatch)
    run = yolov8_run.model.distill(old_data, speedup=1.1, epochs=1, fraction=0.2, lr0=0.3, device="cpu")
    assert "saved as it was before" in capfd.readouterr().err and run.metrics.map50 > 0.9
    assert have_same_weights(yolore.load(run.folder), yolore.load(run.folder / "start.safetensors"))
