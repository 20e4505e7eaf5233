"""The head of YOLOv5u, v8, 11, 12 and 26, which regresses the distance from an anchor to each box side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from yolore.models.blocks import Block, Conv, FeatureShape, FinalConv, Sequential, create_conv3x3
from yolore.models.heads.base import Head, apply_per_level, flatten_levels
from yolore.models.heads.sparse_backward import run_box_tower
from yolore.structures import boxes
from yolore.structures.tensors import Features, HeadOutputs, make_anchor_points


class DetectHead(Head):
    """A decoupled head with a box tower and a class tower at each level."""

    def __init__(
        self,
        strides: Sequence[int],
        box_towers: Sequence[Block],
        regressors: Sequence[FinalConv],
        class_towers: Sequence[Block],
        classifiers: Sequence[FinalConv],
        one_to_one: "DetectHead | None" = None,
    ) -> None:
        """Store the modules. Each sequence has one entry per level.

        Args:
            strides: The strides of the input feature maps.
            box_towers: The layers before the regressors.
            regressors: Output a distribution over bins for each of the four distances; with one bin, the
                distances themselves.
            class_towers: The layers before the classifiers.
            classifiers: Output one logit per class.
            one_to_one: A second head on the same inputs, which learns to predict without NMS. yolore trains
                it, but predicts with the first.
        """
        super().__init__(strides)
        self.box_towers = nn.ModuleList(box_towers)
        self.regressors = nn.ModuleList(regressors)
        self.class_towers = nn.ModuleList(class_towers)
        self.classifiers = nn.ModuleList(classifiers)
        self.one_to_one = one_to_one
        self.bin_count = regressors[0].out_channels // 4
        self.box_coding = "distribution" if self.bin_count > 1 else "distance"

    @classmethod
    def create_standard(
        cls,
        shapes: Sequence[FeatureShape],
        class_count: int,
        bin_count: int = 16,
        depthwise: bool = False,
        class_width: int | None = None,
    ) -> Self:
        """Create a head with two 3x3 convolutions in each tower.

        Args:
            shapes: The shapes of the input feature maps.
            class_count: The number of classes.
            bin_count: The number of bins per box side.
            depthwise: Whether the class towers are depthwise-separable, as in YOLO11 and later.
            class_width: The channels of the class towers; by default `compute_class_tower_width`.
        """
        box_width = max(16, 4 * bin_count, shapes[0].width // 4)
        width = class_width or compute_class_tower_width(shapes, class_count)

        def create_tower(input_width: int, output_width: int, depthwise: bool) -> Block:
            return Sequential(
                [
                    create_conv3x3(input_width, output_width, 1, depthwise),
                    create_conv3x3(output_width, output_width, 1, depthwise),
                ]
            )

        box_towers = [create_tower(shape.width, box_width, False) for shape in shapes]
        class_towers = [create_tower(shape.width, width, depthwise) for shape in shapes]
        return cls._from_towers(shapes, box_towers, class_towers, class_count, bin_count)

    @classmethod
    def _from_towers(
        cls,
        shapes: Sequence[FeatureShape],
        box_towers: Sequence[Block],
        class_towers: Sequence[Block],
        class_count: int,
        bin_count: int,
    ) -> Self:
        """Add final layers. Initial boxes are a few cells wide, and scores assume five objects in 640 px."""
        side_bias = [-0.25 * i for i in range(bin_count)] if bin_count > 1 else [2.0]
        regressors = []
        classifiers = []
        for shape, box_tower, class_tower in zip(shapes, box_towers, class_towers, strict=True):
            prior_logit = math.log(5 / max(class_count, 20) / (640 / shape.stride) ** 2)
            box_width = box_tower.infer_output_shape(shape).width
            class_width = class_tower.infer_output_shape(shape).width
            regressors.append(FinalConv.from_bias(box_width, torch.tensor(side_bias * 4)))
            classifiers.append(FinalConv.from_bias(class_width, torch.full((class_count,), prior_logit)))
        return cls([shape.stride for shape in shapes], box_towers, regressors, class_towers, classifiers)

    def create_without_towers(self, shapes: Sequence[FeatureShape], class_count: int) -> Self:
        box_towers = [Sequential([]) for _ in shapes]
        class_towers = [Sequential([]) for _ in shapes]
        head = self._from_towers(shapes, box_towers, class_towers, class_count, self.bin_count)
        if self.one_to_one is not None:
            head.one_to_one = self.one_to_one.create_without_towers(shapes, class_count)
        return head

    def check_shapes(self, shapes: Sequence[FeatureShape]) -> None:
        super().check_shapes(shapes)
        self.check_tower_shapes(shapes, [self.box_towers, self.regressors], 4 * self.bin_count)
        self.check_tower_shapes(shapes, [self.class_towers, self.classifiers], self.class_count)
        if self.one_to_one is not None:
            self.one_to_one.check_shapes(shapes)
            self.require(
                self.one_to_one.class_count == self.class_count,
                "has a one-to-one head with a different class count",
            )

    def get_box_towers(self) -> list[nn.Module]:
        return list(self.box_towers)

    def get_class_towers(self) -> list[nn.Module]:
        one_to_one_towers = [] if self.one_to_one is None else self.one_to_one.get_class_towers()
        return [*self.class_towers, *one_to_one_towers]

    def get_classifiers(self) -> list[FinalConv]:
        one_to_one_classifiers = [] if self.one_to_one is None else self.one_to_one.get_classifiers()
        return [
            *(layer for layer in self.classifiers if isinstance(layer, FinalConv)),
            *one_to_one_classifiers,
        ]

    def forward(self, features: Features) -> HeadOutputs:
        feature_maps = self.select_feature_maps(features)
        outputs = replace(self._compute_outputs(feature_maps), features=features)
        if self.one_to_one is None:
            return outputs
        # The inputs are detached: one positive anchor per object is too weak a signal to train the neck.
        return replace(
            outputs, one_to_one=self.one_to_one._compute_outputs([x.detach() for x in feature_maps])
        )

    def _compute_outputs(self, feature_maps: Sequence[Tensor]) -> HeadOutputs:
        regression = flatten_levels(
            apply_per_level(self.regressors, list(map(run_box_tower, self.box_towers, feature_maps)))
        )
        logits = flatten_levels(
            apply_per_level(self.classifiers, apply_per_level(self.class_towers, feature_maps))
        )
        grids = self.get_grids(feature_maps)
        points, strides = make_anchor_points(grids, logits.device)
        return HeadOutputs(
            logits=logits,
            regression=regression,
            box_coding=self.box_coding,
            boxes=boxes.from_side_distances(self._decode_distances(regression) * strides, points),
            grids=grids,
            points=points,
            strides=strides,
        )

    def _decode_distances(self, regression: Tensor) -> Tensor:
        """Convert (..., 4 x bins) `regression` to (..., 4) expected distances, in units of the stride."""
        if self.bin_count == 1:
            return regression
        bins = torch.arange(self.bin_count, device=regression.device, dtype=regression.dtype)
        return (regression.unflatten(-1, (4, self.bin_count)).softmax(-1) * bins).sum(-1)

    def decode(self, features: Features, conf: float) -> tuple[Tensor, Tensor]:
        """Return (B, A, 4) boxes and (B, A, C) scores for `features`.

        The box towers are a fifth of YOLOv8n's FLOPs, so a CPU evaluates them only at anchors with a score
        above `conf`. The other boxes are zero.
        """
        feature_maps = self.select_feature_maps(features)
        if not (conf and feature_maps[0].is_cpu):
            outputs = self._compute_outputs(feature_maps)
            return outputs.boxes, outputs.scores
        scores = [
            x.sigmoid_()
            for x in apply_per_level(self.classifiers, apply_per_level(self.class_towers, feature_maps))
        ]
        corners = [
            self._decode_masked_boxes(level, x, scores[level].amax(1) > conf)
            for level, x in enumerate(feature_maps)
        ]
        return torch.cat(corners, 1), flatten_levels(scores)

    def _decode_masked_boxes(self, level: int, x: Tensor, mask: Tensor) -> Tensor:
        """Return the (B, H x W, 4) boxes of `level` from its input `x`; zero outside the (B, H, W) `mask`."""
        corners = x.new_zeros(*mask.shape, 4)
        image_indices, rows, columns = mask.nonzero(as_tuple=True)
        if len(image_indices):
            tower = self.box_towers[level]
            regressor = self.regressors[level]
            regression = evaluate_at_cells(
                lambda y: regressor(tower(y)),
                x,
                _compute_receptive_radius(tower),
                image_indices,
                rows,
                columns,
            )
            stride = self.strides[level]
            points = (torch.stack([columns, rows], 1) + 0.5) * stride
            corners[image_indices, rows, columns] = boxes.from_side_distances(
                self._decode_distances(regression) * stride, points
            )
        return corners.flatten(1, 2)


def compute_class_tower_width(shapes: Sequence[FeatureShape], class_count: int) -> int:
    """Return Ultralytics' class tower width for input feature maps of `shapes` and `class_count` classes."""
    return max(shapes[0].width, min(class_count, 100))


def _compute_receptive_radius(tower: nn.Module) -> float:
    """Return the receptive field radius of `tower` in cells; infinite unless it has only convolutions."""
    if isinstance(tower, Conv):
        return int(tower.conv.padding[0])
    if isinstance(tower, Sequential):
        return sum(_compute_receptive_radius(block) for block in tower)
    return math.inf


def evaluate_at_cells(
    tower: Callable[[Tensor], Tensor],
    x: Tensor,
    radius: float,
    image_indices: Tensor,
    rows: Tensor,
    columns: Tensor,
) -> Tensor:
    """Return `tower(x)[image_indices, :, rows, columns]`.

    For few cells, only a patch around each is computed.

    Args:
        tower: A function with a stride of 1 and zero padding.
        x: The (B, C, H, W) input.
        radius: The radius of the receptive field of `tower`, in cells.
        image_indices: (N,) batch index of each cell.
        rows: (N,) row of each cell.
        columns: (N,) column of each cell.
    """
    batch_size, _, height, width = x.shape
    if (
        min(height, width) < 2 * radius + 1
        or len(image_indices) * (2 * radius + 1) ** 2 > batch_size * height * width
    ):
        return tower(x)[image_indices, :, rows, columns]
    margin = int(radius)
    side = 2 * margin + 1
    # A patch that is shifted to lie inside the feature map has the same zero padding at the border.
    top = (rows - margin).clamp(0, height - side)
    left = (columns - margin).clamp(0, width - side)
    patches = x.unfold(2, side, 1).unfold(3, side, 1).permute(0, 2, 3, 4, 5, 1)[image_indices, top, left]
    # oneDNN compiles a kernel for each batch size, so the batch is padded to a power of two.
    padding_count = (1 << (len(patches) - 1).bit_length()) - len(patches)
    patches = torch.cat([patches, patches[:padding_count]])
    return tower(patches.permute(0, 3, 1, 2))[torch.arange(len(image_indices)), :, rows - top, columns - left]
