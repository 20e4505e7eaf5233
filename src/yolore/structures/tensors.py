"""The tensors that models, losses and the trainer exchange.

Shapes use B for images, N for boxes, A for anchors and C for classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

_BOX_CHUNK_SIZE = 1024

Losses = dict[str, Tensor]
"""Scalar losses by name, with their gains applied."""

Features = dict[str, Tensor]
"""(B, channels, H, W) feature maps, keyed by the names from `make_level_names`."""

BoxCoding = Literal["distribution", "distance", "offset"]
"""What a head regresses at each anchor, in strides.

`distribution`: logits over bins for the distance to each of the four sides (YOLOv5u to 12).
`distance`: those four distances themselves (YOLO26).
`offset`: the centre's offset and the log of the size (YOLOX).
"""


def make_level_names(part: Literal["backbone", "neck"], strides: Sequence[int]) -> list[str]:
    """Return the names of the feature levels of `part` with the given `strides`, such as `neck_8`.

    A second level with the same stride is named `neck_8_2`.
    """
    names = []
    for index, stride in enumerate(strides):
        repeat_count = sum(other == stride for other in strides[:index])
        names.append(f"{part}_{stride}_{repeat_count + 1}" if repeat_count else f"{part}_{stride}")
    return names


class Grid(NamedTuple):
    """The cell grid of one detection level. Each cell is an anchor."""

    stride: int
    height: int
    width: int


def make_anchor_points(grids: Sequence[Grid], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (A, 2) cell centres of `grids` in pixels and their (A, 1) strides, on `device`.

    Anchors are ordered by level, and in row-major order within a level.
    """
    points = []
    strides = []
    for grid in grids:
        xs = torch.arange(grid.width, device=device, dtype=torch.float32) + 0.5
        ys = torch.arange(grid.height, device=device, dtype=torch.float32) + 0.5
        centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1).flatten(0, 1) * grid.stride
        points.append(centres)
        strides.append(torch.full_like(centres[:, :1], grid.stride))
    return torch.cat(points), torch.cat(strides)


def compute_product_logit(first: Tensor, second: Tensor) -> Tensor:
    """Return the logit of sigmoid(`first`) * sigmoid(`second`). It is finite for all finite logits."""
    return first + second - torch.logaddexp(F.softplus(first), second)


@dataclass(frozen=True)
class Batch:
    """The images and labels of one training step. The boxes of all images share one padded axis."""

    images: Tensor
    """(B, 3, H, W), RGB from 0 to 1."""
    boxes: Tensor
    """(N, 4) in pixels."""
    labels: Tensor
    """(N,) class indices."""
    image_indices: Tensor
    """(N,) the index of each box's image."""
    is_valid: Tensor
    """(N,) false for padding and for ignored regions."""
    is_ignored: Tensor
    """(N,) true for a region that is neither an object of its class nor background."""
    mosaic_center: Tensor
    """(B, 2) the point where an image's four mosaic tiles meet."""
    annotated: Tensor
    """(B, 4, C) the classes that each mosaic tile is annotated for, with the tiles in row-major order.

    Floating-point values also weight the tile's background loss.
    """
    is_replayed: Tensor
    """(B, 4) whether each tile comes from the replay memory."""
    is_mosaic_off: Tensor
    """() 1 in the final epochs, which run without mosaic, and otherwise 0."""
    progress: Tensor
    """() the completed fraction of the run, from 0 to 1."""
    sample_data: Tensor
    """(B, K) the row of `TrainingData.sample_data` for the main sample of each image. Empty without it."""

    def gather_tile_values(self, tile_values: Tensor, points: Tensor) -> Tensor:
        """Return (B, A, K): for each of the (A, 2) `points`, the (B, 4, K) `tile_values` of its tile."""
        is_past_centre = (points >= self.mosaic_center[:, None]).long()
        tile_indices = is_past_centre[..., :1] + 2 * is_past_centre[..., 1:]
        return tile_values.gather(1, tile_indices.expand(-1, -1, tile_values.shape[-1]))

    def compute_background_weights(self, points: Tensor) -> Tensor:
        """Return the (B, A, C) weight of each of the (A, 2) `points` as a negative for each class.

        The weight is 0 where the class is not annotated, and inside its ignored regions.
        """
        image_count, _, class_count = self.annotated.shape
        xs, ys = points.unbind(1)
        rows = self.image_indices * class_count + self.labels
        coverage = points.new_zeros(image_count * class_count, len(points))
        for start in range(0, len(rows), _BOX_CHUNK_SIZE):
            chunk = slice(start, start + _BOX_CHUNK_SIZE)
            left, top, right, bottom = self.boxes[chunk, :, None].unbind(1)
            is_inside = (
                self.is_ignored[chunk, None] & (xs >= left) & (xs <= right) & (ys >= top) & (ys <= bottom)
            )
            coverage.index_add_(0, rows[chunk], is_inside.to(coverage.dtype))
        return torch.where(
            coverage.view(image_count, class_count, -1).mT > 0,
            0,
            self.gather_tile_values(self.annotated.float(), points),
        )

    def select_classes(self, class_indices: Tensor) -> Self:
        """Return a copy with `annotated` restricted to `class_indices`, as for a teacher of those classes.

        `labels` keeps the student's class indices.
        """
        return replace(self, annotated=self.annotated.index_select(-1, class_indices))


@dataclass(frozen=True, kw_only=True)
class HeadOutputs:
    """The outputs of a detection head of any family, with all levels on one anchor axis."""

    logits: Tensor
    """(B, A, C) class logits."""
    regression: Tensor
    """(B, A, 4 x bins) for distributions and otherwise (B, A, 4): the box outputs before decoding."""
    box_coding: BoxCoding
    boxes: Tensor
    """(B, A, 4) in pixels."""
    grids: tuple[Grid, ...]
    """The levels that make up the anchor axis."""
    points: Tensor
    """(A, 2) cell centres in pixels."""
    strides: Tensor
    """(A, 1) the stride of each anchor, in pixels."""
    objectness: Tensor | None = None
    """(B, A, 1) class-agnostic logits, or None if the head has none."""
    features: Features = field(default_factory=dict)
    one_to_one: "HeadOutputs | None" = None
    """The outputs of the one-to-one (NMS-free) towers, if the head has them. Their `features` is empty."""

    @property
    def scores(self) -> Tensor:
        """(B, A, C) confidences."""
        if self.objectness is None:
            return self.logits.sigmoid()
        return self.logits.sigmoid() * self.objectness.sigmoid()

    @property
    def score_logits(self) -> Tensor:
        """(B, A, C) the logits of `scores`. A loss on them also propagates gradients to `objectness`."""
        if self.objectness is None:
            return self.logits
        return compute_product_logit(self.logits, self.objectness)

    @property
    def level_strides(self) -> list[int]:
        """The stride of each level, in the order of the anchor axis."""
        return [grid.stride for grid in self.grids]

    def select_classes(self, class_indices: Tensor) -> Self:
        """Return a copy with `logits` restricted to `class_indices`.

        If `class_indices` is 2-D, each row gives one class, whose logit is the maximum over that row.
        """
        one_to_one = None if self.one_to_one is None else self.one_to_one.select_classes(class_indices)
        logits = self.logits.index_select(-1, class_indices.flatten())
        if class_indices.ndim == 2:
            logits = logits.unflatten(-1, class_indices.shape).amax(-1)
        return replace(self, logits=logits, one_to_one=one_to_one)

    def select_strides(self, strides: Sequence[int]) -> Self:
        """Return these outputs restricted to the levels with the given `strides`, in that order."""
        level_strides = self.level_strides
        if level_strides == list(strides):
            return self
        levels = [level_strides.index(stride) for stride in strides]
        anchor_counts = [grid.height * grid.width for grid in self.grids]

        def select_levels(values: Tensor) -> Tensor:
            parts = values.split(anchor_counts, -2)
            return torch.cat([parts[level] for level in levels], -2)

        return replace(
            self,
            logits=select_levels(self.logits),
            regression=select_levels(self.regression),
            boxes=select_levels(self.boxes),
            grids=tuple(self.grids[level] for level in levels),
            points=select_levels(self.points),
            strides=select_levels(self.strides),
            objectness=None if self.objectness is None else select_levels(self.objectness),
            one_to_one=None if self.one_to_one is None else self.one_to_one.select_strides(strides),
        )


DistillationTerm = Callable[[HeadOutputs, HeadOutputs, Batch], Losses]
"""A distillation loss of the student's and the teacher's outputs, which have the same classes and anchors."""
