"""The branch: a side network that learns new classes on top of a frozen trunk."""

import copy

from torch import nn

from yolore.models.blocks import Add, Conv
from yolore.models.graph import IMAGE_INDEX, LayerGraph

_MIN_DETAIL_WIDTH = 16
_DETAIL_WIDTH_RATIO = 0.25


def _add_detail_path(branch: LayerGraph, trunk: LayerGraph) -> dict[int, int]:
    """Add a path from the next finer backbone level to the finest named backbone feature map.

    A backbone that is trained on few classes discards the colours and textures that they do not need. The
    path's projection is initialised to zero, so it has no effect before training. Returns a mapping from the
    trunk layer to the layer of `branch` that replaces it, which is empty if `trunk` has no finer level.
    """
    if not trunk.backbone:
        return {}
    finest_index = min(trunk.backbone, key=lambda index: trunk.shapes[index].stride)
    source_index = trunk.find_backbone_layer(trunk.shapes[finest_index].stride // 2)
    if source_index is None:
        return {}
    source_width = trunk.shapes[source_index].width
    width = max(round(_DETAIL_WIDTH_RATIO * source_width), _MIN_DETAIL_WIDTH)
    projection = Conv(width, trunk.shapes[finest_index].width, activation="Identity", norm=False)
    for parameter in projection.parameters():
        nn.init.zeros_(parameter)
    branch.add(Conv(source_width, width, 3, 2), source_index)
    return {finest_index: branch.add(Add(), finest_index, branch.add(projection))}


def copy_neck(trunk: LayerGraph) -> LayerGraph:
    """Return a branch with copies of the layers that follow the backbone of `trunk`, weights included.

    Its initial outputs equal the neck's, so a copy of the main head predicts accurate boxes from the first
    step.
    """
    branch = LayerGraph(trunk)
    backbone_end = max(trunk.backbone, default=IMAGE_INDEX)
    replacements = _add_detail_path(branch, trunk)
    for layer in trunk.layers:
        if layer.layer_index > backbone_end:
            inputs = [replacements.get(index, index) for index in layer.inputs]
            replacements[layer.layer_index] = branch.add(copy.deepcopy(layer.block), *inputs)
    return branch.set_levels(neck=[replacements.get(index, index) for index in trunk.neck])
