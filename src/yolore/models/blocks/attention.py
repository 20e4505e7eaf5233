"""The attention blocks of YOLO11, YOLO12 and YOLO26."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.blocks.base import Block, FeatureShape, Sequential
from yolore.models.blocks.conv import Conv

_HEAD_WIDTH = 64


class Attention(Block):
    """Multi-head self-attention over the cells of a feature map, with a convolutional positional encoding."""

    areas = 1

    def __init__(self, qkv: Conv, position: Conv, project: Conv, heads: int, key_width: int) -> None:
        """Store the submodules and the head layout.

        Args:
            qkv: Outputs, for each head in turn, the query, the key and the value.
            position: The positional encoding, which is applied to the values.
            project: The output projection.
            heads: The number of attention heads.
            key_width: The channels of each head's query, and of its key.
        """
        super().__init__()
        self.qkv = qkv
        self.position = position
        self.project = project
        self.heads = heads
        self.key_width = key_width

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        qkv = self.qkv.infer_output_shape(*inputs)
        self.require(
            min(self.heads, self.key_width, self.areas) > 0, "needs positive `heads`, `key_width` and `areas`"
        )
        self.require(
            qkv.width % self.heads == 0, f"cannot divide {qkv.width} channels among {self.heads} heads"
        )
        values = FeatureShape(qkv.stride, qkv.width - 2 * self.heads * self.key_width)
        return self.project.infer_output_shape(
            self.infer_sum_shape(values, self.position.infer_output_shape(values))
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        batch_size, _, height, width = x.shape
        cells = self.qkv(x).permute(0, 2, 3, 1)
        head_width = cells.shape[-1] // self.heads
        tokens = cells.reshape(batch_size * self.areas, -1, self.heads, head_width).transpose(1, 2)
        query, key, value = tokens.split(
            [self.key_width, self.key_width, head_width - 2 * self.key_width], -1
        )

        def to_feature_map(heads: Tensor) -> Tensor:
            return torch.cat(heads.unbind(1), -1).reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)

        attended = F.scaled_dot_product_attention(query, key, value)
        return self.project(to_feature_map(attended) + self.position(to_feature_map(value)))


class AreaAttention(Attention):
    """Attention within each of `areas` equal segments of the cells, in row-major order."""

    def __init__(self, qkv: Conv, position: Conv, project: Conv, heads: int, key_width: int, areas: int):
        """`areas` is the segment count.

        For `qkv`, `position`, `project`, `heads` and `key_width`, see `Attention`.
        """
        super().__init__(qkv, position, project, heads, key_width)
        self.areas = areas


class AttentionBlock(Block):
    """`attention` followed by `feed_forward`. With `shortcut`, each has a residual connection."""

    def __init__(self, attention: Attention, feed_forward: Block, shortcut: bool = True) -> None:
        super().__init__()
        self.attention = attention
        self.feed_forward = feed_forward
        self.shortcut = shortcut

    @classmethod
    def create_standard(cls, width: int) -> Self:
        """Create YOLO11's position-sensitive attention block for `width` channels."""
        head_count = max(width // _HEAD_WIDTH, 1)
        key_width = width // head_count // 2
        attention = Attention(
            qkv=Conv(width, width + 2 * head_count * key_width, activation="Identity"),
            position=Conv(width, width, 3, groups=width, activation="Identity"),
            project=Conv(width, width, activation="Identity"),
            heads=head_count,
            key_width=key_width,
        )
        return cls(
            attention, Sequential([Conv(width, 2 * width), Conv(2 * width, width, activation="Identity")])
        )

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        attended = self.attention.infer_output_shape(*inputs)
        shape = self.feed_forward.infer_output_shape(attended)
        return self.infer_sum_shape(shape, attended, *inputs) if self.shortcut else shape

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        if not self.shortcut:
            return self.feed_forward(self.attention(x))
        x = x + self.attention(x)
        return x + self.feed_forward(x)


class A2C2f(Block):
    """YOLO12's variant of `C2f`, in which all channels enter the chain of blocks."""

    def __init__(self, reduce: Conv, blocks: Sequential, merge: Conv, residual: bool = False) -> None:
        """Store the submodules.

        Args:
            reduce: The input convolution.
            blocks: The chain of blocks.
            merge: Convolves the concatenated outputs of `reduce` and of every block.
            residual: Whether to return the input plus the learned `gamma` times the result.
        """
        super().__init__()
        self.reduce = reduce
        self.blocks = blocks
        self.merge = merge
        self.residual = residual
        self.gamma = nn.Parameter(torch.full((merge.conv.out_channels,), 0.01)) if residual else None

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        shapes = [self.reduce.infer_output_shape(*inputs)]
        for block in self.blocks:
            shapes.append(block.infer_output_shape(shapes[-1]))
        shape = self.merge.infer_output_shape(self.infer_concat_shape(*shapes))
        return self.infer_sum_shape(shape, *inputs) if self.residual else shape

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, output channels, H, W)."""
        feature_maps = [self.reduce(x)]
        for block in self.blocks:
            feature_maps.append(block(feature_maps[-1]))
        y = self.merge(torch.cat(feature_maps, 1))
        return y if self.gamma is None else x + self.gamma[:, None, None].to(y.dtype) * y
