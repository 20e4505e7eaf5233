"""A directed acyclic graph of layers: blocks in execution order, each with the indices of its inputs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from yolore.models.blocks import Block, FeatureShape, build_block
from yolore.structures.tensors import make_level_names
from yolore.utils.errors import YoloreError

IMAGE_INDEX = -1
"""The layer index of the input image."""
_MAX_STRIDE = 256


class Layer(NamedTuple):
    """A block in a graph, with its inputs and the stride and channel count of its output."""

    layer_index: int
    block: Block
    inputs: tuple[int, ...]
    """The indices of its input layers."""
    stride: int
    width: int


class LayerGraph(nn.Module):
    """A sequence of layers, some of whose outputs are named feature levels.

    A trunk's layer indices start at 0. A branch's indices continue after those of its trunk, whose outputs it
    can use as inputs.
    """

    def __init__(self, trunk: "LayerGraph | None" = None) -> None:
        """Create an empty trunk, or an empty branch of `trunk`."""
        super().__init__()
        self.shapes: dict[int, FeatureShape] = (
            {IMAGE_INDEX: FeatureShape(1, 3)} if trunk is None else dict(trunk.shapes)
        )
        """The output shape of every layer that is available as an input, by layer index."""
        self.first_index = max(self.shapes) + 1
        self.blocks = nn.ModuleList()
        self.inputs: list[tuple[int, ...]] = []
        self.levels: dict[str, int] = {}
        """The layer index of each named feature level. A head uses the neck's, and distillation uses all."""
        self._last_consumer: dict[int, int] = {}

    def add(self, block: Block, *inputs: int) -> int:
        """Append `block` as a layer and return its index.

        `inputs` are the indices of its input layers; by default the preceding layer. Raises `YoloreError` if
        one is not an earlier layer, or if their shapes are incompatible with `block`.
        """
        index = self.first_index + len(self.blocks)
        inputs = inputs or (index - 1,)
        if not all(input_index in self.shapes for input_index in inputs):
            raise YoloreError(f"layer {index} has the inputs {list(inputs)}, but can use only earlier layers")
        try:
            shape = block.infer_output_shape(*(self.shapes[input_index] for input_index in inputs))
        except YoloreError as error:
            raise YoloreError(f"layer {index}: {error}") from error
        if shape.stride > _MAX_STRIDE:
            raise YoloreError(f"layer {index} has a stride of {shape.stride}, above {_MAX_STRIDE}")
        self.shapes[index] = shape
        self.blocks.append(block)
        self.inputs.append(inputs)
        self._last_consumer |= dict.fromkeys(inputs, index)
        return index

    def set_levels(self, *, backbone: Sequence[int] = (), neck: Sequence[int]) -> Self:
        """Name the outputs of the layers `backbone` and `neck` by their strides, and return this graph.

        The head receives the outputs of `neck` in the given order.
        """
        backbone_names = make_level_names("backbone", [self.shapes[index].stride for index in backbone])
        neck_names = make_level_names("neck", [self.shapes[index].stride for index in neck])
        self.levels = dict(zip([*backbone_names, *neck_names], [*backbone, *neck], strict=True))
        return self

    @property
    def layers(self) -> list[Layer]:
        """The layers of this graph. Those of a branch exclude the trunk's."""
        layers = []
        for index, (block, inputs) in enumerate(zip(self.blocks, self.inputs, strict=True), self.first_index):
            assert isinstance(block, Block)
            layers.append(Layer(index, block, inputs, self.shapes[index].stride, self.shapes[index].width))
        return layers

    @property
    def backbone(self) -> list[int]:
        """The layer indices of the backbone's named feature levels."""
        return [index for name, index in self.levels.items() if name.startswith("backbone")]

    @property
    def neck(self) -> list[int]:
        """The indices of the layers whose outputs the head receives."""
        return [index for name, index in self.levels.items() if name.startswith("neck")]

    @property
    def neck_shapes(self) -> list[FeatureShape]:
        """The shapes of the feature maps that the head receives."""
        return [self.shapes[index] for index in self.neck]

    @property
    def backbone_layers(self) -> list[Layer]:
        """All layers up to and including the backbone's last named feature level."""
        last_index = max(self.backbone, default=IMAGE_INDEX)
        return [layer for layer in self.layers if layer.layer_index <= last_index]

    def find_backbone_layer(self, stride: int) -> int | None:
        """Return the index of the last backbone layer at `stride`, named or not, or None if there is none."""
        indices = [
            layer.layer_index for layer in self.backbone_layers if layer.stride == stride and layer.width
        ]
        return max(indices, default=None)

    @property
    def external_inputs(self) -> set[int]:
        """The indices of the layers before this graph whose outputs it needs."""
        return {index for index in (*self._last_consumer, *self.levels.values()) if index < self.first_index}

    def forward(
        self,
        feature_maps: Mapping[int, Tensor],
        keep_indices: Collection[int] = (),
        last_index: int | None = None,
    ) -> dict[int, Tensor]:
        """Run the layers up to `last_index`, by default all, and return feature maps by layer index.

        `feature_maps` holds the external inputs, which for a trunk are `{IMAGE_INDEX: images}`. The result
        contains the named levels and the layers `keep_indices`. Other outputs are freed after their last use.
        """
        feature_maps = dict(feature_maps)
        retained_indices = (*keep_indices, *self.levels.values())
        for offset, block in enumerate(self.blocks):
            index = self.first_index + offset
            if last_index is not None and index > last_index:
                break
            feature_maps[index] = block(*[feature_maps[input_index] for input_index in self.inputs[offset]])
            for input_index in self.inputs[offset]:
                if self._last_consumer[input_index] == index and input_index not in retained_indices:
                    feature_maps.pop(input_index, None)
        return feature_maps

    def select_named_features(self, feature_maps: Mapping[int, Tensor]) -> dict[str, Tensor]:
        """Return the named levels among `feature_maps`, a result of `forward`, by name."""
        return {name: feature_maps[index] for name, index in self.levels.items() if index in feature_maps}

    def to_description(self) -> dict[str, Any]:
        """Return the graph's structure as JSON values, for `from_description`."""
        layers = [
            {"block": layer.block.to_description(), "inputs": list(layer.inputs)} for layer in self.layers
        ]
        return {"layers": layers, "backbone": self.backbone, "neck": self.neck}

    @classmethod
    def from_description(cls, description: Mapping[str, Any], trunk: "LayerGraph | None" = None) -> Self:
        """Build a graph with new weights from `description`; with `trunk`, as a branch of it."""
        graph = cls(trunk)
        for layer in description["layers"]:
            graph.add(build_block(layer["block"]), *layer["inputs"])
        return graph.set_levels(backbone=description["backbone"], neck=description["neck"])
