"""One head of a detector with its feature extractor: the unit that is trained or used as a teacher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn

from yolore.models.blocks import FeatureShape, FinalConv, TimmBackbone
from yolore.models.fusion import fuse_conv_bn
from yolore.models.graph import IMAGE_INDEX, LayerGraph
from yolore.models.heads.base import Head
from yolore.structures.tensors import Batch, Features, HeadOutputs, Losses


class FeatureExtractor(nn.Module):
    """Maps images to the named feature maps of one head. It does not depend on the classes."""

    def __init__(self, trunk: LayerGraph, branch: LayerGraph | None = None, is_frozen: bool = False) -> None:
        """Combine `trunk` with an optional `branch`.

        The trunk under a branch is always frozen, and `is_frozen` freezes both. A frozen graph is a fused
        copy without gradients or BatchNorm updates.
        """
        super().__init__()
        self._trunk_is_frozen = is_frozen or branch is not None
        self.trunk = fuse_conv_bn(trunk) if self._trunk_is_frozen else trunk
        self.branch = fuse_conv_bn(branch) if is_frozen and branch is not None else branch
        self._branch_input_indices = () if branch is None else tuple(sorted(branch.external_inputs))
        self._last_trunk_layer = None
        if branch is not None:  # The trunk's neck is skipped where the branch replaces its outputs.
            inherited_indices = [index for name, index in trunk.levels.items() if name not in branch.levels]
            self._last_trunk_layer = max([*self._branch_input_indices, *inherited_indices])

    @property
    def feature_shapes(self) -> dict[str, FeatureShape]:
        """The shapes of the feature maps that `forward` returns, by name."""
        graphs = [self.trunk] if self.branch is None else [self.trunk, self.branch]
        return {name: graph.shapes[index] for graph in graphs for name, index in graph.levels.items()}

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. A frozen trunk stays in evaluation mode."""
        super().train(mode)
        if self._trunk_is_frozen:
            self.trunk.eval()  # Fusion does not remove the BatchNorm layers of a timm backbone.
        return self

    def forward(self, images: Tensor) -> Features:
        """Return the named feature maps for (B, 3, H, W) RGB `images` in [0, 1].

        A feature map of the branch replaces the trunk's feature map of the same name.
        """
        feature_maps = self.trunk({IMAGE_INDEX: images}, self._branch_input_indices, self._last_trunk_layer)
        features = self.trunk.select_named_features(feature_maps)
        if self.branch is not None:
            features.update(self.branch.select_named_features(self.branch(feature_maps)))
        return features


@dataclass(frozen=True)
class ParameterGroups:
    """The subsets of a network's parameters that can have their own optimiser settings."""

    backbone: list[nn.Parameter]
    """The parameters of the timm model if there is one, and otherwise of the backbone's layers."""
    class_towers: list[nn.Parameter]
    classifiers: list[nn.Parameter]
    final_layers: list[nn.Parameter]
    """The parameters of all output layers: the classifiers, the regressors and any objectness layers."""


def _collect_parameters(modules: Sequence[nn.Module]) -> list[nn.Parameter]:
    return [parameter for module in modules for parameter in module.parameters()]


class Network(nn.Module):
    """A feature extractor and one head, with their supervised loss."""

    def __init__(
        self,
        body: FeatureExtractor,
        head: Head,
        names: Sequence[str],
        compute_loss: Callable[[HeadOutputs, Batch], Losses],
    ) -> None:
        """Store the modules, which stay shared with their detector.

        Args:
            body: The feature extractor.
            head: The head.
            names: The head's class names.
            compute_loss: Computes the supervised losses of the head's outputs against a batch's labels.
        """
        super().__init__()
        self.body = body
        self.head = head
        self.names = tuple(names)
        self.compute_loss = compute_loss

    def train(self, mode: bool = True) -> Self:
        """Set the training `mode`. A branch's box towers keep their BatchNorm statistics frozen."""
        super().train(mode)
        if self.body.branch is not None:
            for tower in self.head.get_box_towers():
                tower.eval()
        return self

    def forward(self, images: Tensor) -> HeadOutputs:
        """Return the head's outputs for (B, 3, H, W) RGB `images` in [0, 1].

        They are also differentiable with respect to `images`.
        """
        return self.head(self.body(images))

    def get_parameter_groups(self) -> ParameterGroups:
        """Return the parameter subsets that can have their own optimiser settings."""
        backbone = [layer.block for layer in self.body.trunk.backbone_layers]
        timm_blocks = [block for block in backbone if isinstance(block, TimmBackbone)]
        return ParameterGroups(
            backbone=_collect_parameters(timm_blocks or backbone),
            class_towers=_collect_parameters(self.head.get_class_towers()),
            classifiers=_collect_parameters(self.head.get_classifiers()),
            final_layers=_collect_parameters(
                [module for module in self.head.modules() if isinstance(module, FinalConv)]
            ),
        )
