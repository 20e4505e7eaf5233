"""Label-free estimates of the output error that results from removing a channel or a block.

The error is the second-order estimate of Optimal Brain Surgeon (Hassibi and Stork 1993), with the curvature
factorised as in K-FAC. A channel is important if the outputs depend on it and the other channels cannot
predict it.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from yolore.models.blocks import Block, Conv, FinalConv
from yolore.models.detector import Detector
from yolore.models.pruning.dependency_graph import ChannelGroup, DependencyGraph, get_conv2d

_BOX_WEIGHT = 15.0
"""A box error of 1/15 of the box size has the same cost as a logit error of 1."""
_RIDGE = 0.02


class ChannelRanking(NamedTuple):
    """The removal order of a group's channels, and the estimated error of following it."""

    order: Tensor
    """(width,) channel indices, least important first."""
    cumulative_error: list[float]
    """The total error after removing 0, 1, ..., `width` channels."""


@dataclass(frozen=True)
class Importance:
    """The estimated errors and the compute of a detector's prunable parts."""

    rankings: dict[ChannelGroup, ChannelRanking]
    block_errors: dict[Block, float]
    """The error of replacing each removable block with the identity."""
    cells_per_pixel: dict[Conv | FinalConv, float]
    """The output cells per input pixel of each convolution that runs at inference."""


class _InputMoments:
    """The gradient-weighted covariance of a convolution's input, and the second moment of its gradient."""

    def __init__(self) -> None:
        self.weight: Tensor | float = 1e-20
        self.sum: Tensor | float = 0.0
        self.products: Tensor | float = 0.0
        self.curvature: Tensor | float = 0.0

    def add(self, values: Tensor, gradients: Tensor) -> None:
        """Accumulate input `values` and their `gradients`, both (cells, channels)."""
        weights = gradients.square().sum(1, keepdim=True)
        self.weight = self.weight + weights.sum().double()
        self.sum = self.sum + (weights * values).sum(0).double()
        self.products = self.products + ((weights * values).T @ values).double()
        self.curvature = self.curvature + (gradients.T @ gradients).double()

    def compute_statistics(self, channels: slice) -> tuple[Tensor, Tensor]:
        """Return the inverse covariance and the curvature of the slice `channels`, on the CPU."""
        mean = torch.as_tensor(self.sum / self.weight)[channels]
        covariance = (
            torch.as_tensor(self.products / self.weight)[channels, channels] - mean.outer(mean)
        ).cpu()
        ridge = _RIDGE * covariance.diagonal().abs().mean() + 1e-12
        precision = torch.linalg.inv(covariance + ridge * torch.eye(len(covariance)))
        return precision, torch.as_tensor(self.curvature)[channels, channels].cpu()


def _project_randomly(output: Tensor, generator: torch.Generator) -> Tensor:
    """Return a scalar whose gradient has the Gauss-Newton curvature of a detection loss as second moment.

    `output` is (B, 4 + C, A), and `generator` draws the projection. Box errors are weighted by the anchor's
    confidence and are relative to the box size.
    """
    detached = output.detach()
    scores = detached[:, 4:].clamp(1e-6, 1 - 1e-6)
    sizes = detached[:, 2:4].clamp(min=4).repeat(1, 2, 1)
    box_scales = _BOX_WEIGHT * scores.amax(1, keepdim=True).sqrt() / sizes
    scales = torch.cat([box_scales, (scores * (1 - scores)).rsqrt()], 1)
    return (output * scales * torch.randn(output.shape, generator=generator).to(output)).sum()


def _flatten_cells(feature_map: Tensor) -> Tensor:
    return feature_map.detach().permute(0, 2, 3, 1).flatten(0, 2)


def _rank_channels(statistics: list[tuple[Tensor, Tensor]]) -> ChannelRanking:
    """Greedily remove the channel of least error, and update the statistics for the others' compensation.

    `statistics` holds the inverse covariance and the curvature at each convolution that consumes the
    channels.
    """
    precision, curvature = (torch.stack(matrices) for matrices in zip(*statistics, strict=True))
    is_removed = torch.zeros(precision.shape[1], dtype=torch.bool)
    order = []
    cumulative_error = [0.0]
    for _ in range(len(is_removed)):
        costs = (curvature.diagonal(0, 1, 2) / precision.diagonal(0, 1, 2)).sum(0)
        channel = int(costs.masked_fill(is_removed, torch.inf).argmin())
        order.append(channel)
        cumulative_error.append(cumulative_error[-1] + float(costs[channel]))
        is_removed[channel] = True
        coefficients = precision[:, :, channel, None] / precision[:, channel, channel, None, None]
        precision = precision - coefficients * precision[:, None, channel]
        curvature = curvature - coefficients * curvature[:, None, channel]
        curvature = curvature - curvature[:, :, channel, None] * coefficients.mT
    return ChannelRanking(torch.tensor(order), cumulative_error)


def measure_importance(
    detector: Detector, dependency_graph: DependencyGraph, batches: Iterable[Tensor]
) -> Importance:
    """Estimate the importance of the channels and blocks in the `dependency_graph` of `detector`.

    `detector` is in evaluation mode. `batches` are (B, 3, H, W) RGB images in [0, 1] on its device.
    """
    moments: dict[nn.Module, _InputMoments] = defaultdict(_InputMoments)
    block_errors = dict.fromkeys(dependency_graph.removable_blocks, 0.0)
    cells_per_pixel: dict[Conv | FinalConv, float] = {}

    def observe_conv(block: Conv | FinalConv, inputs: tuple[Tensor]) -> Tensor:
        x = inputs[0].view_as(inputs[0])  # The view receives only this convolution's gradient.
        cells_per_pixel[block] = x[0, 0].numel() / get_conv2d(block).stride[0] ** 2 / images[0, 0].numel()
        if get_conv2d(block).groups == 1:
            values = _flatten_cells(x)
            x.register_hook(lambda gradient: moments[block].add(values, _flatten_cells(gradient)))
        return x

    def observe_block(block: Block, inputs: tuple[Tensor], output: Tensor) -> None:
        change = (output - inputs[0]).detach()

        def accumulate_error(gradient: Tensor) -> None:
            block_errors[block] += float((gradient * change).sum(1).square().sum())

        output.register_hook(accumulate_error)

    generator = torch.Generator().manual_seed(0)
    with ExitStack() as hooks, torch.enable_grad():
        for conv in dependency_graph.convs:
            hooks.enter_context(conv.register_forward_pre_hook(observe_conv))
        for block in dependency_graph.removable_blocks:
            hooks.enter_context(block.register_forward_hook(observe_block))
        for batch in batches:
            images = batch.detach().requires_grad_()
            torch.autograd.grad(_project_randomly(detector(images), generator), images)

    statistics_by_group = defaultdict(list)
    for conv, dependencies in dependency_graph.convs.items():
        start = 0
        for group, _ in dependencies.inputs:
            if conv in moments and not group.is_fixed:
                statistics_by_group[group].append(
                    moments[conv].compute_statistics(slice(start, start + group.width))
                )
            start += group.width
    return Importance(
        {group: _rank_channels(statistics) for group, statistics in statistics_by_group.items()},
        block_errors,
        cells_per_pixel,
    )
