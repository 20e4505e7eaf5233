"""YOLO11, and YOLO26, which has the same topology with another head and a few other blocks."""

from collections.abc import Sequence
from dataclasses import replace

from yolore.models.blocks import (
    C2,
    C3,
    SPPF,
    AttentionBlock,
    Block,
    Bottleneck,
    C2f,
    Conv,
    FeatureShape,
    Sequential,
)
from yolore.models.families.builders import add_pan_neck, add_timm_backbone
from yolore.models.families.spec import Family, ModelScale
from yolore.models.graph import LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.models.heads.task_aligned import compute_task_aligned_loss

_C3K_OPTIONS = frozenset({"c3k"})
"""At scale m and above, every chain consists of C3k blocks."""
_SCALES = {
    "n": ModelScale(0.5, 0.25),
    "s": ModelScale(0.5, 0.5),
    "m": ModelScale(0.5, 1.0, max_width=512, options=_C3K_OPTIONS),
    "l": ModelScale(1.0, 1.0, max_width=512, options=_C3K_OPTIONS),
    "x": ModelScale(1.0, 1.5, max_width=512, options=_C3K_OPTIONS),
}


def _create_c3k2(
    scale: ModelScale, input_width: int, output_width: int, use_c3k: bool, expansion: float = 0.5
) -> C2f:
    hidden_width = int(output_width * expansion)

    def create_block() -> Block:
        if use_c3k or "c3k" in scale.options:
            return C3.from_block(
                hidden_width,
                hidden_width,
                Sequential(Bottleneck.create_standard(hidden_width // 2) for _ in range(2)),
            )
        return Bottleneck.create_standard(hidden_width, expansion=0.5)

    return C2f.from_blocks(
        input_width, output_width, hidden_width, [create_block() for _ in range(scale.scale_repeats(2))]
    )


def _add_backbone(graph: LayerGraph, scale: ModelScale, backbone: str | None, pooling: SPPF) -> list[int]:
    width1, width2, width3, width4, width5 = (
        scale.scale_channels(base_count) for base_count in (64, 128, 256, 512, 1024)
    )
    if backbone:
        stages = add_timm_backbone(graph, backbone, {8: width4, 16: width4, 32: width5})
    else:
        graph.add(Conv(3, width1, 3, 2))
        stages = []
        # In the first two stages, the C3k2 block increases the width and has a narrow chain.
        for input_width, width, output_width in (width1, width2, width3), (width3, width3, width4):
            graph.add(Conv(input_width, width, 3, 2))
            stages.append(graph.add(_create_c3k2(scale, width, output_width, use_c3k=False, expansion=0.25)))
        for width in width4, width5:
            graph.add(Conv(width4, width, 3, 2))
            stages.append(graph.add(_create_c3k2(scale, width, width, use_c3k=True)))
    graph.add(pooling)
    attention = Sequential(AttentionBlock.create_standard(width5 // 2) for _ in range(scale.scale_repeats(2)))
    return [
        *stages[-3:-1],
        graph.add(C2(Conv(width5, width5), attention, Conv(width5, width5), second_half=True)),
    ]


def _get_neck_widths(scale: ModelScale) -> list[int]:
    return [scale.scale_channels(base_count) for base_count in (256, 512, 1024)]


def _build_yolo11_trunk(scale: ModelScale, backbone: str | None) -> LayerGraph:
    graph = LayerGraph()
    levels = _add_backbone(graph, scale, backbone, SPPF.create_standard(scale.scale_channels(1024)))
    neck = add_pan_neck(
        graph,
        levels,
        lambda input_width, output_width, is_last: _create_c3k2(scale, input_width, output_width, is_last),
        _get_neck_widths(scale),
    )
    return graph.set_levels(backbone=levels, neck=neck)


def _build_yolo26_trunk(scale: ModelScale, backbone: str | None) -> LayerGraph:
    def create_neck_block(input_width: int, output_width: int, is_last: bool) -> C2f:
        if not is_last:
            return _create_c3k2(scale, input_width, output_width, use_c3k=True)
        hidden_width = output_width // 2
        chain = Sequential(
            [
                Bottleneck.create_standard(hidden_width, expansion=0.5),
                AttentionBlock.create_standard(hidden_width),
            ]
        )
        return C2f.from_blocks(input_width, output_width, hidden_width, [chain])

    graph = LayerGraph()
    levels = _add_backbone(
        graph, scale, backbone, SPPF.create_standard(scale.scale_channels(1024), "Identity", shortcut=True)
    )
    return graph.set_levels(
        backbone=levels, neck=add_pan_neck(graph, levels, create_neck_block, _get_neck_widths(scale))
    )


def _build_yolo11_head(scale: ModelScale, shapes: Sequence[FeatureShape], class_count: int) -> DetectHead:
    return DetectHead.create_standard(shapes, class_count, depthwise=True)


def _build_yolo26_head(scale: ModelScale, shapes: Sequence[FeatureShape], class_count: int) -> DetectHead:
    head = DetectHead.create_standard(shapes, class_count, bin_count=1, depthwise=True)
    head.one_to_one = DetectHead.create_standard(shapes, class_count, bin_count=1, depthwise=True)
    return head


YOLO11 = Family(
    name="yolo11",
    scales={f"yolo11{letter}": scale for letter, scale in _SCALES.items()},
    build_trunk=_build_yolo11_trunk,
    build_head=_build_yolo11_head,
    compute_loss=compute_task_aligned_loss,
)
YOLO26 = replace(
    YOLO11,
    name="yolo26",
    scales={f"yolo26{letter}": scale for letter, scale in _SCALES.items()},
    build_trunk=_build_yolo26_trunk,
    build_head=_build_yolo26_head,
)
