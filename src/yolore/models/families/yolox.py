"""YOLOX, with or without the ViT block."""

import math
from collections.abc import Sequence
from dataclasses import replace

from yolore.models.blocks import (
    C3,
    SPPF,
    Bottleneck,
    Concat,
    Conv,
    FeatureShape,
    Focus,
    Sequential,
    Transformer,
    Upsample,
    create_conv3x3,
)
from yolore.models.families.builders import add_timm_backbone
from yolore.models.families.spec import Family, ModelScale, ReferenceHyperparameters
from yolore.models.graph import LayerGraph
from yolore.models.heads.simota import compute_simota_loss
from yolore.models.heads.yolox import YoloXHead


def _create_csp_layer(
    scale: ModelScale, input_width: int, output_width: int, repeats: int = 1, shortcut: bool = False
) -> C3:
    depthwise = "depthwise" in scale.options
    block_count = repeats * scale.scale_repeats(3)
    blocks = [
        Bottleneck.create_standard(output_width // 2, 1, shortcut, depthwise=depthwise)
        for _ in range(block_count)
    ]
    return C3.from_block(input_width, output_width, Sequential(blocks))


def _add_backbone(graph: LayerGraph, scale: ModelScale, backbone: str | None) -> list[int]:
    widths = [scale.scale_channels(base_count) for base_count in (64, 128, 256, 512, 1024)]
    depthwise = "depthwise" in scale.options
    if backbone:
        stages = add_timm_backbone(graph, backbone, dict(zip((8, 16, 32), widths[2:], strict=True)))[:2]
    else:
        graph.add(Focus(Conv(12, widths[0], 3)))
        stages = []
        for input_width, output_width, repeats in zip(widths[:3], widths[1:4], (1, 3, 3), strict=True):
            graph.add(create_conv3x3(input_width, output_width, 2, depthwise))
            stages.append(
                graph.add(_create_csp_layer(scale, output_width, output_width, repeats, shortcut=True))
            )
        graph.add(create_conv3x3(widths[3], widths[4], 2, depthwise))
    width = widths[4]
    graph.add(SPPF.create_standard(width))
    if "vit" in scale.options:
        last_block = C3.from_block(width, width, Transformer(width // 2, scale.scale_repeats(3)))
    else:
        last_block = _create_csp_layer(scale, width, width)
    return [*stages[-2:], graph.add(last_block)]


def _build_trunk(scale: ModelScale, backbone: str | None) -> LayerGraph:
    """Build the backbone and a top-down, bottom-up neck with a 1x1 reduction before each upsampling."""
    graph = LayerGraph()
    c3, c4, c5 = _add_backbone(graph, scale, backbone)
    width3, width4, width5 = (graph.shapes[level].width for level in (c3, c4, c5))
    depthwise = "depthwise" in scale.options

    def merge_level(resampled_index: int, level: int, output_width: int) -> int:
        concat_index = graph.add(Concat(), resampled_index, level)
        return graph.add(_create_csp_layer(scale, graph.shapes[concat_index].width, output_width))

    reduced5 = graph.add(Conv(width5, width4))
    merge_level(graph.add(Upsample()), c4, width4)
    reduced4 = graph.add(Conv(width4, width3))
    p3 = merge_level(graph.add(Upsample()), c3, width3)
    p4 = merge_level(graph.add(create_conv3x3(width3, width3, 2, depthwise)), reduced4, width4)
    p5 = merge_level(graph.add(create_conv3x3(width4, width4, 2, depthwise)), reduced5, width5)
    return graph.set_levels(backbone=[c3, c4, c5], neck=[p3, p4, p5])


def _build_head(scale: ModelScale, shapes: Sequence[FeatureShape], class_count: int) -> YoloXHead:
    return YoloXHead.create_standard(shapes, class_count, depthwise="depthwise" in scale.options)


_HYPERPARAMETERS = ReferenceHyperparameters(
    lr0_batch_size=64,
    lrf=0.05,
    schedule="cosine",
    momentum=0.9,
    warmup_epochs=5,
    warmup_momentum=0.9,
    warmup_bias_lr=0,
    close_mosaic=0.05,
    mixup=1.0,
    scales_loss_by_batch_size=False,
    max_gradient_norm=math.inf,
)
_TINY_HYPERPARAMETERS = replace(_HYPERPARAMETERS, mixup=0.0)
# Depthwise layers have a small fan-in and thus large weights, so AdamW needs a higher learning rate.
_NANO_HYPERPARAMETERS = replace(_TINY_HYPERPARAMETERS, adamw_lr0=0.008)

OFFICIAL_SCALES = {
    "yolox-nano": ModelScale(
        0.33,
        0.25,
        imgsz=416,
        options=frozenset({"depthwise"}),
        reference_hyperparameters=_NANO_HYPERPARAMETERS,
    ),
    "yolox-tiny": ModelScale(0.33, 0.375, imgsz=416, reference_hyperparameters=_TINY_HYPERPARAMETERS),
    "yolox-s": ModelScale(0.33, 0.5),
    "yolox-m": ModelScale(0.67, 0.75),
    "yolox-l": ModelScale(1.0, 1.0),
    "yolox-x": ModelScale(1.33, 1.25),
}
_VIT_SCALES = {
    f"{name}-vit": replace(scale, options=scale.options | {"vit"}) for name, scale in OFFICIAL_SCALES.items()
}

YOLOX = Family(
    name="yolox",
    scales=OFFICIAL_SCALES | _VIT_SCALES,
    build_trunk=_build_trunk,
    build_head=_build_head,
    compute_loss=compute_simota_loss,
    reference_hyperparameters=_HYPERPARAMETERS,
    is_centred=False,
    ultralytics_export_error="Ultralytics has no head with YOLOX's objectness and box coding",
)
