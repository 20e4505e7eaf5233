"""`Result.boxes`, whose attribute and method names match those of Ultralytics and `torch.Tensor`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from yolore.structures import box_arrays
from yolore.structures.samples import Array


class TensorLike(np.ndarray):
    """A NumPy array with the tensor methods that are commonly called on detections. It needs no PyTorch."""

    def __getitem__(self, index: Any) -> Any:
        # Like a tensor, it returns a single element as a 0-dimensional array.
        return np.asarray(super().__getitem__(index)).view(TensorLike)

    def __int__(self) -> Any:
        return int(self.item())

    def __float__(self) -> Any:
        return float(self.item())

    def __round__(self, digits: Any = None) -> Any:
        return round(self.item(), digits)

    def cpu(self) -> Self:
        return self

    detach = cpu

    def clone(self) -> Self:
        return self.copy()

    def numpy(self) -> Array:
        return np.asarray(self)

    def astype(self, *arguments: Any, **options: Any) -> Any:
        """Convert as NumPy does with `arguments` and `options`.

        The result is a plain array, since a caller that uses this method does not expect a tensor.
        """
        return self.numpy().astype(*arguments, **options)

    def numel(self) -> Any:
        return self.size

    def unsqueeze(self, dim: Any) -> Array:
        """Return a view with an axis of length 1 inserted at `dim`."""
        return np.expand_dims(self, dim)

    def int(self) -> Array:
        return self.astype(np.int32).view(TensorLike)

    def long(self) -> Array:
        return self.astype(np.int64).view(TensorLike)

    def float(self) -> Array:
        return self.astype(np.float32).view(TensorLike)


@dataclass(frozen=True, eq=False)
class Boxes:
    """One image's boxes, by descending confidence.

    The attributes are tensors if PyTorch has been imported, as it is by loading a checkpoint, and otherwise
    `TensorLike` arrays. After `numpy()` they are plain arrays.
    """

    rows: Array  # The values of `data`, in source pixels.
    orig_shape: tuple[int, int]
    """The image's height and width."""
    as_numpy: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Self:
        if hasattr(index, "__array__"):  # NumPy would read a one-element boolean tensor as an integer.
            index = np.asarray(index)
        return replace(self, rows=np.atleast_2d(self.rows[index]))

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def cpu(self) -> Self:
        """Return the boxes themselves, which are always on the CPU."""
        return self

    def numpy(self) -> Self:
        """Return the boxes with plain NumPy arrays as attributes."""
        return replace(self, as_numpy=True)

    def _wrap_array(self, values: Array) -> Any:
        if self.as_numpy:
            return values
        torch = sys.modules.get("torch")
        return torch.from_numpy(values) if torch else values.view(TensorLike)

    def _normalize_corners(self) -> Array:
        return self.rows[:, :4] / np.array(self.orig_shape[::-1] * 2, np.float32)

    @property
    def data(self) -> Any:
        """(N, 6): x1, y1, x2, y2, confidence and class index. Tracking inserts the id at index 4."""
        return self._wrap_array(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return self.rows.shape

    @property
    def xyxy(self) -> Any:
        """(N, 4) corners in pixels."""
        return self._wrap_array(self.rows[:, :4])

    @property
    def xywh(self) -> Any:
        """(N, 4): centre x, centre y, width, height."""
        return self._wrap_array(box_arrays.to_xywh(self.rows[:, :4]))

    @property
    def xyxyn(self) -> Any:
        """`xyxy` as fractions of the image size."""
        return self._wrap_array(self._normalize_corners())

    @property
    def xywhn(self) -> Any:
        """`xywh` as fractions of the image size."""
        return self._wrap_array(box_arrays.to_xywh(self._normalize_corners()))

    @property
    def conf(self) -> Any:
        """(N,) confidences."""
        return self._wrap_array(self.rows[:, -2])

    @property
    def cls(self) -> Any:
        """(N,) class indices, as floats."""
        return self._wrap_array(self.rows[:, -1])

    @property
    def is_track(self) -> bool:
        """Whether the boxes have track ids."""
        return self.rows.shape[1] == 7

    @property
    def id(self) -> Any:
        """(N,) track ids, or None without tracking."""
        return self._wrap_array(self.rows[:, 4]) if self.is_track else None
