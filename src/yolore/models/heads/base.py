"""The interface of detection heads, and per-level operations that they share."""

from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from yolore.models.blocks import Block, FeatureShape, FinalConv
from yolore.structures.tensors import BoxCoding, Features, Grid, HeadOutputs, make_level_names


class Head(Block):
    """Maps the neck's feature maps to logits and boxes. Each of its module lists has one entry per level."""

    box_coding: BoxCoding
    has_objectness = False

    def __init__(self, strides: Sequence[int]) -> None:
        """`strides` are the strides of the input feature maps, in the order of the levels."""
        super().__init__()
        self.strides = tuple(strides)
        self.level_names = make_level_names("neck", self.strides)

    def forward(self, features: Features) -> HeadOutputs:
        """Return the logits and boxes of all anchors, given the named feature maps `features`."""
        raise NotImplementedError

    def decode(self, features: Features, conf: float) -> tuple[Tensor, Tensor]:
        """Return (B, A, 4) boxes and (B, A, C) scores for `features`.

        A box is valid only if its anchor has a score above `conf`.
        """
        outputs = self(features)
        return outputs.boxes, outputs.scores

    def create_without_towers(self, shapes: Sequence[FeatureShape], class_count: int) -> Self:
        """Create a head of this type with only final layers, for input `shapes` and `class_count` classes."""
        raise NotImplementedError

    def check_shapes(self, shapes: Sequence[FeatureShape]) -> None:
        """Raise `YoloreError` unless the head is compatible with input feature maps of `shapes`."""
        self.require(bool(shapes), "has no input feature maps")
        input_strides = tuple(shape.stride for shape in shapes)
        self.require(
            self.strides == input_strides,
            f"has the strides {self.strides}, but its inputs have {input_strides}",
        )

    def check_tower_shapes(
        self, shapes: Sequence[FeatureShape], stages: Sequence[nn.ModuleList], width: int
    ) -> None:
        """Raise `YoloreError` unless the modules in `stages` map each of `shapes` to `width` channels."""
        for shape, *blocks in zip(shapes, *stages, strict=True):
            output = shape
            for block in blocks:
                assert isinstance(block, Block)
                output = block.infer_output_shape(output)
            self.require(
                output == FeatureShape(shape.stride, width),
                f"has a tower that does not output {width} channels",
            )

    def get_box_towers(self) -> list[nn.Module]:
        """Return the modules that only the boxes depend on, excluding the final layers."""
        return []

    def get_class_towers(self) -> list[nn.Module]:
        """Return the modules that only the class scores depend on, excluding the final layers."""
        raise NotImplementedError

    def get_classifiers(self) -> list[FinalConv]:
        """Return the final layers that have one output channel per class."""
        raise NotImplementedError

    @property
    def class_count(self) -> int:
        """The number of classes that the head scores."""
        return self.get_classifiers()[0].out_channels

    @torch.no_grad()
    def reorder_classes(self, source_indices: Sequence[int | None]) -> None:
        """Give class `i` the weights of the current class `source_indices[i]`, or for None the mean."""
        for classifier in self.get_classifiers():
            for name, parameter in list(classifier.named_parameters()):
                rows = [parameter.mean(0) if index is None else parameter[index] for index in source_indices]
                setattr(classifier, name, nn.Parameter(torch.stack(rows)))
            classifier.out_channels = len(source_indices)

    def select_feature_maps(self, features: Features) -> list[Tensor]:
        """Return this head's inputs among the named `features`, in the order of the levels."""
        return [features[name] for name in self.level_names]

    def get_grids(self, feature_maps: Sequence[Tensor]) -> tuple[Grid, ...]:
        """Return the anchor grid of each of the (B, C, H, W) `feature_maps`."""
        return tuple(
            Grid(stride, x.shape[2], x.shape[3]) for stride, x in zip(self.strides, feature_maps, strict=True)
        )


def apply_per_level(modules: Iterable[nn.Module], feature_maps: Sequence[Tensor]) -> list[Tensor]:
    """Apply each of `modules` to the corresponding one of `feature_maps`."""
    return [module(x) for module, x in zip(modules, feature_maps, strict=True)]


def flatten_levels(feature_maps: Sequence[Tensor]) -> Tensor:
    """Concatenate (B, K, H, W) `feature_maps` into one (B, A, K) tensor, in fp32 for the losses."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in feature_maps], 1).float()
