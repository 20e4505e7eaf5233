"""A data set: named splits of samples, and the problems found while reading them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from yolore.structures.samples import Sample
from yolore.utils.errors import YoloreError

VAL_FRACTION = 0.2
"""The fraction of the training images that is held out if the data set has no val or test split."""
_TEST_SPLIT_ORIGIN = "the test split"
_SEEDED_SPLIT_ORIGIN = f"a seeded {VAL_FRACTION:.0%} of the images, excluded from training"
ROUTINE_PROBLEM_KINDS = frozenset({"clipped box", "dropped box", "resized image"})
"""The problem kinds that a summary only counts. For every other kind it also lists examples."""
_MAX_EXAMPLES_PER_KIND = 5


@dataclass(frozen=True)
class Problem:
    """A defect in a data set: an item that was repaired, was skipped or is suspect."""

    kind: str
    file: str
    detail: str
    line: int | None = None

    def __str__(self) -> str:
        location = f"{self.file}:{self.line}" if self.line else self.file
        return f"{location}: {self.kind}: {self.detail}"

    @staticmethod
    def from_image_error(path: Path, error: YoloreError) -> "Problem":
        """Return the problem for the image at `path`, whose decoding raised `error`."""
        return Problem("unreadable image", str(path), str(error).removeprefix(f"{path}: "))


def _get_source_image_name(sample: Sample) -> str:
    """Return the file stem up to `.rf.`, which Roboflow's augmented copies of one image have in common."""
    return sample.path.stem.partition(".rf.")[0]


def shuffle_by_name(samples: Sequence[Sample]) -> list[Sample]:
    """Return `samples` in a pseudo-random order that depends only on their file names."""

    def hash_name(sample: Sample) -> bytes:
        return hashlib.sha256(_get_source_image_name(sample).encode(errors="replace")).digest()

    return sorted(samples, key=hash_name)


def _make_seeded_split(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    source_names = list(dict.fromkeys(map(_get_source_image_name, shuffle_by_name(samples))))
    val_count = max(1, round(VAL_FRACTION * len(source_names)))
    val_names = set(source_names[: min(val_count, len(source_names) - 1)])
    return {
        "train": [sample for sample in samples if _get_source_image_name(sample) not in val_names],
        "val": [sample for sample in samples if _get_source_image_name(sample) in val_names],
    }


@dataclass(frozen=True)
class Dataset:
    """The samples of a data set by split, with its classes and the problems found while reading it."""

    path: Path
    format: str
    """The label format, such as `yolo` or `coco`; `memory` for a replay memory; `images` if unlabelled."""
    classes: tuple[str, ...]
    splits: Mapping[str, list[Sample]]
    """The samples by split name: a subset of `train`, `val` and `test`."""
    problems: list[Problem] = field(default_factory=list)
    categories: Mapping[int | str, str] = field(default_factory=dict)
    """The class name of each id in the label files. Empty if the files use names."""
    val_origin: str | None = None
    """A description of the source of `val`, or None if the data set defines that split."""
    model_labelled_count: int = 0
    """The number of images whose labels were written by a model and have not been edited."""
    missing_label_count: int = 0
    """The number of background images that have no label file."""

    @property
    def protocol(self) -> str:
        """The default evaluation protocol for this label format: `voc` or `coco`."""
        return "voc" if self.format == "voc" else "coco"

    @property
    def present_classes(self) -> set[str]:
        """The classes with at least one object."""
        return {name for sample in self.get_split("all") for name in sample.objects["name"]}

    @property
    def has_seeded_split(self) -> bool:
        """Whether `val` was sampled from the training images."""
        return self.val_origin == _SEEDED_SPLIT_ORIGIN

    def with_val_split(self) -> Self:
        """Return the data set with a `val` split.

        A missing one is taken from `test`, or else from `train`.
        """
        if "val" in self.splits or self.format == "memory":
            return self
        if "test" in self.splits:
            splits = dict(self.splits)
            splits["val"] = splits.pop("test")
            return replace(self, splits=splits, val_origin=_TEST_SPLIT_ORIGIN)
        return replace(self, splits=_make_seeded_split(self.splits["train"]), val_origin=_SEEDED_SPLIT_ORIGIN)

    def get_split(self, name: str) -> list[Sample]:
        """Return the samples of the split `name`: `train`, `val`, `test` or `all`.

        Raises `YoloreError` if the split has no images.
        """
        if name == "all":
            return [sample for samples in self.splits.values() for sample in samples]
        if name == "test" and self.val_origin == _TEST_SPLIT_ORIGIN:
            name = "val"
        if not self.splits.get(name):
            raise YoloreError(f"{self.path}: no images in a {name} split; it has {', '.join(self.splits)}")
        return self.splits[name]

    def map_samples(self, transform: Callable[[Sample], Sample], classes: Sequence[str]) -> Self:
        """Return a copy with `transform` applied to each sample, and with `classes` as its class list."""
        splits = {name: list(map(transform, samples)) for name, samples in self.splits.items()}
        return replace(self, splits=splits, classes=tuple(dict.fromkeys(classes)))

    def filter_classes(self, classes: Sequence[str]) -> Self:
        """Return the data set with its class list and labels restricted to `classes`."""
        selected = [name for name in self.classes if name in classes]
        if len(selected) == len(self.classes):
            return self
        selected_set = set(selected)
        return self.map_samples(lambda sample: sample.filter_classes(selected_set), selected)

    def rename_classes(self, names: Mapping[str, str]) -> Self:
        """Return the data set with renamed classes.

        `names` maps old names to new ones. Classes that are mapped to the same name are merged.
        """
        if names.keys().isdisjoint(self.classes):
            return self
        classes = [names.get(name, name) for name in self.classes]
        categories = {id: names.get(name, name) for id, name in self.categories.items()}
        return replace(
            self.map_samples(lambda sample: sample.rename_classes(names), classes), categories=categories
        )

    def format_summary(self, with_examples: bool = True) -> str:
        """Format the split sizes and problem counts. With `with_examples`, also list individual problems."""
        split_sizes = ", ".join(f"{len(samples):,} {name}" for name, samples in self.splits.items())
        lines = [f"{self.path}: {self.format}, {len(self.classes)} classes; images: {split_sizes}"]
        if self.val_origin:
            lines.append(f"  val is {self.val_origin}")
        background_count = sum(not len(sample.objects) for sample in self.get_split("all"))
        if background_count and self.format not in ("images", "memory"):
            missing_note = (
                f" ({self.missing_label_count:,} with no label file)" if self.missing_label_count else ""
            )
            lines.append(f"  background images: {background_count:,}{missing_note}")
        if self.model_labelled_count:
            lines.append(
                f"  {self.model_labelled_count:,} images are model-labelled, with no correction since"
            )
        counts = Counter(problem.kind for problem in self.problems)
        if counts:
            count_text = ", ".join(f"{count:,} x {kind}" for kind, count in counts.items())
            lines.append(f"  {count_text} (`yolore check` lists them)")
        for kind in counts:
            if with_examples and kind not in ROUTINE_PROBLEM_KINDS:
                examples = [problem for problem in self.problems if problem.kind == kind]
                lines += [f"  {problem}" for problem in examples[:_MAX_EXAMPLES_PER_KIND]]
        return "\n".join(lines)
