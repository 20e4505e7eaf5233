"""Checkpoints that yolore wrote, run by Ultralytics and read back by yolore."""

import copy
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
    calibrate_batch_norm,
    mark_thorough,
    unpack_format_1_file,
    write_file,
)
from support.pruning import rank_channels
from support.ultralytics_runner import NANO_CASES, ORACLE_PATH, requires_ultralytics, run_ultralytics

import yolore
from yolore.formats import saving
from yolore.models.blocks import FinalConv, Sequential
from yolore.models.detector import Detector
from yolore.models.graph import LayerGraph
from yolore.models.pruning.channel_removal import apply_pruning_plan, refit_weights
from yolore.models.pruning.planning import build_pruning_plans

pytestmark = requires_ultralytics


def add_branch_with_towers(model):
    """Return `model` with a branch that copies the head and the neck's last block at each level."""
    branch = LayerGraph(model.trunk)
    layers = {layer.layer_index: layer for layer in model.trunk.layers}
    neck = [
        branch.add(copy.deepcopy(layers[index].block), *layers[index].inputs) for index in model.trunk.neck
    ]
    head = copy.deepcopy(model.heads[0])
    head.reorder_classes([None] * len(NEW_CLASSES))
    graphs, heads = [model.trunk, branch.set_levels(neck=neck)], [model.heads[0], head]
    return Detector(
        model.architecture, graphs, heads, [*OLD_CLASSES, *NEW_CLASSES], model.preprocessing, model.origins
    )


def add_branch_without_towers(model):
    model = add_branch_with_towers(model)
    for head in filter(None, [model.heads[1], model.heads[1].one_to_one]):
        for level, shape in enumerate(model.branches[0].neck_shapes):
            head.box_towers[level], head.class_towers[level] = Sequential([]), Sequential([])
            head.regressors[level] = FinalConv.from_bias(shape.width, head.regressors[level].bias.detach())
            head.classifiers[level] = FinalConv(shape.width, len(NEW_CLASSES))
    return model


def prune_detector(model, images):
    dependency_graph, importance = rank_channels(model, images)
    plans = build_pruning_plans(dependency_graph, importance, 128)
    pruned, origins = apply_pruning_plan(model, dependency_graph, importance, plans[len(plans) // 2])
    refit_weights(pruned, model, origins, images)
    assert pruned.parameter_count < 0.8 * model.parameter_count
    return pruned.eval()


BRANCH_BUILDERS = {
    "branched": lambda model: model.add_branch(NEW_CLASSES),
    "towers": add_branch_with_towers,
    "towerless": add_branch_without_towers,
}


def add_new_classes(model, images, variant):
    """Return `model` with five classes that all score, as after `extend`.

    `variant` selects the branch, if any.
    """
    model = yolore.load(yolore.Model("m", model), OLD_CLASSES).detector
    has_branch = variant in BRANCH_BUILDERS
    model = (
        BRANCH_BUILDERS[variant](model) if has_branch else model.with_classes([*OLD_CLASSES, *NEW_CLASSES])
    )
    network = model.build_network(-1, head_only=not has_branch)
    with torch.no_grad():
        for layer in network.head.get_classifiers():
            layer.weight[-2:].normal_(0, layer.in_channels**-0.5 / 6)
            layer.bias[-2:] = -3.2
        if has_branch:
            for layer in network.head.regressors:
                layer.weight /= 10  # Otherwise some distances would be negative.
            for norm in network.modules():
                if isinstance(norm, torch.nn.BatchNorm2d):
                    norm.momentum = 1.0
            network.train()(images)
    return model.eval()


COMMON_STEPS = ["val", "onnx", "train"]
STEPS_BY_STEM = {
    **{f"{case}-plain": [*COMMON_STEPS, "track", "openvino"] for case in NANO_CASES},
    **{f"{case}-branched": [*COMMON_STEPS, "track", "openvino"] for case in NANO_CASES},
    **{
        f"{case}+loss-{variant}": COMMON_STEPS
        for case in ("yolov8n", "yolo11n", "yolo26n")
        for variant in ("towers", "towerless", "pruned")
    },
    **{f"{case}-plain": ["train"] for case in ("yolov8n-p6", "yolo11n+grey", "yolo11n+fused")},
    "yolo26n-seg-branched": ["nmsfree"],
    "many-classes": ["train"],
    "format-1": ["train"],
    "custom-plain": ["train"],
}
DEFAULT_STEMS = (
    "yolo11n+loss-plain",
    "yolo26n+loss-branched",
    "yolov8n+loss-pruned",
    "yolo26n-seg-branched",
    "format-1",
    "custom-plain",
)
STEMS = [stem if stem in DEFAULT_STEMS else mark_thorough(stem) for stem in STEPS_BY_STEM]


@pytest.fixture(scope="session")
def job_directory(create_shared_directory, get_checkpoint, dataset, images, request):
    """The checkpoints that the selected tests use, and Ultralytics' results for them in `run.json`."""
    selected_stems = {
        item.callspec.params["stem"] for item in request.session.items if "job_directory" in item.fixturenames
    }
    jobs = {stem: steps for stem, steps in STEPS_BY_STEM.items() if stem in selected_stems}

    def build_detector(stem, directory):
        case, _, variant = stem.rpartition("-")
        if stem == "format-1":
            return yolore.load(unpack_format_1_file("yolov8n-branched", directory)).detector
        if stem == "many-classes":
            model = yolore.load(get_checkpoint("yolo11n+loss")).detector
            return model.with_classes([*model.names, *(f"class {i}" for i in range(78))])
        model = add_new_classes(yolore.load(get_checkpoint(case)).detector, images, variant)
        return prune_detector(model, images) if variant == "pruned" else model

    def write_and_run_jobs(directory):
        torch.manual_seed(0)
        for stem, steps in jobs.items():
            model = build_detector(stem, directory)
            model.preprocessing = replace(model.preprocessing, imgsz=128, tile=None)
            for suffix in ".pt", ".safetensors":
                saving.save_detector(model, directory / f"yolore-{stem}{suffix}")
            channels = {"channels": 1} if "grey" in stem else {}
            data = {"path": str(dataset), "train": "images/train", "val": "images/val", "names": model.names}
            scores = model(images)[:, 4:].amax(1).flatten().unique().flip(0)[:200]
            # The threshold is in the widest gap between scores, so that rounding changes no detection.
            gap_index = 20 + (scores[20:-1] - scores[21:]).argmax() if len(scores) > 30 else 0
            job = {
                "steps": steps,
                "conf": scores[gap_index : gap_index + 2].mean().item(),
                "images": str(dataset / "grey" if "grey" in stem else dataset / "images" / "val"),
                "data": str(write_file(directory / f"{stem}.yaml", data | channels)),
            }
            write_file(directory / f"yolore-{stem}.json", job)
        run_ultralytics(directory, ORACLE_PATH, "run", *(f"yolore-{stem}" for stem in jobs))

    return create_shared_directory("ultralytics-jobs", write_and_run_jobs)


def assert_same_detections(actual, expected):
    """`actual` and `expected` hold, for each image, rows of corners, score and class index in any order."""
    assert sum(map(len, actual)) >= 4
    for actual_rows, expected_rows in zip(actual, expected, strict=True):
        difference = np.abs(np.reshape(actual_rows, (-1, 1, 6)) - np.reshape(expected_rows, (1, -1, 6)))
        is_close = (difference <= [0.05] * 4 + [1e-4, 0]).all(-1)
        assert len(actual_rows) == len(expected_rows) and is_close.any(0).all() and is_close.any(1).all()


@pytest.mark.parametrize("stem", STEMS)
def test_ultralytics_runs_a_written_checkpoint(stem, job_directory, images):
    job = json.loads((job_directory / f"yolore-{stem}.json").read_text())
    results = json.loads((job_directory / "run.json").read_text())[f"yolore-{stem}"]
    model = yolore.load(job_directory / f"yolore-{stem}.safetensors")
    boxes = [result.boxes for result in model.predict(job["images"], conf=job["conf"])]
    detections = [
        np.column_stack([image_boxes.xyxy, image_boxes.conf, image_boxes.cls]) for image_boxes in boxes
    ]
    assert results["names"] == list(model.names.values())
    assert_same_detections(detections, results["predict"])
    if "onnx" in job["steps"]:
        assert_same_detections(detections, results["onnx"])
        assert 0 <= results["val"] <= 1
    if "openvino" in job["steps"]:
        assert_same_detections(detections, results["openvino"])
        assert results["track"] == len(detections)
    if "train" in job["steps"]:
        towers = [tower for head in model.detector.heads for tower in head.box_towers]
        if model.detector.architecture.is_pruned or not all(map(len, towers)):
            assert all(
                re.match(r"model\.\d+\.(one2one_)?cv[23]\.\d\.", key) for key in results["untransferred_keys"]
            )
        else:
            assert results["untransferred_keys"] == []
        assert yolore.load(results["trained_path"]).names == model.names
    if stem in ("yolov8n+loss-plain", "yolo11n+loss-plain"):
        assert results["module_count"] == results["rebuilt_module_count"]
    if "nmsfree" in job["steps"]:
        networks = [model.detector.build_network(i) for i in range(2)]
        best_scores = torch.stack(
            [network(images).one_to_one.scores.amax((1, 2)) for network in networks]
        ).amax(0)
        np.testing.assert_allclose(
            [rows[0][4] for rows in results["nmsfree"]], best_scores.detach(), rtol=1e-3
        )


@pytest.mark.parametrize("stem", STEMS)
@torch.no_grad()
def test_written_checkpoint_reads_back_with_its_branches(stem, job_directory, images):
    original, reloaded = (
        yolore.load(job_directory / f"yolore-{stem}{suffix}").detector for suffix in (".safetensors", ".pt")
    )
    assert (reloaded.names_by_head, reloaded.origins, reloaded.preprocessing) == (
        original.names_by_head,
        original.origins,
        original.preprocessing,
    )
    tower_lengths = [
        [len(tower) for head in model.heads for tower in head.box_towers] for model in (original, reloaded)
    ]
    assert tower_lengths[0] == tower_lengths[1]
    torch.testing.assert_close(reloaded(images), original(images), rtol=1e-3, atol=1e-2)


REBUILD_PROGRAM = """
import sys, torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

for file in sys.argv[1:]:
    model = YOLO(file).model.eval()
    rebuilt = DetectionModel(model.yaml, verbose=False)  # As its `train` does.
    loaded_shapes, rebuilt_shapes = (
        {key: tensor.shape for key, tensor in network.model[:-1].state_dict().items()}
        for network in (model, rebuilt)
    )
    assert loaded_shapes == rebuilt_shapes, (file, loaded_shapes.items() ^ rebuilt_shapes.items())
    model.end2end = False
    torch.save(model.fuse(verbose=False)(torch.load("images.pth"))[0], file + "h")
"""


@pytest.mark.thorough
@torch.no_grad()
def test_ultralytics_runs_a_pruned_model_and_rebuilds_its_trunk():
    images, outputs = torch.rand(2, 3, 64, 64), {}
    for name in "yolov8n", "yolo26n":
        model = calibrate_batch_norm(build_test_detector(name))
        dependency_graph, importance = rank_channels(model, images)
        plans = build_pruning_plans(dependency_graph, importance, 64)
        for index in len(plans) // 2, -1:
            pruned = calibrate_batch_norm(
                apply_pruning_plan(model, dependency_graph, importance, plans[index])[0]
            )
            file = f"{len(outputs)}.pt"
            yolore.Model(name, pruned).save(file)
            outputs[file] = pruned(images)
    torch.save(images, "images.pth")
    run_ultralytics(Path.cwd(), "-c", REBUILD_PROGRAM, *outputs)
    for file, output in outputs.items():
        torch.testing.assert_close(torch.load(f"{file}h"), output, rtol=1e-3, atol=1e-2)
