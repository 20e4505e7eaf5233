"""Pruning plans, applied to models with random weights."""

import pytest
import torch
from support.helpers import (
    CPU,
    build_test_detector,
    calibrate_batch_norm,
    mark_thorough,
)
from support.pruning import count_flops, rank_channels

import yolore
from yolore.models.pruning.channel_removal import apply_pruning_plan, refit_weights
from yolore.models.pruning.dependency_graph import DependencyGraph, get_conv2d
from yolore.models.pruning.importance import measure_importance
from yolore.models.pruning.planning import PruningPlan, build_pruning_plans
from yolore.models.runtime import create_predictor


@pytest.mark.parametrize("name", [mark_thorough("yolov8n"), "yolo26n", "yolox-nano-vit"])
@torch.no_grad()
def test_unused_channels_are_removed_without_changing_the_output(name):
    model, images = build_test_detector(name), torch.rand(4, 3, 64, 64)
    dependency_graph = DependencyGraph(model)
    widths = {group: group.width // 2 for unit in dependency_graph.get_pruning_units() for group in unit}
    keep_masks = {group: torch.randperm(group.width) < width for group, width in widths.items()}
    for block, dependencies in dependency_graph.convs.items():
        if get_conv2d(block).groups == 1:
            is_used = torch.cat(
                [keep_masks.get(group, torch.ones(group.width)) for group, _ in dependencies.inputs]
            )
            get_conv2d(block).weight *= is_used[:, None, None]
    calibrate_batch_norm(model)
    importance = measure_importance(model, dependency_graph, [images])
    widths = {group: width for group, width in widths.items() if group in importance.rankings}
    pruned, _ = apply_pruning_plan(model, dependency_graph, importance, PruningPlan(widths))
    torch.testing.assert_close(pruned(images), model(images), rtol=1e-3, atol=1e-4)
    assert count_flops(create_predictor(pruned, CPU)) < 0.5 * count_flops(create_predictor(model, CPU))


@pytest.mark.thorough
def test_smallest_plan_gives_a_model_that_saves_and_loads():
    model = calibrate_batch_norm(build_test_detector("yolox-nano", backbone="test_resnet"))
    images = torch.rand(2, 3, 64, 64)
    dependency_graph, importance = rank_channels(model, images)
    plan = build_pruning_plans(dependency_graph, importance, 64)[-1]
    pruned, origins = apply_pruning_plan(model, dependency_graph, importance, plan)
    refit_weights(pruned, model, origins, images)
    assert plan.removed_blocks and all(
        plan.get_width(unit[0]) % 16 == 0 for unit in dependency_graph.get_pruning_units()
    )
    yolore.Model("pruned", pruned).save("pruned.safetensors")
    loaded = yolore.load("pruned.safetensors").detector
    assert loaded.architecture.name == "yolox-nano-pruned"
    torch.testing.assert_close(loaded(images), pruned(images), rtol=1e-3, atol=1e-3)
