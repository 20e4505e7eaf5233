"""Resampling of a teacher's outputs onto other anchor grids."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.models.heads.base import flatten_levels
from yolore.structures.boxes import compute_sizes, to_side_distances
from yolore.structures.tensors import Features, Grid, HeadOutputs, make_anchor_points

_MIN_SCALE_FOR_LEVEL_SHIFT = 1.75
"""From this ratio of input sizes, a teacher level maps to the adjacent student level, not the same one."""
_MIN_BOX_SIDE_IN_STRIDES = 2
_MAX_BOX_SIDE_IN_STRIDES = 16
"""The range of the longer side of the boxes that a level takes from another student level's teacher level."""
_BACKGROUND_LOGIT = -30.0


def compute_stride_divisor(scale: float) -> float:
    """Return the power of two that divides a teacher's strides if its input is `scale` times as large."""
    divisor = 2 ** math.floor(math.log2(2 * max(scale, 1 / scale) / _MIN_SCALE_FOR_LEVEL_SHIFT))
    return divisor if scale > 1 else 1 / divisor


def _split_levels(values: Tensor, grids: Sequence[Grid]) -> list[Tensor]:
    """Split the (B, A, K) `values` into one (B, H, W, K) map for each of `grids`."""
    parts = values.split([grid.height * grid.width for grid in grids], 1)
    return [part.unflatten(1, (grid.height, grid.width)) for part, grid in zip(parts, grids, strict=True)]


def rescale_outputs(outputs: HeadOutputs, source_imgsz: int, target_imgsz: int) -> HeadOutputs:
    """Convert `outputs` for images of `source_imgsz` pixels to the same images at `target_imgsz` pixels.

    At half the size, the level at stride 16 becomes one at stride 8. `regression` keeps its original units.
    """
    divisor = compute_stride_divisor(source_imgsz / target_imgsz)

    def make_grid(source_stride: int) -> Grid:
        stride = int(source_stride / divisor)
        return Grid(stride, math.ceil(target_imgsz / stride), math.ceil(target_imgsz / stride))

    grids = tuple(make_grid(grid.stride) for grid in outputs.grids)

    def resample(values: Tensor) -> Tensor:
        # Nearest neighbour, because an interpolation of two boxes may fit neither object.
        levels = [
            F.interpolate(level.permute(0, 3, 1, 2), (grid.height, grid.width), mode="nearest-exact")
            for level, grid in zip(_split_levels(values, outputs.grids), grids, strict=True)
        ]
        return flatten_levels(levels)

    features: Features = {}
    for name, feature_map in outputs.features.items():
        part, stride, *suffix = name.split("_")
        grid = make_grid(int(stride))
        resized = F.interpolate(feature_map, (grid.height, grid.width), mode="bilinear")
        features["_".join([part, str(grid.stride), *suffix])] = resized
    points, strides = make_anchor_points(grids, outputs.logits.device)
    return replace(
        outputs,
        logits=resample(outputs.logits),
        regression=resample(outputs.regression),
        boxes=resample(outputs.boxes) * (target_imgsz / source_imgsz),
        grids=grids,
        points=points,
        strides=strides,
        objectness=None if outputs.objectness is None else resample(outputs.objectness),
        features=features,
        one_to_one=outputs.one_to_one and rescale_outputs(outputs.one_to_one, source_imgsz, target_imgsz),
    )


def _find_nearest_stride(stride: int, strides: Sequence[int]) -> int:
    return min(strides, key=lambda other: abs(math.log(other / stride)))


def _group_by_cell(level: Tensor, stride: int, grid: Grid) -> Tensor:
    """Reshape the (B, H, W, K) `level` at `stride` to (B, cells, N, K): N anchors in each cell of `grid`."""
    if stride >= grid.stride:
        factor = stride // grid.stride
        level = level.repeat_interleave(factor, 1).repeat_interleave(factor, 2)
        return level[:, : grid.height, : grid.width].flatten(1, 2)[:, :, None]
    factor = grid.stride // stride
    windows = level.unfold(1, factor, factor).unfold(2, factor, factor)
    return windows.flatten(-2).flatten(1, 2).mT


def _suppress_out_of_range_boxes(anchors: Tensor, source_stride: int, target_stride: int) -> Tensor:
    """Mark those (..., 4 + C) `anchors` as background whose box size does not suit `target_stride`."""
    boxes, logits = anchors.tensor_split([4], -1)
    sides = compute_sizes(boxes).amax(-1, keepdim=True) / target_stride
    is_finer = source_stride < target_stride
    is_in_range = sides >= _MIN_BOX_SIDE_IN_STRIDES if is_finer else sides <= _MAX_BOX_SIDE_IN_STRIDES
    return torch.cat([boxes, torch.where(is_in_range, logits, _BACKGROUND_LOGIT)], -1)


def align_to_grids(outputs: HeadOutputs, grids: tuple[Grid, ...]) -> HeadOutputs:
    """Return a teacher's `outputs` on a student's `grids`, which cover the same image.

    If both have the same strides, the levels are only reordered. Otherwise each cell takes the scores and the
    box of its highest-scoring teacher anchor, and box distributions and one-to-one outputs are dropped:

    - A level that only the teacher has maps to the nearest of `grids`. Otherwise its objects would be
      distilled as background.
    - A level that only the student has reads the teacher's nearest level. Otherwise its background would have
      no supervision.
    """
    source_strides = outputs.level_strides
    target_strides = [grid.stride for grid in grids]
    if sorted(source_strides) == sorted(target_strides):
        return outputs.select_strides(target_strides)
    levels = _split_levels(torch.cat([outputs.boxes, outputs.score_logits], -1), outputs.grids)
    aligned_levels = []
    for grid in grids:
        candidates = []
        for stride, level in zip(source_strides, levels, strict=True):
            is_nearest_source = stride == _find_nearest_stride(grid.stride, source_strides)
            is_nearest_target = grid.stride == _find_nearest_stride(stride, target_strides)
            if not (is_nearest_source or is_nearest_target):
                continue
            anchors = _group_by_cell(level, stride, grid)
            if stride != grid.stride and stride in target_strides:
                anchors = _suppress_out_of_range_boxes(anchors, stride, grid.stride)
            candidates.append(anchors)
        anchors = torch.cat(candidates, 2)
        best_indices = anchors[..., 4:].amax(-1, keepdim=True).argmax(2, keepdim=True)
        aligned_levels.append(anchors.take_along_dim(best_indices, 2)[:, :, 0])
    boxes, logits = torch.cat(aligned_levels, 1).tensor_split([4], -1)
    points, strides = make_anchor_points(grids, logits.device)
    return HeadOutputs(
        logits=logits,
        regression=to_side_distances(boxes, points) / strides,
        box_coding="distance",
        boxes=boxes,
        grids=grids,
        points=points,
        strides=strides,
        features=outputs.features,
    )
