"""The image type that every media source yields."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from yolore.utils.errors import YoloreError

if TYPE_CHECKING:  # The options import this module, and `--help` does not load NumPy.
    from yolore.structures.samples import Array

RECONNECT_TIMEOUT = 30.0
"""The default number of seconds for which a lost live source is retried."""


class ConnectionLostError(YoloreError):
    """A live source stopped delivering frames, and did not recover within the reconnect timeout."""


def _raise_error(error: YoloreError) -> NoReturn:
    raise error


@dataclass(frozen=True)
class Frame:
    """One image of a source. An unreadable part of a source is a frame whose `read` raises the error."""

    source: str
    index: int
    read: Callable[[], "Array"]
    """Returns (H, W, 3) BGR pixels."""
    time: float | None = None
    """Seconds since the first frame of a video or live source. It increases strictly."""
    duration: float = 0.0
    """The seconds for which a video displays this frame."""

    @classmethod
    def from_error(cls, source: str, index: int, error: YoloreError) -> "Frame":
        """Return frame `index` of `source`, whose `read` raises `error`."""
        return cls(source, index, partial(_raise_error, error))
