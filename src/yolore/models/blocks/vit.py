"""The transformer of YOLOX-ViT (appendix C of the paper), over the cells of a feature map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.blocks.base import Block, FeatureShape

_HEAD_COUNT = 4
_MAX_DEPTH = 64


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward network, each with a residual and a LayerNorm (eq. 19-22)."""

    def __init__(self, width: int, is_last: bool) -> None:
        """Create a layer for tokens of `width` channels. `is_last` omits the bias of the final LayerNorm."""
        super().__init__()
        # A key bias cancels in the softmax, so its gradient would always be zero.
        self.query_key = nn.Linear(width, 2 * width, bias=False)
        self.value = nn.Linear(width, width)
        self.mix = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
        self.attended = nn.LayerNorm(width)
        # The BatchNorm after the block cancels the last layer's bias in the same way.
        self.fed = nn.LayerNorm(width, bias=not is_last)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Transform (B, cells, width) `tokens`, given the (cells, width) positional encodings `positions`."""
        projections = *self.query_key(tokens + positions).chunk(2, -1), self.value(tokens)
        query, key, value = (
            projection.unflatten(-1, (_HEAD_COUNT, -1)).transpose(1, 2) for projection in projections
        )
        head_outputs = F.scaled_dot_product_attention(query, key, value)
        tokens = self.attended(tokens + self.mix(torch.cat(head_outputs.unbind(1), -1)))
        return self.fed(tokens + self.feed(tokens))


class Transformer(Block):
    """`depth` encoder layers of `width` channels. Sinusoidal positional encodings support any input size."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.require(0 < depth <= _MAX_DEPTH, f"needs a depth from 1 to {_MAX_DEPTH}, not {depth}")
        self.width = width
        self.depth = depth
        self.layers = nn.ModuleList(EncoderLayer(width, is_last=i == depth - 1) for i in range(depth))

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        self.require(shape.width == self.width, f"takes {self.width} channels, not {shape.width}")
        return shape

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to one of the same shape."""
        batch_size, channels, height, width = x.shape
        columns, rows, frequency_indices = (
            torch.arange(count, device=x.device, dtype=torch.float32)
            for count in (width, height, channels // 4)
        )
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)
        angles = (cells[..., None] * 100.0 ** (-frequency_indices / (channels // 4))).flatten(1)
        positions = torch.cat([angles.sin(), angles.cos()], -1).to(x.dtype)
        tokens = x.permute(0, 2, 3, 1).flatten(1, 2)
        for layer in self.layers:
            tokens = layer(tokens, positions)
        return tokens.reshape(batch_size, height, width, channels).permute(0, 3, 1, 2).to(x.dtype)
