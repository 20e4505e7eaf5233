"""Helpers for the pruning tests, which measure FLOPs in place of time."""

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from yolore.distillation import student_search
from yolore.distillation.calibration import load_calibration_batch
from yolore.models.pruning.dependency_graph import DependencyGraph
from yolore.models.pruning.importance import measure_importance


def count_flops(predictor):
    """Return the FLOPs of one forward pass of `predictor` at its image size."""
    side = predictor.preprocessing.imgsz
    # The counter does not count oneDNN's private operators.
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        predictor.runtime(np.zeros((1, side, side, 3), np.uint8), torch.get_num_threads())
    return counter.get_total_flops()


def use_flops_as_latency(monkeypatch):
    """Make the student search deterministic, and limit it to 32 calibration images."""
    monkeypatch.setattr(
        student_search, "measure_latencies", lambda predictors, _: list(map(count_flops, predictors))
    )
    monkeypatch.setattr(
        student_search,
        "load_calibration_batch",
        lambda samples, detector, _: load_calibration_batch(samples, detector, 32),
    )


def rank_channels(model, images):
    """Return the dependency graph of `model`, and its importance estimates on `images`."""
    dependency_graph = DependencyGraph(model)
    return dependency_graph, measure_importance(model, dependency_graph, images.split(16))
