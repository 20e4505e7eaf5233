"""Migration of model format 1, which stored an architecture's name where later formats store its graph."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from yolore.formats.weights import build_layer_rules, rename_tensors
from yolore.models.blocks import SPPF, Add, Bottleneck, Concat, Conv, Upsample, create_conv3x3
from yolore.models.families import Architecture
from yolore.models.families.spec import ModelScale
from yolore.models.families.yolov8 import YOLOV8
from yolore.models.families.yolox import YOLOX
from yolore.models.graph import LayerGraph
from yolore.models.heads.base import Head
from yolore.models.heads.detect import DetectHead
from yolore.utils.errors import YoloreError, get_choice

# The module names of format 1, in the order of the corresponding layers.
_STAGES = ["stem", *(f"stages.{stage}.{i}" for stage in range(3) for i in range(2)), "stages.3.0"]
_BACKBONES = {
    "yolov8": [*_STAGES, "stages.3.1", "stages.3.2"],
    "yolox": [*_STAGES, "stages.3.1.0", "stages.3.1.1"],
}
_MODULES_AFTER_TIMM = {"yolov8": ["top"], "yolox": ["top.0", "top.1"]}
_NECKS = {
    "yolov8": ["top4", "top3", "down3", "out4", "down4", "out5"],
    "yolox": ["reduce5", "top4", "reduce4", "top3", "down3", "out4", "down4", "out5"],
}
_BRANCH = [
    "taps.0",
    "taps.1",
    "taps.2",
    "down3",
    "up4",
    "down4",
    "out5",
    "reduce5",
    "out4",
    "reduce4",
    "out3",
]


def _get_trunk_prefixes(family: str, has_timm: bool) -> list[str]:
    neck = [f"body.neck.{name}" for name in _NECKS[family]]
    if not has_timm:
        return [*(f"body.backbone.{name}" for name in _BACKBONES[family]), *neck]
    after_timm = ["adapters.0", "adapters.1", "adapters.2", *_MODULES_AFTER_TIMM[family]]
    return ["body.backbone", *(f"body.backbone.{name}" for name in after_timm), *neck]


def _build_branch(trunk: LayerGraph, scale: ModelScale) -> LayerGraph:
    """Build the only branch architecture that format 1 supported."""
    branch = LayerGraph(trunk)
    depthwise = "depthwise" in scale.options
    width3, width4, width5 = (scale.scale_channels(base_count) for base_count in (128, 384, 512))

    def add_lateral(level: int, width: int) -> int:
        concat_index = branch.add(Concat(), trunk.backbone[level], trunk.neck[level])
        return branch.add(Conv(branch.shapes[concat_index].width, width))

    def merge_level(level: int, resampled_index: int) -> int:
        branch.add(Add(), level, resampled_index)
        width = branch.shapes[level].width
        return branch.add(Bottleneck.create_standard(width, 1 if depthwise else 3, depthwise=depthwise))

    p3 = add_lateral(0, width3)
    p4 = add_lateral(1, width4)
    p5 = add_lateral(2, width5)
    p4 = merge_level(p4, branch.add(create_conv3x3(width3, width4, 2, depthwise), p3))
    p5 = merge_level(p5, branch.add(create_conv3x3(width4, width5, 2, depthwise), p4))
    p4 = merge_level(p4, branch.add(Upsample(), branch.add(Conv(width5, width4), p5)))
    p3 = merge_level(p3, branch.add(Upsample(), branch.add(Conv(width4, width3), p4)))
    return branch.set_levels(neck=[p3, p4, p5])


def migrate_model(
    description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[Architecture, list[LayerGraph], list[Head], dict[str, Tensor]]:
    """Return the architecture, graphs and heads of a format 1 `description`, and the renamed `tensors`."""
    stored_architecture = description["architecture"]
    family = YOLOV8 if stored_architecture["name"] in YOLOV8.scales else YOLOX
    scale = get_choice(family.scales, stored_architecture["name"], "model")
    branch_class_counts = stored_architecture["branches"]
    if len(branch_class_counts) != len({key.split(".")[1] for key in tensors if key.startswith("sides.")}):
        raise YoloreError(
            f"it describes {len(branch_class_counts)} branches, but holds weights for another number"
        )
    main_class_count = len(description["names"]) - sum(branch_class_counts)
    if min([main_class_count, *branch_class_counts]) < 1:
        raise YoloreError("it describes a head with no classes")

    trunk = family.build_trunk(scale, stored_architecture["backbone"])
    if family is YOLOV8:
        main_head: Head = DetectHead.create_standard(
            trunk.neck_shapes, main_class_count, class_width=stored_architecture["class_width"]
        )
    else:
        main_head = family.build_head(scale, trunk.neck_shapes, main_class_count)
    for block in trunk.blocks:
        if isinstance(block, SPPF) and not stored_architecture["pyramid_act"]:
            block.reduce.act = nn.Identity()

    graphs = [trunk]
    heads = [main_head]
    rules = build_layer_rules(
        _get_trunk_prefixes(family.name, bool(stored_architecture["backbone"])), trunk, "trunk"
    )
    for index, class_count in enumerate(branch_class_counts):
        branch = _build_branch(trunk, scale)
        graphs.append(branch)
        heads.append(main_head.create_without_towers(branch.neck_shapes, class_count))
        rules += build_layer_rules([f"sides.{index}.{name}" for name in _BRANCH], branch, f"branches.{index}")
    return (
        Architecture(stored_architecture["name"], family.name, stored_architecture["backbone"]),
        graphs,
        heads,
        rename_tensors(tensors, rules),
    )
