"""YOLOX's head, which regresses a box's centre and size, and has an objectness that all classes share."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import nn

from yolore.models.blocks import Block, Conv, FeatureShape, FinalConv, Sequential, create_conv3x3
from yolore.models.heads.base import Head, apply_per_level, flatten_levels
from yolore.structures import boxes
from yolore.structures.tensors import Features, HeadOutputs, make_anchor_points

_PRIOR_LOGIT = math.log(0.01 / 0.99)
_MAX_LOG_SIZE = 10.0


class YoloXHead(Head):
    """A decoupled head with a stem, followed by a box tower and a class tower, at each level."""

    box_coding = "offset"
    has_objectness = True

    def __init__(
        self,
        strides: Sequence[int],
        stems: Sequence[Block],
        box_towers: Sequence[Block],
        class_towers: Sequence[Block],
        regressors: Sequence[FinalConv],
        objectness: Sequence[FinalConv],
        classifiers: Sequence[FinalConv],
    ) -> None:
        """Store the modules. Each sequence has one entry per level.

        Args:
            strides: The strides of the input feature maps.
            stems: The layers that both towers share.
            box_towers: The layers before the regressors and the objectness layers.
            class_towers: The layers before the classifiers.
            regressors: Output the centre offset and the logarithm of the size, in units of the stride.
            objectness: Output one logit that all classes share.
            classifiers: Output one logit per class.
        """
        super().__init__(strides)
        self.stems = nn.ModuleList(stems)
        self.box_towers = nn.ModuleList(box_towers)
        self.class_towers = nn.ModuleList(class_towers)
        self.regressors = nn.ModuleList(regressors)
        self.objectness = nn.ModuleList(objectness)
        self.classifiers = nn.ModuleList(classifiers)

    @classmethod
    def create_standard(
        cls,
        shapes: Sequence[FeatureShape],
        class_count: int,
        depthwise: bool = False,
        has_towers: bool = True,
    ) -> Self:
        """Create a head whose towers are as wide as the finest feature map.

        Args:
            shapes: The shapes of the input feature maps.
            class_count: The number of classes.
            depthwise: Whether the towers are depthwise-separable.
            has_towers: If false, the head has neither stems nor towers, only final layers.
        """
        widths = [shapes[0].width if has_towers else shape.width for shape in shapes]

        def create_tower(width: int) -> Block:
            return Sequential(
                create_conv3x3(width, width, depthwise=depthwise) for _ in range(2 if has_towers else 0)
            )

        def create_final_layers(biases: list[float]) -> list[FinalConv]:
            return [FinalConv.from_bias(width, torch.tensor(biases)) for width in widths]

        return cls(
            strides=[shape.stride for shape in shapes],
            stems=[Conv(shape.width, widths[0]) if has_towers else Sequential([]) for shape in shapes],
            box_towers=[create_tower(width) for width in widths],
            class_towers=[create_tower(width) for width in widths],
            # Initial boxes are centred and three cells wide, so that the IoU loss has a gradient.
            regressors=create_final_layers([0.5, 0.5, math.log(3), math.log(3)]),
            objectness=create_final_layers([_PRIOR_LOGIT]),
            classifiers=create_final_layers([_PRIOR_LOGIT] * class_count),
        )

    def create_without_towers(self, shapes: Sequence[FeatureShape], class_count: int) -> Self:
        return self.create_standard(shapes, class_count, has_towers=False)

    def check_shapes(self, shapes: Sequence[FeatureShape]) -> None:
        super().check_shapes(shapes)
        self.check_tower_shapes(shapes, [self.stems, self.box_towers, self.regressors], 4)
        self.check_tower_shapes(shapes, [self.stems, self.box_towers, self.objectness], 1)
        self.check_tower_shapes(shapes, [self.stems, self.class_towers, self.classifiers], self.class_count)

    def get_class_towers(self) -> list[nn.Module]:
        return list(self.class_towers)

    def get_classifiers(self) -> list[FinalConv]:
        return [layer for layer in self.classifiers if isinstance(layer, FinalConv)]

    def forward(self, features: Features) -> HeadOutputs:
        stem_outputs = apply_per_level(self.stems, self.select_feature_maps(features))
        box_features = apply_per_level(self.box_towers, stem_outputs)
        regression = flatten_levels(apply_per_level(self.regressors, box_features))
        grids = self.get_grids(stem_outputs)
        points, strides = make_anchor_points(grids, regression.device)
        centres = points + (regression[..., :2] - 0.5) * strides
        sizes = regression[..., 2:].clamp(max=_MAX_LOG_SIZE).exp() * strides
        return HeadOutputs(
            logits=flatten_levels(
                apply_per_level(self.classifiers, apply_per_level(self.class_towers, stem_outputs))
            ),
            regression=regression,
            box_coding=self.box_coding,
            boxes=boxes.from_xywh(centres, sizes),
            grids=grids,
            points=points,
            strides=strides,
            objectness=flatten_levels(apply_per_level(self.objectness, box_features)),
            features=features,
        )
