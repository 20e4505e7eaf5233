"""Applies a pruning plan to a detector, and refits the remaining weights to the original's activations."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.blocks import C2f, Conv, FinalConv, Sequential
from yolore.models.detector import Detector
from yolore.models.families import PRUNED_SUFFIX
from yolore.models.graph import LayerGraph
from yolore.models.pruning.dependency_graph import ChannelSpan, DependencyGraph, get_conv2d
from yolore.models.pruning.importance import Importance
from yolore.models.pruning.planning import PruningPlan

_MAX_SAMPLED_CELLS = 16_000
_RIDGE = 0.03


class ConvOrigin(NamedTuple):
    """The original convolution from which a pruned one derives."""

    block: Conv | FinalConv
    output_indices: Tensor
    """The indices of the remaining output channels in `block`."""


def _select_keep_indices(spans: Sequence[ChannelSpan], plan: PruningPlan, importance: Importance) -> Tensor:
    """Return the indices of the channels in `spans` that `plan` keeps, as ranked by `importance`."""
    keep_indices = []
    start = 0
    for group, block in spans:
        if block not in plan.removed_blocks:
            ranking = importance.rankings.get(group)
            order = ranking.order if ranking else torch.arange(group.width)
            keep_indices.append(start + order[group.width - plan.get_width(group) :].sort().values)
        start += group.width
    return torch.cat(keep_indices)


def _slice_conv(block: Conv | FinalConv, input_indices: Tensor, output_indices: Tensor) -> None:
    """Reduce `block` in place to the channels `input_indices` and `output_indices`."""
    conv = get_conv2d(block)
    for tensor in (*block.parameters(), *block.buffers()):
        if tensor.ndim:
            tensor.data = tensor.data[output_indices]
    if conv.groups == 1:
        conv.weight.data = conv.weight.data[:, input_indices]
    else:
        conv.groups = len(output_indices)
    conv.in_channels = len(input_indices)
    conv.out_channels = len(output_indices)
    if isinstance(block, Conv) and isinstance(block.norm, nn.BatchNorm2d):
        block.norm.num_features = len(output_indices)


def apply_pruning_plan(
    detector: Detector, dependency_graph: DependencyGraph, importance: Importance, plan: PruningPlan
) -> tuple[Detector, dict[Conv | FinalConv, ConvOrigin]]:
    """Return a pruned copy of a detector, and the origin of each of its convolutions.

    Args:
        detector: The detector to prune, which is not modified.
        dependency_graph: The channel dependencies of `detector`.
        importance: Determines which channels of each group are removed.
        plan: The remaining widths and the removed blocks.
    """
    copies: dict[int, Any] = {}
    copied = copy.deepcopy(detector, copies)
    origins = {}
    for block, dependencies in dependency_graph.convs.items():
        if plan.removed_blocks.isdisjoint(dependencies.enclosing_blocks):
            output_indices = _select_keep_indices(dependencies.outputs, plan, importance)
            _slice_conv(
                copies[id(block)], _select_keep_indices(dependencies.inputs, plan, importance), output_indices
            )
            origins[copies[id(block)]] = ConvOrigin(block, output_indices)
    for parent in {dependency_graph.removable_blocks[block] for block in plan.removed_blocks}:
        attribute = "blocks" if isinstance(parent, C2f) else "inner"
        remaining_blocks = [
            copies[id(block)] for block in getattr(parent, attribute) if block not in plan.removed_blocks
        ]
        setattr(copies[id(parent)], attribute, Sequential(remaining_blocks))

    trunk = LayerGraph()
    for layer in copied.trunk.layers:
        trunk.add(layer.block, *layer.inputs)
    trunk.set_levels(backbone=copied.trunk.backbone, neck=copied.trunk.neck)
    architecture = detector.architecture
    if plan != PruningPlan() and not architecture.is_pruned:
        architecture = replace(architecture, name=architecture.name + PRUNED_SUFFIX)
    pruned = Detector(architecture, [trunk], copied.heads, copied.names, copied.preprocessing, copied.origins)
    return pruned.train(detector.training), origins


def solve_least_squares(inputs: Tensor, targets: Tensor, ridge: float = _RIDGE) -> Tensor:
    """Return the (O, I) ridge regression matrix from the (N, I) `inputs` to the (N, O) `targets`.

    Both are centred first. `ridge` is the penalty as a fraction of the mean variance of `inputs`.
    """
    inputs = inputs - inputs.mean(0)
    gram = inputs.T @ inputs
    gram.diagonal().add_(ridge * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram, inputs.T @ (targets - targets.mean(0))).T


def _sample_cells(output: Tensor, confidence: Tensor) -> tuple[Tensor, ...]:
    """Return the image, row and column indices of random cells of the (B, C, H, W) tensor `output`.

    Half of the probability mass is proportional to `confidence`, and the other half is uniform.
    """
    weights = F.adaptive_max_pool2d(confidence, (output.shape[2], output.shape[3]))[:, 0]
    cumulative = (weights + weights.mean() + 1e-9).flatten().double().cumsum(0)
    sample_count = min(_MAX_SAMPLED_CELLS, 2 * len(cumulative))
    draws = (
        torch.rand(sample_count, generator=torch.Generator().manual_seed(0)).to(cumulative) * cumulative[-1]
    )
    return torch.unravel_index(torch.searchsorted(cumulative, draws), weights.shape)


def _extract_patches(conv: nn.Conv2d, x: Tensor, cells: Sequence[Tensor]) -> Tensor:
    """Return the (cells, channels x kernel x kernel) patches of `x` from which `conv` computes `cells`."""
    image_indices, rows, columns = cells
    offsets = conv.dilation[0] * torch.arange(conv.kernel_size[0], device=x.device)
    rows = conv.stride[0] * rows[:, None, None] + offsets[:, None]
    columns = conv.stride[0] * columns[:, None, None] + offsets
    padded = F.pad(x, [int(conv.padding[0])] * 4)
    return padded[image_indices[:, None, None], :, rows, columns].permute(0, 3, 1, 2).flatten(1)


def _compute_confidence_map(detector: Detector, images: Tensor) -> Tensor:
    """Return the (B, 1, H, W) best score of `detector` for `images` over all levels, on the finest grid."""
    outputs = detector.build_network()(images)
    grids = outputs.grids
    levels = outputs.scores.amax(-1).split([grid.height * grid.width for grid in grids], 1)
    finest_grid = min(grids)
    score_maps = [
        level.view(-1, 1, grid.height, grid.width) for level, grid in zip(levels, grids, strict=True)
    ]
    return torch.stack(
        [F.interpolate(score_map, (finest_grid.height, finest_grid.width)) for score_map in score_maps]
    ).amax(0)


@torch.no_grad()
def refit_weights(
    pruned: Detector, original: Detector, origins: Mapping[Conv | FinalConv, ConvOrigin], images: Tensor
) -> None:
    """Update each pruned convolution by least squares to reproduce the output of its origin (He et al. 2017).

    The remaining channels thus compensate for the removed ones, and training starts from a working detector.

    Args:
        pruned: The detector to update in place, in evaluation mode.
        original: The detector before pruning, in evaluation mode.
        origins: The mapping that `apply_pruning_plan` returned.
        images: (B, 3, H, W) RGB calibration images in [0, 1].
    """
    confidence = _compute_confidence_map(original, images)
    targets = {}

    def record_targets(conv: nn.Conv2d, _: object, output: Tensor) -> None:
        cells = _sample_cells(output, confidence)
        targets[conv] = cells, output.permute(0, 2, 3, 1)[cells]

    def correct_weights(block: Conv | FinalConv, inputs: tuple[Tensor]) -> None:
        conv = get_conv2d(block)
        cells, expected = targets.pop(get_conv2d(origins[block].block))
        patches = _extract_patches(conv, inputs[0], cells)
        error = expected[:, origins[block].output_indices] - F.linear(
            patches, conv.weight.flatten(1), conv.bias
        )
        correction = solve_least_squares(patches, error)
        conv.weight += correction.reshape(conv.weight.shape)
        shift = error.mean(0) - correction @ patches.mean(0)
        if conv.bias is not None:
            conv.bias += shift
        else:
            block.get_buffer("norm.running_mean").sub_(shift)

    dense_blocks = [block for block in origins if get_conv2d(block).groups == 1]
    with ExitStack() as hooks:
        for block in dense_blocks:
            hooks.enter_context(get_conv2d(origins[block].block).register_forward_hook(record_targets))
            hooks.enter_context(block.register_forward_pre_hook(correct_weights))
        original.build_network()(images)
        pruned.build_network()(images)
