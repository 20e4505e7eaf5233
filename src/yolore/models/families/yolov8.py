"""The YOLOv8 family."""

from collections.abc import Sequence

from yolore.models.blocks import SPPF, C2f, Conv, FeatureShape
from yolore.models.families.builders import add_pan_neck, add_timm_backbone
from yolore.models.families.spec import Family, ModelScale
from yolore.models.graph import LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.models.heads.task_aligned import compute_task_aligned_loss


def _build_trunk(scale: ModelScale, backbone: str | None) -> LayerGraph:
    graph = LayerGraph()
    widths = [scale.scale_channels(base_count) for base_count in (64, 128, 256, 512, 1024)]
    if backbone:
        stages = add_timm_backbone(graph, backbone, dict(zip((8, 16, 32), widths[2:], strict=True)))
    else:
        graph.add(Conv(3, widths[0], 3, 2))
        stages = []
        for input_width, output_width, repeats in zip(widths[:-1], widths[1:], (3, 6, 6, 3), strict=True):
            graph.add(Conv(input_width, output_width, 3, 2))
            stages.append(
                graph.add(
                    C2f.create_standard(
                        output_width, output_width, scale.scale_repeats(repeats), shortcut=True
                    )
                )
            )
    levels = [*stages[-3:-1], graph.add(SPPF.create_standard(widths[-1]))]
    neck = add_pan_neck(
        graph,
        levels,
        lambda input_width, output_width, _: C2f.create_standard(
            input_width, output_width, scale.scale_repeats(3)
        ),
    )
    return graph.set_levels(backbone=levels, neck=neck)


def _build_head(scale: ModelScale, shapes: Sequence[FeatureShape], class_count: int) -> DetectHead:
    return DetectHead.create_standard(shapes, class_count)


YOLOV8 = Family(
    name="yolov8",
    scales={
        "yolov8n": ModelScale(0.33, 0.25),
        "yolov8s": ModelScale(0.33, 0.5),
        "yolov8m": ModelScale(0.67, 0.75, max_width=768),
        "yolov8l": ModelScale(1.0, 1.0, max_width=512),
        "yolov8x": ModelScale(1.0, 1.25, max_width=512),
    },
    build_trunk=_build_trunk,
    build_head=_build_head,
    compute_loss=compute_task_aligned_loss,
)
