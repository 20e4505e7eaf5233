"""Labelled images and detections in NumPy. Classes are identified by name, never by index."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


class ObjectKind(IntEnum):
    """The role of a label. Only `OBJECT` is a training and evaluation target.

    A detection that matches a label of another kind is ignored, and is not a false positive.
    """

    OBJECT = 0
    DIFFICULT = 1
    CROWD = 2


OBJECT_DTYPE = np.dtype(
    [
        ("box", "f8", 4),  # x1, y1, x2, y2 in pixels.
        ("name", "O"),  # The class name.
        ("kind", "i1"),  # An `ObjectKind`.
        ("area", "f8"),  # In square pixels, for COCO's size ranges.
        ("outline", "O"),  # An `outlines.Outline`, or None if the object has no polygon label.
        ("is_model_labelled", "?"),  # Whether a model produced the label, and it has not been edited.
    ]
)
"""The structured type of an object array, which has one row for each labelled object."""


def make_objects(
    boxes: ArrayLike,
    names: Sequence[str] | Array,
    kinds: ArrayLike = ObjectKind.OBJECT,
    *,
    is_model_labelled: ArrayLike = False,
) -> Array:
    """Return (N,) rows of `OBJECT_DTYPE`.

    Args:
        boxes: (N, 4) x1, y1, x2, y2 in pixels.
        names: N class names.
        kinds: The `ObjectKind` of all objects, or of each.
        is_model_labelled: Whether a model produced the labels, for all objects or for each.
    """
    corners = np.reshape(np.asarray(boxes, float), (-1, 4))
    objects = np.empty(len(names), OBJECT_DTYPE)
    objects["box"] = corners
    objects["name"] = names
    objects["kind"] = kinds
    objects["area"] = (corners[:, 2:] - corners[:, :2]).prod(1)
    objects["is_model_labelled"] = is_model_labelled
    return objects


def make_class_mask(names: Array, classes: Collection[str]) -> Array:
    """Return an (N,) boolean mask of the (N,) `names` that are in `classes`."""
    return np.fromiter((name in classes for name in names), bool, len(names))


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """An image file and its labels."""

    path: Path
    size: tuple[int, int]
    """Width and height, after EXIF rotation."""
    objects: Array = field(default_factory=lambda: np.empty(0, OBJECT_DTYPE))
    """(N,) rows of `OBJECT_DTYPE`."""
    annotated: frozenset[str] = frozenset()
    """The classes for which the labels are exhaustive: the image has no unlabelled instance of them."""
    id: int | str | None = None
    """The image's id in a COCO file."""
    crop_origin: tuple[int, int] | None = None
    """For a crop, its top-left pixel in the image file. `size` and `objects` then describe the crop."""

    @property
    def targets(self) -> Array:
        """The rows of `objects` that are training and evaluation targets."""
        return self.objects[self.objects["kind"] == ObjectKind.OBJECT.value]

    @property
    def present_classes(self) -> frozenset[str]:
        """The class names of `targets`."""
        return frozenset(self.targets["name"])

    def filter_classes(self, classes: Collection[str]) -> Self:
        """Return a copy whose `objects` and `annotated` are restricted to `classes`."""
        objects = self.objects[make_class_mask(self.objects["name"], classes)]
        return replace(self, objects=objects, annotated=self.annotated.intersection(classes))

    def rename_classes(self, names: Mapping[str, str]) -> Self:
        """Return a copy with renamed classes. `names` maps old class names to new ones."""
        objects = self.objects.copy()
        objects["name"] = [names.get(name, name) for name in objects["name"]]
        return replace(
            self, objects=objects, annotated=frozenset(names.get(name, name) for name in self.annotated)
        )

    def with_objects(self, objects: Array) -> Self:
        """Return a copy with `objects`, which are rows of `OBJECT_DTYPE`, appended."""
        return replace(self, objects=np.concatenate([self.objects, objects]))

    def mark_annotated(self, classes: Collection[str]) -> Self:
        """Return a copy whose labels also count as exhaustive for `classes`."""
        return replace(self, annotated=self.annotated.union(classes))


def find_present_classes(samples: Iterable[Sample]) -> set[str]:
    """Return the classes that have at least one target in `samples`."""
    return {name for sample in samples for name in sample.present_classes}


@dataclass(frozen=True, eq=False, slots=True)
class Detections:
    """A model's detections in one image, sorted by descending score."""

    boxes: Array
    """(N, 4): x1, y1, x2, y2 in the image's pixels."""
    scores: Array
    """(N,): confidences from 0 to 1."""
    names: Array
    """(N,): class names, as Python objects."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: Array | slice) -> "Detections":
        return Detections(self.boxes[index], self.scores[index], self.names[index])

    @staticmethod
    def from_unsorted(
        boxes: ArrayLike = (), scores: ArrayLike = (), names: Sequence[str] | Array = ()
    ) -> "Detections":
        """Build detections from (N, 4) `boxes`, N `scores` and N class `names`, and sort them by score."""
        corners = np.reshape(np.asarray(boxes, float), (-1, 4))
        detections = Detections(corners, np.asarray(scores, float), np.asarray(names, object))
        return detections[np.argsort(-detections.scores, kind="stable")]

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        """Return the detections of all `parts`, sorted by descending score."""
        parts = [*parts, Detections.from_unsorted()]
        return Detections.from_unsorted(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.names for part in parts]),
        )

    def to_objects(self, kinds: ArrayLike = ObjectKind.OBJECT) -> Array:
        """Return the detections as model-labelled rows of `OBJECT_DTYPE`, with the given `kinds`."""
        return make_objects(self.boxes, self.names, kinds, is_model_labelled=True)
