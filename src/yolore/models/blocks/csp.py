"""Bottlenecks, the cross-stage-partial (CSP) blocks that contain them, and spatial pyramid pooling."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.models.blocks.base import Block, FeatureShape, Sequential
from yolore.models.blocks.channels import concat_channels, slice_second_half
from yolore.models.blocks.conv import Conv, create_conv3x3

_MAX_POOL_KERNEL = 31


class Bottleneck(Block):
    """The convolutions `first` and `second`. With `shortcut`, a residual connection spans both."""

    def __init__(self, first: Block, second: Block, shortcut: bool) -> None:
        super().__init__()
        self.first = first
        self.second = second
        self.shortcut = shortcut

    @classmethod
    def create_standard(
        cls, width: int, kernel: int = 3, shortcut: bool = True, expansion: float = 1, depthwise: bool = False
    ) -> Self:
        """Create a bottleneck whose second convolution is 3x3.

        Args:
            width: The number of input and output channels.
            kernel: The kernel size of the first convolution.
            shortcut: Whether to add the input to the output.
            expansion: The ratio of the hidden width to `width`.
            depthwise: Whether the second convolution is depthwise-separable.
        """
        hidden_width = int(width * expansion)
        return cls(
            Conv(width, hidden_width, kernel),
            create_conv3x3(hidden_width, width, depthwise=depthwise),
            shortcut,
        )

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        shape = self.second.infer_output_shape(self.first.infer_output_shape(*inputs))
        return self.infer_sum_shape(shape, *inputs) if self.shortcut else shape

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        y = self.second(self.first(x))
        return x + y if self.shortcut else y


class C2f(Block):
    """A CSP block that concatenates every intermediate output of a chain of blocks.

    The second half of the channels of `split` passes through `blocks`. `merge` convolves the concatenation of
    both halves and every block's output. YOLO11's C3k2 has the same structure with other blocks in the chain.
    """

    def __init__(self, split: Conv, blocks: Sequential, merge: Conv) -> None:
        super().__init__()
        self.split = split
        self.blocks = blocks
        self.merge = merge

    @classmethod
    def from_blocks(
        cls, input_width: int, output_width: int, hidden_width: int, blocks: Sequence[Block]
    ) -> Self:
        """Create a `C2f` with the given chain.

        Args:
            input_width: The number of input channels.
            output_width: The number of output channels.
            hidden_width: The number of input and output channels of each block.
            blocks: The blocks of the chain.
        """
        return cls(
            Conv(input_width, 2 * hidden_width),
            Sequential(blocks),
            Conv((2 + len(blocks)) * hidden_width, output_width),
        )

    @classmethod
    def create_standard(
        cls, input_width: int, output_width: int, repeats: int = 1, shortcut: bool = False
    ) -> Self:
        """Create YOLOv8's `C2f`.

        Args:
            input_width: The number of input channels.
            output_width: The number of output channels.
            repeats: The number of bottlenecks.
            shortcut: Whether the bottlenecks have residual connections.
        """
        hidden_width = output_width // 2
        blocks = [Bottleneck.create_standard(hidden_width, 3, shortcut) for _ in range(repeats)]
        return cls.from_blocks(input_width, output_width, hidden_width, blocks)

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        shapes = [self.split.infer_output_shape(*inputs)]
        shape = FeatureShape(shapes[0].stride, shapes[0].width - shapes[0].width // 2)
        for block in self.blocks:
            shape = block.infer_output_shape(shape)
            shapes.append(shape)
        return self.merge.infer_output_shape(self.infer_concat_shape(*shapes))

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        feature_maps = [self.split(x)]
        x = slice_second_half(feature_maps[0])
        for block in self.blocks:
            x = block(x)
            feature_maps.append(x)
        return self.merge(concat_channels(feature_maps))


class C2(Block):
    """A CSP block in which half of the channels pass through an inner block, and the other half bypass it."""

    def __init__(self, split: Conv, inner: Block, merge: Conv, second_half: bool = False) -> None:
        """Store the submodules.

        Args:
            split: The input convolution, whose output is divided in two.
            inner: The block that processes one half.
            merge: Convolves the concatenation of both halves.
            second_half: Whether `inner` receives the second half, as in YOLO11's C2PSA, or the first, as in
                YOLOv8's P6 models.
        """
        super().__init__()
        self.split = split
        self.inner = inner
        self.merge = merge
        self.second_half = second_half

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        split_shape = self.split.infer_output_shape(*inputs)
        self.require(split_shape.width % 2 == 0, f"cannot halve its {split_shape.width} channels")
        half_shape = FeatureShape(split_shape.stride, split_shape.width // 2)
        return self.merge.infer_output_shape(
            self.infer_concat_shape(half_shape, self.inner.infer_output_shape(half_shape))
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        halves = list(self.split(x).chunk(2, 1))
        inner_index = 1 if self.second_half else 0
        halves[inner_index] = self.inner(halves[inner_index].contiguous(memory_format=torch.channels_last))
        return self.merge(concat_channels(halves))


class C3(Block):
    """A CSP block with two 1x1 paths. YOLOX calls it CSPLayer, and YOLO11 calls it C3k.

    The output of `main` passes through `inner`. `merge` convolves its concatenation with the output of
    `bypass`.
    """

    def __init__(self, main: Conv, bypass: Conv, inner: Block, merge: Conv) -> None:
        super().__init__()
        self.main = main
        self.bypass = bypass
        self.inner = inner
        self.merge = merge

    @classmethod
    def from_block(cls, input_width: int, output_width: int, inner: Block) -> Self:
        """Create a `C3` from `input_width` to `output_width` channels.

        `inner` maps half of `output_width` channels to the same number.
        """
        hidden_width = output_width // 2
        return cls(
            Conv(input_width, hidden_width),
            Conv(input_width, hidden_width),
            inner,
            Conv(2 * hidden_width, output_width),
        )

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        inner_shape = self.inner.infer_output_shape(self.main.infer_output_shape(*inputs))
        return self.merge.infer_output_shape(
            self.infer_concat_shape(inner_shape, self.bypass.infer_output_shape(*inputs))
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        return self.merge(concat_channels([self.inner(self.main(x)), self.bypass(x)]))


class SPPF(Block):
    """Spatial pyramid pooling.

    Three chained 5x5 pools equal the parallel pools of size 5, 9 and 13 in SPP.
    """

    def __init__(self, reduce: Conv, merge: Conv, kernel: int = 5, pools: int = 3, shortcut: bool = False):
        """Store the submodules and the pooling settings.

        Args:
            reduce: The convolution before the pools.
            merge: Convolves the concatenated outputs of `reduce` and of every pool.
            kernel: The odd side of each max pool.
            pools: The number of chained pools.
            shortcut: Whether to add the input to the output.
        """
        super().__init__()
        self.reduce = reduce
        self.merge = merge
        self.kernel = kernel
        self.pools = pools
        self.shortcut = shortcut
        self.require(
            kernel in range(1, _MAX_POOL_KERNEL + 1, 2),
            f"needs an odd kernel of at most {_MAX_POOL_KERNEL}, not {kernel}",
        )

    @classmethod
    def create_standard(cls, width: int, activation: str = "SiLU", shortcut: bool = False) -> Self:
        """Create an `SPPF` of `width` channels.

        `activation` precedes the pools, and `shortcut` adds the input to the output.
        """
        return cls(Conv(width, width // 2, activation=activation), Conv(2 * width, width), shortcut=shortcut)

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        reduced = self.reduce.infer_output_shape(*inputs)
        shape = self.merge.infer_output_shape(FeatureShape(reduced.stride, (1 + self.pools) * reduced.width))
        return self.infer_sum_shape(shape, *inputs) if self.shortcut else shape

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        pooled = [self.reduce(x)]
        for _ in range(self.pools):
            pooled.append(F.max_pool2d(pooled[-1], self.kernel, 1, self.kernel // 2))
        y = self.merge(concat_channels(pooled))
        return x + y if self.shortcut else y
