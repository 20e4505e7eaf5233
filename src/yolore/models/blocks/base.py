"""The base class of blocks: shape inference, and serialisation to and from JSON values."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from yolore.utils.errors import YoloreError, get_choice

_BLOCK_TYPES: dict[str, type["Block"]] = {}


@dataclass(frozen=True)
class FeatureShape:
    """The properties of a feature map that do not depend on the image size."""

    stride: int
    width: int
    """The number of channels."""
    parts: tuple["FeatureShape", ...] = ()
    """The shape of each feature map, for a block that returns several."""


class Block(nn.Module):
    """A module that its constructor arguments describe completely.

    A composite block takes its submodules as arguments and stores each argument under the same name. A model
    file can therefore represent any widths, such as those of an imported or a pruned model. Class names and
    argument names are stored in model files, so renaming one requires a migration.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _BLOCK_TYPES.setdefault(cls.__name__, cls)

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        """Return the shape of the output of `forward` for feature maps with the shapes `inputs`.

        Raises `YoloreError` if `inputs` or the submodules have incompatible shapes.
        """
        raise NotImplementedError

    def get_arguments(self) -> dict[str, Any]:
        """Return the constructor arguments that reproduce the block's current structure."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def to_description(self) -> dict[str, Any]:
        """Return the block's `type` and non-default arguments as JSON values, for `build_block`."""
        parameters = inspect.signature(type(self)).parameters
        description = {"type": type(self).__name__}
        for name, value in self.get_arguments().items():
            if value != parameters[name].default:
                description[name] = _serialize_argument(value)
        return description

    def require(self, condition: bool, problem: str) -> None:
        """Raise a `YoloreError` that names this block's type and `problem`, unless `condition` is true."""
        if not condition:
            raise YoloreError(f"a {type(self).__name__} block {problem}")

    def infer_concat_shape(self, *shapes: FeatureShape) -> FeatureShape:
        """Return the shape of the channel concatenation of `shapes`, which must have equal strides."""
        self.require(
            len({shape.stride for shape in shapes}) == 1, "concatenates feature maps of different strides"
        )
        return FeatureShape(shapes[0].stride, sum(shape.width for shape in shapes))

    def infer_sum_shape(self, *shapes: FeatureShape) -> FeatureShape:
        """Return the shape of the elementwise sum of `shapes`, which must be equal."""
        self.require(len(set(shapes)) == 1, "adds feature maps of different shapes")
        return shapes[0]


def _serialize_argument(value: Any) -> Any:
    if isinstance(value, Block):
        return value.to_description()
    if isinstance(value, list | tuple | nn.ModuleList):
        return [_serialize_argument(item) for item in value]
    return value


def _deserialize_argument(value: Any) -> Any:
    if isinstance(value, dict):
        return build_block(value)
    if isinstance(value, list):
        return [_deserialize_argument(item) for item in value]
    return value


def build_block(description: Mapping[str, Any]) -> Block:
    """Build a block with newly initialised weights from a `description` of `Block.to_description`."""
    block_type = get_choice(_BLOCK_TYPES, description["type"], "block")
    return block_type(
        **{name: _deserialize_argument(value) for name, value in description.items() if name != "type"}
    )


class Sequential(Block):
    """Applies `blocks` in order. With no blocks, it is the identity."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        super().__init__()
        for index, block in enumerate(blocks):
            self.add_module(str(index), block)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def get_arguments(self) -> dict[str, Any]:
        return {"blocks": list(self)}

    def infer_output_shape(self, *inputs: FeatureShape) -> FeatureShape:
        (shape,) = inputs
        for block in self:
            shape = block.infer_output_shape(shape)
        return shape

    def forward(self, x: Any) -> Any:
        """Pass `x` through each block in order."""
        for block in self._modules.values():
            assert block is not None
            x = block(x)
        return x
