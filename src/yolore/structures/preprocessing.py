"""The settings that convert an image to a network input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from yolore.utils.errors import YoloreError

PAD_VALUE = 114
MAX_IMGSZ = 8192
MIN_TILE = 32
MAX_PIXELS = 170_000_000

Scaling = Literal["adaptive", "bit-depth"]
"""The conversion of high-bit-depth samples to 8 bits. `adaptive` also stretches a narrow value range."""
DEFAULT_SCALING: Scaling = "adaptive"


def get_stored_scaling(settings: Mapping[str, Any]) -> Scaling:
    """Return the scaling in a model file's yolore `settings`, which are empty for a third-party file.

    Releases up to 0.3.0 stored no scaling, and trained with `bit-depth`.
    """
    return settings.get("scaling", "bit-depth") if settings else DEFAULT_SCALING


@dataclass(frozen=True)
class Preprocessing:
    """A model's input settings. The input is always RGB from 0 to 1, padded with `PAD_VALUE`."""

    imgsz: int
    """The length of the long side after resizing, in pixels."""
    centred: bool = True
    """Whether padding is added on both sides, or only on the right and at the bottom."""
    tile: int | None = None
    """If set, a larger image is first split into square tiles of this side length, in pixels."""
    stride: int = 32
    """The network's largest stride. Both sides of an input are multiples of it."""
    scaling: Scaling = DEFAULT_SCALING

    def __post_init__(self) -> None:
        """Validate the values, which may come from an untrusted model file."""
        if type(self.imgsz) is not int or not 32 <= self.imgsz <= MAX_IMGSZ:
            raise YoloreError(f"imgsz must be an integer from 32 to {MAX_IMGSZ}, not {self.imgsz!r}")
        if self.tile is not None and (type(self.tile) is not int or self.tile < MIN_TILE):
            raise YoloreError(f"tile must be an integer of at least {MIN_TILE}, not {self.tile!r}")
        if type(self.stride) is not int or not 1 <= self.stride <= 256:
            raise YoloreError(f"stride must be an integer from 1 to 256, not {self.stride!r}")
        if not isinstance(self.centred, bool):
            raise YoloreError(f"centred must be true or false, not {self.centred!r}")
        if self.scaling not in get_args(Scaling):
            raise YoloreError(f"scaling must be one of {', '.join(get_args(Scaling))}, not {self.scaling!r}")
