"""Types and operations that the label assignments share.

Each of N boxes selects K candidate anchors, so every later tensor is (N, K): small, and of a fixed shape.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from yolore.structures.tensors import Batch, HeadOutputs

_MAX_PAIRS_PER_CHUNK = 2**23


@dataclass(frozen=True)
class Assignment:
    """The anchors that are assigned to each ground-truth box."""

    anchor_indices: Tensor
    """(N, K) indices into the batch's B x A anchors."""
    box_indices: Tensor
    """(N, K) index of each anchor's target box: the row's box, unless several boxes selected the anchor."""
    positive_mask: Tensor
    """(N, K) false if the entry is not a candidate, or if its anchor is assigned through another entry."""
    target_scores: Tensor
    """(N, K) classification targets, which are zero outside `positive_mask`."""

    def gather(self, values: Tensor) -> Tensor:
        """Return the (N, K, V) rows of the (B, A, V) tensor `values` at the assigned anchors."""
        rows = values.flatten(0, 1).index_select(0, self.anchor_indices.flatten())
        return rows.unflatten(0, self.anchor_indices.shape)

    def gather_anchors(self, outputs: HeadOutputs) -> tuple[Tensor, Tensor]:
        """Return the (N, K, 2) points and the (N, K, 1) strides of the assigned anchors in `outputs`."""
        indices_in_image = self.anchor_indices % len(outputs.points)
        return outputs.points[indices_in_image], outputs.strides[indices_in_image]

    def scatter(self, values: Tensor, labels: Tensor, template: Tensor) -> Tensor:
        """Return zeros like the (B, A, C) `template`, with the (N, K) `values` at the assigned anchors.

        The (N,) `labels` give the class index of each box.
        """
        index = self.anchor_indices * template.shape[-1] + labels[self.box_indices]
        return (
            template.new_zeros(template.numel())
            .scatter_add(0, index.flatten(), values.flatten())
            .view(template.shape)
        )


def map_box_chunks(
    function: Callable[[slice], tuple[Tensor, ...]], batch: Batch, outputs: HeadOutputs
) -> list[Tensor]:
    """Apply `function` to slices of the boxes in `batch`, and concatenate each of its results.

    The anchor count of `outputs` determines the slice length, so that memory stays bounded for thousands of
    boxes.
    """
    chunk_size = max(1, _MAX_PAIRS_PER_CHUNK // len(outputs.points))
    chunks = [function(slice(start, start + chunk_size)) for start in range(0, len(batch.boxes), chunk_size)]
    return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


def compute_group_maximum(group_indices: Tensor, mask: Tensor, values: Tensor, group_count: int) -> Tensor:
    """Return, for each of (N, K) entries, the maximum value in its group.

    Args:
        group_indices: (N, K) group of each entry.
        mask: (N, K) true for the entries that count. A group without any has the maximum `-inf`.
        values: (N, K) value of each entry.
        group_count: The number of groups.
    """
    values = torch.where(mask, values, -torch.inf)
    maxima = values.new_full((group_count,), -torch.inf).scatter_reduce(
        0, group_indices.flatten(), values.flatten(), "amax"
    )
    return maxima[group_indices]


def keep_first_in_group(group_indices: Tensor, mask: Tensor, group_count: int) -> Tensor:
    """Return the (N, K) `mask` with only the first true entry of each group set.

    `group_indices` assigns each entry to one of `group_count` groups.
    """
    priority = -torch.arange(group_indices.numel(), device=group_indices.device, dtype=torch.float32).view(
        group_indices.shape
    )
    return mask & (priority == compute_group_maximum(group_indices, mask, priority, group_count))


def resolve_conflicts(
    anchor_indices: Tensor, candidate_mask: Tensor, scores: Tensor, anchor_count: int
) -> Tensor:
    """Return the (N, K) mask that assigns each anchor to its best candidate; a tie goes to the earlier box.

    Args:
        anchor_indices: (N, K) anchor of each entry.
        candidate_mask: (N, K) true for the entries that compete.
        scores: (N, K) score of each entry; the highest wins.
        anchor_count: The number of anchors in the batch, B x A.
    """
    is_best = scores == compute_group_maximum(anchor_indices, candidate_mask, scores, anchor_count)
    return keep_first_in_group(anchor_indices, candidate_mask & is_best, anchor_count)


def compute_bce(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise binary cross-entropy between `logits` and the probabilities `targets`."""
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
