"""The dependencies between a detector's channels: which can be removed, and which only together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from torch import nn

from yolore.models import blocks
from yolore.models.blocks import Block, Conv, FeatureShape, FinalConv, Sequential
from yolore.models.detector import Detector
from yolore.models.graph import IMAGE_INDEX
from yolore.models.heads.base import Head
from yolore.models.heads.detect import DetectHead
from yolore.models.heads.yolox import YoloXHead


@dataclass(eq=False)
class ChannelGroup:
    """The output channels of a convolution. Convolutions whose outputs are added share one group."""

    width: int
    is_fixed: bool = False


class ChannelSpan(NamedTuple):
    """A contiguous range of a feature map's channels."""

    group: ChannelGroup
    block: Block | None = None
    """In the input of a C2f's `merge`, the block that outputs the span. Removing it removes the span."""


class ConvDependencies(NamedTuple):
    """The input and output channels of a convolution."""

    inputs: list[ChannelSpan]
    outputs: list[ChannelSpan]
    enclosing_blocks: tuple[Block, ...]
    """The chain blocks that contain the convolution. Removing one of them removes it."""


class DependencyGraph:
    """The convolutions of a detector without branches, and the channel groups that connect them.

    Attention, grouped convolutions and timm backbones are not pruned, nor are their input and output
    channels.
    """

    def __init__(self, detector: Detector) -> None:
        """Trace the trunk and the main head of `detector`."""
        self.convs: dict[Conv | FinalConv, ConvDependencies] = {}
        self.removable_blocks: dict[Block, blocks.C2f | blocks.C3] = {}
        """Maps each removable block to the CSP block that contains it."""
        self._couplings: list[list[ChannelGroup]] = []
        self._groups: list[ChannelGroup] = []
        self._enclosing_blocks: list[Block] = []
        trunk = detector.trunk
        spans_by_layer = {IMAGE_INDEX: self._create_fixed_group(3)}
        for layer in trunk.layers:
            if isinstance(layer.block, blocks.Select | blocks.TimmBackbone):
                spans_by_layer[layer.layer_index] = self._create_fixed_group(layer.width)
            else:
                spans_by_layer[layer.layer_index] = self._trace_block(
                    layer.block, *(spans_by_layer[input_index] for input_index in layer.inputs)
                )
        self._trace_head(detector.heads[0], [spans_by_layer[index] for index in trunk.neck])

    def get_pruning_units(self) -> list[list[ChannelGroup]]:
        """Return the sets of channel groups that are pruned in proportion. The first of each sets the ratio.

        A CSP block keeps its inner width ratios, because Ultralytics' YAML cannot express others.
        """
        units = [[group] for group in self._groups]
        for coupling in self._couplings:
            coupled_units = [unit for unit in units if any(group in coupling for group in unit)]
            units = [unit for unit in units if unit not in coupled_units]
            units.append([group for unit in coupled_units for group in unit])
        return [unit for unit in units if unit and not any(group.is_fixed for group in unit)]

    def _create_group(self, width: int) -> list[ChannelSpan]:
        self._groups.append(ChannelGroup(width))
        return [ChannelSpan(self._groups[-1])]

    def _create_fixed_group(self, width: int) -> list[ChannelSpan]:
        spans = self._create_group(width)
        _mark_fixed(spans)
        return spans

    @contextmanager
    def _couple_new_groups(self, existing_spans: Sequence[ChannelSpan] = ()) -> Iterator[None]:
        """Couple the groups that are created in the `with` body to each other and to `existing_spans`."""
        start = len(self._groups)
        yield
        self._couplings.append([*(span.group for span in existing_spans), *self._groups[start:]])

    def _trace_conv(
        self, block: Conv | FinalConv, x: list[ChannelSpan], outputs: list[ChannelSpan] | None = None
    ) -> list[ChannelSpan]:
        conv = get_conv2d(block)
        if conv.groups == conv.in_channels == conv.out_channels > 1 and outputs is None:
            outputs = x
        elif conv.groups > 1:
            _mark_fixed([*x, *(outputs or ())])
            return self._create_fixed_group(conv.out_channels)
        self.convs[block] = ConvDependencies(
            x, outputs or self._create_group(conv.out_channels), tuple(self._enclosing_blocks)
        )
        return self.convs[block].outputs

    def _trace_addition(self, x: list[ChannelSpan], y: list[ChannelSpan]) -> list[ChannelSpan]:
        """Merge the channel group of `y` into that of `x`, and return the spans of their sum."""
        if len(x) > 1 or len(y) > 1:
            _mark_fixed([*x, *y])
            return x
        target_group, merged_group = x[0].group, y[0].group
        if merged_group is target_group:
            return x
        target_group.is_fixed |= merged_group.is_fixed
        for dependencies in self.convs.values():
            for spans in dependencies.inputs, dependencies.outputs:
                spans[:] = [
                    span._replace(group=target_group) if span.group is merged_group else span
                    for span in spans
                ]
        self._couplings.append([target_group, merged_group])
        return x

    def _trace_chain(
        self, parent: blocks.C2f | blocks.C3, chain: Sequential, x: list[ChannelSpan]
    ) -> list[list[ChannelSpan]]:
        """Return the output spans of each block in `chain`. Those that keep the width are removable.

        The blocks of a nested chain are not removable, because Ultralytics' YAML cannot express their count.
        """
        outputs = []
        for block in chain:
            self._enclosing_blocks.append(block)
            y = self._trace_block(block, x)
            self._enclosing_blocks.pop()
            is_removable_type = (
                isinstance(block, blocks.Bottleneck | blocks.C3) and not self._enclosing_blocks
            )
            if is_removable_type and _sum_widths(x) == _sum_widths(y):
                self.removable_blocks[block] = parent
            outputs.append(x := y)
        return outputs

    def _trace_block(self, block: nn.Module, *inputs: list[ChannelSpan]) -> list[ChannelSpan]:
        x = inputs[0]
        match block:
            case Conv():
                return self._trace_conv(block, x)
            case FinalConv():
                return self._trace_conv(block, x, self._create_fixed_group(block.out_channels))
            case Sequential():
                for child in block:
                    x = self._trace_block(child, x)
                return x
            case blocks.Focus():
                _mark_fixed(x)
                return self._trace_conv(block.conv, self._create_fixed_group(4 * _sum_widths(x)))
            case blocks.Upsample():
                return x
            case blocks.Concat():
                return [span for spans in inputs for span in spans]
            case blocks.Bottleneck():
                y = self._trace_block(block.second, self._trace_block(block.first, x))
                return self._trace_addition(x, y) if block.shortcut else y
            case blocks.C2f() if block.split.conv.out_channels % 2 == 0:
                with self._couple_new_groups():
                    bypass_spans, chain_spans = (
                        self._create_group(block.split.conv.out_channels // 2) for _ in range(2)
                    )
                    self._trace_conv(block.split, x, bypass_spans + chain_spans)
                    outputs = self._trace_chain(block, block.blocks, chain_spans)
                output_spans = [
                    ChannelSpan(span.group, child)
                    for child, spans in zip(block.blocks, outputs, strict=True)
                    for span in spans
                ]
                return self._trace_conv(block.merge, bypass_spans + chain_spans + output_spans)
            case blocks.C3(inner=Sequential() as chain):
                with self._couple_new_groups():
                    main = self._trace_conv(block.main, x)
                    bypass = self._trace_conv(block.bypass, x)
                    main = [main, *self._trace_chain(block, chain, main)][-1]
                return self._trace_conv(block.merge, main + bypass)
            case blocks.SPPF():
                with self._couple_new_groups(x):
                    reduced = self._trace_conv(block.reduce, x)
                y = self._trace_conv(block.merge, reduced * (1 + block.pools))
                return self._trace_addition(x, y) if block.shortcut else y
        assert isinstance(block, Block)
        for spans in inputs:
            _mark_fixed(spans)
        return self._create_fixed_group(
            block.infer_output_shape(*(FeatureShape(1, _sum_widths(spans)) for spans in inputs)).width
        )

    def _trace_head(self, head: Head, neck_spans: Sequence[list[ChannelSpan]]) -> None:
        assert isinstance(head, DetectHead | YoloXHead)
        for level, x in enumerate(neck_spans):
            if isinstance(head, YoloXHead):
                x = self._trace_block(head.stems[level], x)
            box_spans = self._trace_block(head.box_towers[level], x)
            self._trace_block(head.regressors[level], box_spans)
            if isinstance(head, YoloXHead):
                self._trace_block(head.objectness[level], box_spans)
            self._trace_block(head.classifiers[level], self._trace_block(head.class_towers[level], x))
        if isinstance(head, DetectHead) and head.one_to_one is not None:
            self._trace_head(head.one_to_one, neck_spans)


def get_conv2d(block: Conv | FinalConv) -> nn.Conv2d:
    """Return the `nn.Conv2d` of `block`."""
    return block.conv if isinstance(block, Conv) else block


def _sum_widths(spans: Sequence[ChannelSpan]) -> int:
    return sum(span.group.width for span in spans)


def _mark_fixed(spans: Sequence[ChannelSpan]) -> None:
    for span in spans:
        span.group.is_fixed = True
