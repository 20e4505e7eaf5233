"""Greedy ordering of channel and block removals by estimated error per unit of time saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from yolore.models.blocks import Block
from yolore.models.pruning.dependency_graph import ChannelGroup, ChannelSpan, DependencyGraph, get_conv2d
from yolore.models.pruning.importance import Importance

WIDTH_STEP = 16
"""CPU kernels process 8 or 16 channels at a time, and tensor cores 8, so other widths are no faster."""
_MIN_WIDTH_FRACTION = 0.25
"""The error estimate is local, and is invalid for a layer that has lost most of its channels."""
_ACTIVATION_COST = 40
_WEIGHT_COST = 20
_CALL_COST = 2.5e6
"""The CPU cost of an activation, a weight and a call, in multiplications. They only order the removals."""


@dataclass(frozen=True)
class PruningPlan:
    """The remaining width of each pruned channel group, and the removed blocks."""

    widths: Mapping[ChannelGroup, int] = field(default_factory=dict)
    """A group that is not a key keeps all of its channels."""
    removed_blocks: frozenset[Block] = frozenset()

    def get_width(self, group: ChannelGroup) -> int:
        """Return the number of channels of `group` that remain."""
        return self.widths.get(group, group.width)

    def get_total_width(self, spans: Sequence[ChannelSpan]) -> int:
        """Return the number of channels in `spans` that remain."""
        return sum(self.get_width(group) for group, block in spans if block not in self.removed_blocks)


def estimate_cost(
    plan: PruningPlan, dependency_graph: DependencyGraph, importance: Importance, imgsz: int
) -> float:
    """Return the estimated inference time of the traced convolutions, in units of one multiplication.

    Args:
        plan: The remaining widths and the removed blocks.
        dependency_graph: The convolutions and their channel groups.
        importance: Provides the output size of each convolution.
        imgsz: The side of the square input image, in pixels.
    """
    cost = 0.0
    for block, cells_per_pixel in importance.cells_per_pixel.items():
        dependencies = dependency_graph.convs[block]
        if plan.removed_blocks.isdisjoint(dependencies.enclosing_blocks):
            conv = get_conv2d(block)
            input_width = plan.get_total_width(dependencies.inputs) if conv.groups == 1 else 1
            output_width = plan.get_total_width(dependencies.outputs)
            weight_count = output_width * input_width * conv.kernel_size[0] ** 2
            cost += cells_per_pixel * imgsz**2 * (weight_count + _ACTIVATION_COST * output_width)
            cost += _WEIGHT_COST * weight_count + _CALL_COST
    return cost


def _estimate_error(plan: PruningPlan, dependency_graph: DependencyGraph, importance: Importance) -> float:
    """Return the estimated output error of `plan`. Channels inside a removed block do not contribute."""
    remaining_groups = {
        span.group
        for dependencies in dependency_graph.convs.values()
        if plan.removed_blocks.isdisjoint(dependencies.enclosing_blocks)
        for span in dependencies.outputs
    }
    return sum(importance.block_errors[block] for block in plan.removed_blocks) + sum(
        importance.rankings[group].cumulative_error[group.width - width]
        for group, width in plan.widths.items()
        if group in remaining_groups and group in importance.rankings
    )


def _generate_next_plans(
    plan: PruningPlan, dependency_graph: DependencyGraph, units: Sequence[Sequence[ChannelGroup]]
) -> Iterator[PruningPlan]:
    for unit in units:
        reference_group = unit[0]
        # The step grows with the width, so that a large model has about as many plans as a small one.
        step = WIDTH_STEP * max(reference_group.width // (16 * WIDTH_STEP), 1)
        width = (plan.get_width(reference_group) - 1) // step * step
        if width >= _MIN_WIDTH_FRACTION * reference_group.width:
            reduced_widths = {group: max(group.width * width // reference_group.width, 1) for group in unit}
            yield replace(plan, widths={**plan.widths, **reduced_widths})
    for block in dependency_graph.removable_blocks:
        if block not in plan.removed_blocks:
            yield replace(plan, removed_blocks=plan.removed_blocks | {block})


def build_pruning_plans(
    dependency_graph: DependencyGraph, importance: Importance, imgsz: int
) -> list[PruningPlan]:
    """Return plans from the unpruned model to the smallest one, each with one more removal than the last.

    `dependency_graph` and `importance` describe the model, and its time is estimated for images of side
    `imgsz`.
    """
    units = dependency_graph.get_pruning_units()
    plans = [PruningPlan()]
    while True:
        cost = estimate_cost(plans[-1], dependency_graph, importance, imgsz)
        error = _estimate_error(plans[-1], dependency_graph, importance)
        candidates = [
            ((_estimate_error(plan, dependency_graph, importance) - error) / saved_cost, plan)
            for plan in _generate_next_plans(plans[-1], dependency_graph, units)
            if (saved_cost := cost - estimate_cost(plan, dependency_graph, importance, imgsz)) > 0
        ]
        if not candidates:
            return plans
        plans.append(min(candidates, key=lambda candidate: candidate[0])[1])
