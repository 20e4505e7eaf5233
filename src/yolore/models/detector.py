"""A detector: a trunk with its head, any side branches, class names and preprocessing."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.branch import copy_neck
from yolore.models.families import Architecture, get_families_by_model_name
from yolore.models.graph import IMAGE_INDEX, LayerGraph
from yolore.models.heads.base import Head
from yolore.models.network import FeatureExtractor, Network
from yolore.structures import boxes
from yolore.structures.class_names import find_class_indices
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.tensors import Features
from yolore.utils.errors import YoloreError, format_option, get_choice


@dataclass(frozen=True)
class Origin:
    """The source and the stated licence of weights from which a model derives.

    Model files store both fields.
    """

    source: str
    licence: str | None = None


class Detector(nn.Module):
    """The model that is saved and exported.

    Head 0, the main head, reads the trunk; head `i` reads branch `i - 1`.
    """

    def __init__(
        self,
        architecture: Architecture,
        graphs: Sequence[LayerGraph],
        heads: Sequence[Head],
        names: Sequence[str],
        preprocessing: Preprocessing,
        origins: Sequence[Origin] = (),
    ) -> None:
        """Assemble a detector. Raises `YoloreError` if the heads do not match `graphs` or `names`.

        Args:
            architecture: The model's name and family.
            graphs: The trunk, followed by the branches.
            heads: One head per graph.
            names: The class names of all heads, in head order.
            preprocessing: How input images are resized and padded.
            origins: The sources of the weights.
        """
        super().__init__()
        if not names:
            raise YoloreError("a model needs at least one class name")
        if (class_count := sum(head.class_count for head in heads)) != len(names):
            raise YoloreError(f"a model of {class_count} classes cannot have {len(names)} class names")
        for graph, head in zip(graphs, heads, strict=True):
            head.check_shapes(graph.neck_shapes)
        self.architecture = architecture
        self.trunk = graphs[0]
        self.branches = cast(Sequence[LayerGraph], nn.ModuleList(graphs[1:]))
        self.heads = cast(Sequence[Head], nn.ModuleList(heads))
        self.names = tuple(names)
        if sum(len(set(head_names)) for head_names in self.names_by_head) > len(set(names)):
            raise YoloreError(f"a model's heads need distinct class names, not {self.names_by_head}")
        self.origins = tuple(origins)
        self.preprocessing = preprocessing
        self._branch_input_indices = tuple(
            sorted({index for branch in self.branches for index in branch.external_inputs})
        )

    @classmethod
    def from_name(cls, name: str, names: Sequence[str], backbone: str | None = None) -> Self:
        """Build the model `name`, such as `yolov8n`, with random weights for the classes `names`.

        `backbone` names a timm model that replaces the family's backbone.
        """
        family = get_choice(get_families_by_model_name(), name, "model")
        scale = family.scales[name]
        trunk = family.build_trunk(scale, backbone)
        head = family.build_head(scale, trunk.neck_shapes, max(len(names), 1))
        preprocessing = Preprocessing(scale.imgsz, family.is_centred)
        return cls(Architecture(name, family.name, backbone), [trunk], [head], names, preprocessing)

    @property
    def graphs(self) -> list[LayerGraph]:
        """The input graph of each head: the trunk, followed by the branches."""
        return [self.trunk, *self.branches]

    @property
    def parameter_count(self) -> int:
        """The number of scalar parameters in all graphs and heads."""
        return sum(parameter.numel() for parameter in self.parameters())

    @property
    def preprocessing(self) -> Preprocessing:
        """The input settings.

        `stride` is derived from the graphs, and `imgsz` is rounded up to a multiple of it.
        """
        return self._preprocessing

    @preprocessing.setter
    def preprocessing(self, preprocessing: Preprocessing) -> None:
        stride = math.lcm(*(shape.stride for graph in self.graphs for shape in graph.shapes.values()))
        imgsz = math.ceil(preprocessing.imgsz / stride) * stride
        self._preprocessing = replace(preprocessing, imgsz=imgsz, stride=stride)

    @property
    def names_by_head(self) -> list[tuple[str, ...]]:
        """The class names of each head."""
        boundaries = accumulate((head.class_count for head in self.heads), initial=0)
        return [self.names[start:end] for start, end in pairwise(boundaries)]

    def compute_features(self, images: Tensor) -> list[Features]:
        """Return each head's named feature maps for (B, 3, H, W) RGB `images` in [0, 1]."""
        feature_maps = self.trunk({IMAGE_INDEX: images}, self._branch_input_indices)
        return [
            self.trunk.select_named_features(feature_maps),
            *(branch.select_named_features(branch(feature_maps)) for branch in self.branches),
        ]

    def forward(self, images: Tensor, conf: float = 0.0) -> Tensor:
        """Map (B, 3, H, W) RGB `images` in [0, 1] to (B, 4 + C, A) predictions.

        The rows are centre x, centre y, width and height in pixels, and the class scores. Each head
        contributes its own anchors. The box of an anchor with no score above `conf` may be left at zero.
        """
        predictions = []
        start = 0
        for head, features in zip(self.heads, self.compute_features(images), strict=True):
            corners, scores = head.decode(features, conf)
            end = start + scores.shape[-1]
            predictions.append(
                torch.cat([boxes.to_xywh(corners), F.pad(scores, (start, len(self.names) - end))], -1)
            )
            start = end
        return torch.cat(predictions, 1).transpose(1, 2)

    def build_network(self, index: int = 0, head_only: bool = False) -> Network:
        """Return head `index` with its feature extractor.

        The trainable parameters are shared with this detector.

        The network of a branch uses a frozen copy of the current trunk. With `head_only`, the whole feature
        extractor is a frozen copy.
        """
        index %= len(self.heads)
        body = FeatureExtractor(self.trunk, self.branches[index - 1] if index else None, is_frozen=head_only)
        return Network(
            body, self.heads[index], self.names_by_head[index], self.architecture.family.compute_loss
        )

    def with_classes(self, names: Sequence[str]) -> "Detector":
        """Return a copy without branches, whose main head detects the classes `names`."""
        return self.remap_head_classes({0: names})

    def with_head_classes(self, index: int, names: Sequence[str]) -> "Detector":
        """Return a copy in which head `index` detects the classes `names`. The other heads are unchanged."""
        names_by_head: dict[int, Sequence[str]] = dict(enumerate(self.names_by_head))
        names_by_head[index % len(self.heads)] = names
        return self.remap_head_classes(names_by_head)

    def select_classes(self, names: Sequence[str]) -> "Detector":
        """Return a copy that detects only the classes `names`, with unchanged outputs and class order.

        Raises `YoloreError` if `names` contains no class of the main head.
        """
        names_by_head = {
            index: [name for name in head_names if name in names]
            for index, head_names in enumerate(self.names_by_head)
        }
        if not names_by_head[0]:
            main_names = ", ".join(self.names_by_head[0])
            raise YoloreError(f"{format_option('keep')} must name a class of the main head: {main_names}")
        return self.remap_head_classes(
            {index: head_names for index, head_names in names_by_head.items() if head_names}
        )

    def remap_head_classes(self, names_by_head: Mapping[int, Sequence[str]]) -> "Detector":
        """Return a copy with only the heads in `names_by_head`, which maps a head's index to its new classes.

        The first key must be 0. A class that the head already detects keeps its weights, and a new class is
        initialised to the mean of the head's classes.
        """
        graphs = [copy.deepcopy(self.graphs[index]) for index in names_by_head]
        heads = []
        for index, names in names_by_head.items():
            class_indices = find_class_indices(self.names_by_head[index])
            head = copy.deepcopy(self.heads[index])
            head.reorder_classes(
                [class_indices[name].pop(0) if class_indices.get(name) else None for name in names]
            )
            heads.append(head)
        return self._with_modules(graphs, heads, [name for names in names_by_head.values() for name in names])

    def add_branch(self, names: Sequence[str], branch: LayerGraph | None = None) -> "Detector":
        """Return a copy with an additional branch and head for the classes `names`.

        By default they are copies of the neck and of the main head. A custom `branch` is a
        `LayerGraph(self.trunk)` whose neck levels are set, and its head has only final layers.
        """
        if branch is None:
            branch = copy_neck(self.trunk)
            head = copy.deepcopy(self.heads[0])
            head.reorder_classes([None] * len(names))
        else:
            head = self.heads[0].create_without_towers(branch.neck_shapes, len(names))
        graphs = [*copy.deepcopy(self.graphs), branch]
        return self._with_modules(graphs, [*copy.deepcopy(self.heads), head], [*self.names, *names])

    def _with_modules(
        self, graphs: Sequence[LayerGraph], heads: Sequence[Head], names: Sequence[str]
    ) -> "Detector":
        detector = Detector(self.architecture, graphs, heads, names, self.preprocessing, self.origins)
        return detector.cpu().requires_grad_(True).train(self.training)
