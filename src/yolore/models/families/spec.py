"""The specification of a model family: its scales, builders, loss and reference hyperparameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from yolore.models.blocks import FeatureShape
from yolore.models.graph import LayerGraph
from yolore.models.heads.base import Head
from yolore.structures.tensors import Batch, HeadOutputs, Losses


@dataclass(frozen=True)
class ReferenceHyperparameters:
    """The SGD hyperparameters that a family's authors use. The defaults are those of Ultralytics."""

    lr0: float = 0.01
    lr0_batch_size: int | None = None
    """If set, `lr0` applies at this batch size and scales linearly with the actual one."""
    lrf: float = 0.01
    """The final learning rate as a fraction of `lr0`."""
    schedule: Literal["linear", "cosine"] = "linear"
    momentum: float = 0.937
    warmup_epochs: float = 3.0
    warmup_momentum: float = 0.8
    warmup_bias_lr: float = 0.1
    close_mosaic: float = 0.15
    """The final fraction of the epochs, which train without mosaic."""
    mixup: float = 0.0
    scales_loss_by_batch_size: bool = True
    max_gradient_norm: float = 10.0
    adamw_lr0: float = 0.002
    """The initial learning rate when AdamW replaces SGD."""


@dataclass(frozen=True)
class ModelScale:
    """The depth and width multipliers and the defaults of one named model in a family."""

    depth: float
    width: float
    max_width: int = 1024
    """The maximum channel count, before it is multiplied by `width`."""
    imgsz: int = 640
    options: frozenset[str] = frozenset()
    """Flags that only the family's builders interpret, such as `depthwise`."""
    reference_hyperparameters: ReferenceHyperparameters | None = None
    """If set, overrides the family's hyperparameters."""

    def scale_channels(self, base_count: int) -> int:
        """Return `min(base_count, max_width)` times `width`, rounded up to a multiple of 8."""
        return math.ceil(min(base_count, self.max_width) * self.width / 8) * 8

    def scale_repeats(self, base_count: int) -> int:
        """Return `base_count` blocks times `depth`, rounded, and at least 1."""
        return max(round(base_count * self.depth), 1)


@dataclass(frozen=True, kw_only=True)
class Family:
    """Everything that is specific to one model family."""

    name: str
    scales: Mapping[str, ModelScale]
    """The scale of each model that can be built by name."""
    build_trunk: Callable[[ModelScale, str | None], LayerGraph]
    """Builds the backbone and the neck. The second argument names a timm model that replaces the backbone."""
    build_head: Callable[[ModelScale, Sequence[FeatureShape], int], Head]
    """Builds the head from the scale, the neck's output shapes and the class count."""
    compute_loss: Callable[[HeadOutputs, Batch], Losses]
    reference_hyperparameters: ReferenceHyperparameters = ReferenceHyperparameters()
    is_centred: bool = True
    """Whether an image is padded on all sides, or only on the right and at the bottom."""
    ultralytics_export_error: str | None = None
    """The reason why the family cannot be written as an Ultralytics checkpoint, or None if it can."""
