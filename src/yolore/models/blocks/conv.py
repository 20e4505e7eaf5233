"""Blocks that contain a single convolution."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from yolore.models.blocks.base import Block, FeatureShape, Sequential
from yolore.utils.errors import get_choice

ACTIVATIONS: dict[str, type[nn.Module]] = {
    activation_type.__name__: activation_type
    for activation_type in (
        nn.SiLU,
        nn.Identity,
        nn.ReLU,
        nn.ReLU6,
        nn.LeakyReLU,
        nn.Hardswish,
        nn.Mish,
        nn.GELU,
    )
}
_MAX_DILATION = 64


class Conv(Block):
    """A convolution, an optional BatchNorm and an activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: str = "SiLU",
        *,
        padding: int | None = None,
        dilation: int = 1,
        norm: bool = True,
        bias: bool = False,
        eps: float = 1e-3,
        slope: float = 0.01,
    ) -> None:
        """Create the layers. Raises `YoloreError` if `padding`, `dilation` or `eps` is out of range.

        Args:
            inputs: The number of input channels.
            outputs: The number of output channels.
            kernel: The side of the square kernel.
            stride: The convolution's stride.
            groups: The convolution's group count.
            activation: A key of `ACTIVATIONS`.
            padding: The zero padding per side; by default half the dilated kernel.
            dilation: The convolution's dilation.
            norm: Whether there is a BatchNorm. Without one, as after fusion, the convolution has a bias.
            bias: Whether the convolution has a bias even with a BatchNorm.
            eps: The BatchNorm's epsilon.
            slope: The negative slope of `LeakyReLU`.
        """
        super().__init__()
        if padding is None:
            padding = dilation * (kernel // 2)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias or not norm)
        self.norm = nn.BatchNorm2d(outputs, eps=eps, momentum=0.03) if norm else nn.Identity()
        if activation == "LeakyReLU":
            self.act: nn.Module = nn.LeakyReLU(slope)
        else:
            self.act = get_choice(ACTIVATIONS, activation, "activation")()
        dilated_kernel = dilation * (kernel - 1) + 1
        self.require(
            -stride <= 2 * padding - dilated_kernel < 0,
            f"has padding={padding}, which changes the size of its feature map",
        )
        self.require(
            0 < dilation <= _MAX_DILATION and eps > 0,
            f"needs a dilation from 1 to {_MAX_DILATION} and a positive eps, not {dilation} and {eps}",
        )

    def get_arguments(self) -> dict[str, Any]:
        conv = self.conv
        arguments = {
            "inputs": conv.in_channels,
            "outputs": conv.out_channels,
            "kernel": conv.kernel_size[0],
            "stride": conv.stride[0],
            "groups": conv.groups,
            "activation": type(self.act).__name__,
            "dilation": conv.dilation[0],
        }
        if conv.padding[0] != conv.dilation[0] * (conv.kernel_size[0] // 2):
            arguments["padding"] = conv.padding[0]
        if isinstance(self.norm, nn.BatchNorm2d):
            arguments |= {"eps": self.norm.eps, "bias": conv.bias is not None}
        else:
            arguments["norm"] = False
        if isinstance(self.act, nn.LeakyReLU):
            arguments["slope"] = self.act.negative_slope
        return arguments

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        conv = self.conv
        self.require(shape.width == conv.in_channels, f"takes {conv.in_channels} channels, not {shape.width}")
        return FeatureShape(shape.stride * conv.stride[0], conv.out_channels)

    def fuse(self) -> None:
        """Fuse the BatchNorm's running statistics into the convolution, in place, for inference."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()
        if isinstance(self.act, nn.SiLU):
            self.act.inplace = True

    def forward(self, x: Tensor) -> Tensor:
        """Map the (B, `inputs`, H, W) tensor `x` to (B, `outputs`, H / `stride`, W / `stride`)."""
        return self.act(self.norm(self.conv(x)))


def create_conv3x3(input_width: int, output_width: int, stride: int = 1, depthwise: bool = False) -> Block:
    """Create a 3x3 `Conv`, or its depthwise-separable equivalent.

    Args:
        input_width: The number of input channels.
        output_width: The number of output channels.
        stride: The stride of the 3x3 convolution.
        depthwise: Whether to use a depthwise 3x3 and a pointwise convolution.
    """
    if depthwise:
        return Sequential(
            [Conv(input_width, input_width, 3, stride, groups=input_width), Conv(input_width, output_width)]
        )
    return Conv(input_width, output_width, 3, stride)


class FinalConv(Block, nn.Conv2d):
    """The 1x1 convolution at the end of a tower, from `inputs` to `outputs` channels, with no activation."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1)

    @classmethod
    def from_bias(cls, input_width: int, bias: Tensor) -> Self:
        """Create a layer with `input_width` input channels and the initial (output channels,) `bias`."""
        conv = cls(input_width, len(bias))
        conv.bias = nn.Parameter(bias)
        return conv

    def get_arguments(self) -> dict[str, Any]:
        return {"inputs": self.in_channels, "outputs": self.out_channels}

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        self.require(shape.width == self.in_channels, f"takes {self.in_channels} channels, not {shape.width}")
        return FeatureShape(shape.stride, self.out_channels)


class Focus(Block):
    """YOLOX's stem: space-to-depth on 2x2 pixel blocks, followed by `conv`."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.conv = conv

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        return self.conv.infer_output_shape(FeatureShape(2 * shape.stride, 4 * shape.width))

    def forward(self, images: Tensor) -> Tensor:
        """Return the stride-2 feature map of (B, 3, H, W) RGB `images` in [0, 1], read as BGR in [0, 255]."""
        x = images.flip(1) * 255
        x = torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)
        return self.conv(x.contiguous(memory_format=torch.channels_last))
