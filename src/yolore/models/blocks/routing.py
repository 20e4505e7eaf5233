"""Blocks without parameters, which concatenate, add, resize or select feature maps."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.models.blocks.base import Block, FeatureShape
from yolore.models.blocks.channels import concat_channels


class Concat(Block):
    """Concatenation along the channel axis."""

    def __init__(self) -> None:
        super().__init__()

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        return self.infer_concat_shape(*inputs)

    def forward(self, *feature_maps: Tensor) -> Tensor:
        """Concatenate the (B, C, H, W) `feature_maps` along C."""
        return concat_channels(feature_maps)


class Add(Block):
    """The elementwise sum of two feature maps."""

    def __init__(self) -> None:
        super().__init__()

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        self.require(len(inputs) == 2, f"takes two feature maps, not {len(inputs)}")
        return self.infer_sum_shape(*inputs)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Add the feature maps `first` and `second`, which have equal shapes."""
        return first + second


class Upsample(Block):
    """Upsampling by the integer `factor`. `mode` is `nearest` or `bilinear`."""

    def __init__(self, factor: int = 2, mode: str = "nearest") -> None:
        super().__init__()
        self.factor = factor
        self.mode = mode
        self.require(mode in ("nearest", "bilinear"), f"cannot use the mode {mode}")

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        self.require(
            self.factor > 0 and shape.stride % self.factor == 0,
            f"has factor={self.factor}, which does not divide its input stride {shape.stride}",
        )
        return FeatureShape(shape.stride // self.factor, shape.width)

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, C, H, W) feature map `x` to (B, C, H x `factor`, W x `factor`)."""
        # Autocast would promote the output to fp32, and with it the concatenation that follows.
        with torch.autocast("cuda", enabled=False) if x.is_cuda else nullcontext():
            return F.interpolate(x, scale_factor=float(self.factor), mode=self.mode)


class Select(Block):
    """Selects output `index` of a block that returns several feature maps."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        return shape.parts[self.index]

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Return `feature_maps[index]`."""
        return feature_maps[self.index]


class Grey(Block):
    """Converts RGB to greyscale with OpenCV's coefficients, so that a one-channel model also takes RGB."""

    def __init__(self) -> None:
        super().__init__()

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        self.require(shape.width == 3, f"takes 3 RGB channels, not {shape.width}")
        return FeatureShape(shape.stride, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Convert (B, 3, H, W) RGB `images` to (B, 1, H, W)."""
        red, green, blue = images.split(1, 1)
        return 0.299 * red + 0.587 * green + 0.114 * blue
