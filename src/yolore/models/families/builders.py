"""Graph builders that several model families share."""

from collections.abc import Callable, Mapping, Sequence

from yolore.models.blocks import Block, Concat, Conv, Select, TimmBackbone, Upsample
from yolore.models.graph import LayerGraph
from yolore.utils.errors import YoloreError, format_option


def add_timm_backbone(graph: LayerGraph, name: str, widths: Mapping[int, int]) -> list[int]:
    """Append the timm model `name` to `graph`, with a 1x1 convolution at each stride in `widths`.

    `widths` maps a stride to its number of output channels. Returns the layer indices of the convolutions.
    """
    backbone = TimmBackbone(name)
    strides = [shape.stride for shape in backbone.shapes]
    if not set(widths) <= set(strides):
        raise YoloreError(
            f"{format_option('backbone', name)} returns feature maps at strides {strides}; "
            f"the neck needs {list(widths)}"
        )
    backbone_index = graph.add(backbone)
    # The finer feature maps also get layers, so that a branch can use them as inputs.
    index_by_stride = {
        stride: graph.add(Select(strides.index(stride)), backbone_index) for stride in dict.fromkeys(strides)
    }
    return [
        graph.add(Conv(graph.shapes[index_by_stride[stride]].width, width), index_by_stride[stride])
        for stride, width in widths.items()
    ]


def add_pan_neck(
    graph: LayerGraph,
    levels: Sequence[int],
    create_block: Callable[[int, int, bool], Block],
    widths: Sequence[int] | None = None,
) -> list[int]:
    """Append a top-down and a bottom-up path (PANet), and return the indices of the output layers.

    Args:
        graph: The graph to extend.
        levels: The indices of the input layers, finest first.
        create_block: Creates the block after a concatenation, as `create_block(input_width, output_width,
            is_last)`.
        widths: The output channels of each level; by default those of its input.
    """
    output_widths = widths or [graph.shapes[level].width for level in levels]
    output_indices = list(levels)

    def merge_level(i: int, resampled_index: int, is_last: bool) -> None:
        concat_index = graph.add(Concat(), resampled_index, output_indices[i])
        output_indices[i] = graph.add(
            create_block(graph.shapes[concat_index].width, output_widths[i], is_last)
        )

    for i in reversed(range(len(levels) - 1)):
        merge_level(i, graph.add(Upsample(), output_indices[i + 1]), is_last=False)
    for i in range(1, len(levels)):
        width = output_widths[i - 1]
        merge_level(
            i, graph.add(Conv(width, width, 3, 2), output_indices[i - 1]), is_last=i == len(levels) - 1
        )
    return output_indices
