"""One training step: its loss terms, and tracing it with `torch.compile`."""

from dataclasses import replace

import pytest
import torch
from support.helpers import NEW_CLASSES, OLD_CLASSES, build_test_detector
from support.stages import build_loader_and_step, build_tiny_stage

from yolore.losses.lwf import YoloLwfLoss
from yolore.losses.responses import DenseResponseLoss
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.merged_heads import MergedHeadsTeacher
from yolore.training import step as step_module
from yolore.training.data import render
from yolore.training.execution import precision
from yolore.training.optim.schedule import compute_schedule


@pytest.fixture(autouse=True)
def disable_bf16(monkeypatch):
    """An untrained teacher's scores differ by less than the resolution of bf16."""
    monkeypatch.setattr(precision, "has_bf16", lambda device: False)


def run_steps(stage, step_count=1, compile_level="none"):
    """Train on the first batch of `stage` `step_count` times, and return the last losses by name."""
    loader, step = build_loader_and_step(stage)
    step.compile_level = compile_level
    spec, _ = next(loader.iterate_epoch(0))
    values = [step(spec, compute_schedule(stage.config, 1, 1)) for _ in range(step_count)]
    return dict(zip(step.loss_names, values[-1], strict=True))


@pytest.mark.parametrize("method", ["lwf", "erd", "rclpod", "yolo-lwf", "hybrid", "dense", "yolox-kd"])
def test_every_distillation_loss_is_positive_on_yolox(method, tiny_dataset):
    # The student may equal its teacher in the first step.
    losses = run_steps(build_tiny_stage("yolox-nano", method, tiny_dataset), step_count=2)
    added_losses = {name: loss for name, loss in losses.items() if name not in ("iou", "obj", "cls", "l1")}
    assert added_losses and all(loss > 0 for loss in added_losses.values()), added_losses


def test_source_shared_by_two_loss_terms_runs_once(tiny_dataset):
    stage = build_tiny_stage("yolov8n", "train", tiny_dataset)
    source, calls = MergedHeadsTeacher(build_test_detector("yolov8n").add_branch(NEW_CLASSES)), []
    source.register_forward_hook(lambda *arguments: calls.append(arguments))
    names = stage.student.names
    teachers = [
        TeacherLossTerm(source, names, names, [YoloLwfLoss()], distilled_classes=OLD_CLASSES),
        TeacherLossTerm(source, names, names, [DenseResponseLoss()], distilled_classes=NEW_CLASSES),
    ]
    losses = run_steps(replace(stage, loss_terms=teachers))
    assert len(calls) == 1 and {"lwf_cls", "kd_cls"} < set(losses)
    assert all(loss.isfinite() for loss in losses.values())


@pytest.fixture
def traced_graphs(monkeypatch):
    """The graphs that `torch.compile` traces. It allows no graph break and generates no code."""
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        step_module,
        "compile_function",
        lambda function: torch.compile(function, backend=record_graph, fullgraph=True, dynamic=False),
    )
    monkeypatch.setattr(render, "warp_images_with_opencv", render.warp_images)
    monkeypatch.setattr(render, "blend_cutouts_with_opencv", render.blend_cutouts)
    return graphs


@pytest.mark.parametrize(
    ("method", "compile_level", "graph_count"),
    [
        pytest.param("hybrid", "all", 5, id="rendering, teacher, body, head and losses"),
        pytest.param("frozen", "losses", 2, id="rendering and losses", marks=pytest.mark.thorough),
    ],
)
def test_step_traces_without_graph_breaks_and_reuses_code(
    method, compile_level, graph_count, traced_graphs, tiny_dataset
):
    results = []
    for level in compile_level, compile_level, "none":
        torch.manual_seed(0)
        results.append(run_steps(build_tiny_stage("yolov8n", method, tiny_dataset), compile_level=level))
        assert len(traced_graphs) == graph_count
    torch.testing.assert_close(results[0], results[2])


def test_full_network_traces_without_graph_breaks(traced_graphs):
    network = build_test_detector("yolov8n").build_network().train()
    images = torch.rand(2, 3, 64, 64)
    outputs = step_module.compile_function(step_module._run_module)(network, images)
    assert len(traced_graphs) == 1
    torch.testing.assert_close(outputs.logits, network(images).logits)
