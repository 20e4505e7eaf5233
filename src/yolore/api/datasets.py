"""Reading, renaming and combining the data sets of a command."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from yolore.api.options.common import PathArguments, Renames, as_list
from yolore.datasets.dataset import Dataset, shuffle_by_name
from yolore.datasets.reading import read_dataset
from yolore.structures.class_names import (
    SINGLE_CLASS_NAME,
    find_respellings,
    format_class_names,
    match_classes,
    normalize_class_name,
)
from yolore.structures.samples import Sample
from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option


def parse_renames(pairs: Renames) -> dict[str, str]:
    """Return `pairs`, the THEIRS=OURS strings of the option `rename`, as a mapping."""
    if isinstance(pairs, Mapping):
        return dict(pairs)
    renames = {}
    for pair in as_list(pairs):
        old_name, _, new_name = pair.partition("=")
        if not old_name or not new_name:
            raise YoloreError(f"{format_option('rename')} takes THEIRS=OURS pairs, not {pair}")
        renames[old_name] = new_name
    return renames


def _collect_class_names(datasets: Sequence[Dataset]) -> list[str]:
    return list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))


def apply_renames(datasets: Sequence[Dataset], pairs: Renames) -> list[Dataset]:
    """Rename classes in `datasets` by `pairs`. Raises `YoloreError` if no data set has a renamed class."""
    renames = parse_renames(pairs)
    classes = _collect_class_names(datasets)
    match_classes(renames, classes, format_option("rename"))
    normalized_renames = {normalize_class_name(old_name): new_name for old_name, new_name in renames.items()}
    changes = {
        name: normalized_renames[normalize_class_name(name)]
        for name in classes
        if normalize_class_name(name) in normalized_renames
    }
    return [dataset.rename_classes(changes) for dataset in datasets]


def match_spelling(dataset: Dataset, preferred_names: Collection[str]) -> Dataset:
    """Rename the classes of `dataset` to their spelling in `preferred_names`, and log the changes."""
    changes = find_respellings(dataset.classes, preferred_names)
    if changes:
        pairs = (f"{old_name!r} as {new_name!r}" for old_name, new_name in changes.items())
        log(f"{dataset.path}: read in another spelling: {format_class_names(pairs)}")
    return dataset.rename_classes(changes)


def match_model_classes(dataset: Dataset, model_names: Sequence[str]) -> Dataset:
    """Rename the classes of `dataset` to match `model_names`, for evaluation.

    For a model that was trained with Ultralytics' `single_cls`, all classes become its one class.
    """
    has_single_class_name = SINGLE_CLASS_NAME in map(normalize_class_name, dataset.classes)
    if list(model_names) != [SINGLE_CLASS_NAME] or has_single_class_name:
        return match_spelling(dataset, model_names)
    log(f"{dataset.path}: every class is read as {SINGLE_CLASS_NAME!r}, as for training with single_cls")
    return dataset.rename_classes(dict.fromkeys(dataset.classes, SINGLE_CLASS_NAME))


def _drop_listed_only_classes(datasets: Sequence[Dataset], teacher_classes: Collection[str]) -> list[Dataset]:
    """Treat a class with no box in a data set as unlabelled there, if a teacher or another data set has it.

    Data sets often list every class to keep the class ids aligned, but label only some of them.
    """
    present_by_dataset = [dataset.present_classes for dataset in datasets]
    available_classes = set(teacher_classes).union(*present_by_dataset)
    filtered = []
    for dataset, present_classes in zip(datasets, present_by_dataset, strict=True):
        if present_classes and dataset.format != "memory":
            labelled = [
                name for name in dataset.classes if name in present_classes or name not in available_classes
            ]
            if unlabelled := [name for name in dataset.classes if name not in labelled]:
                class_list = format_class_names(unlabelled)
                log(f"{dataset.path}: taken as not labelled, since it has no box of: {class_list}")
            dataset = dataset.filter_classes(labelled)
        filtered.append(dataset)
    return filtered


def read_datasets(
    sources: PathArguments,
    rename: Renames,
    teacher_classes: Collection[str] = (),
    require_images: bool = True,
    preferred_names: Collection[str] = (),
) -> list[Dataset]:
    """Read data sets, rename their classes, and give each class one spelling.

    Args:
        sources: The paths of the data sets.
        rename: The value of the option `rename`.
        teacher_classes: The classes of the teachers, whose spelling has the highest priority.
        require_images: Whether a labelled image must exist as a file.
        preferred_names: The spellings of the next priority. Otherwise the first data set's spelling is used.
    """
    datasets = []
    for source in as_list(sources):
        dataset = read_dataset(source, require_images)
        datasets.append(dataset)
        if dataset.problems:
            warn(dataset.format_summary())
        else:
            log(dataset.format_summary())
    datasets = apply_renames(datasets, rename)
    known_names = [*teacher_classes, *preferred_names]
    for index, dataset in enumerate(datasets):
        datasets[index] = match_spelling(dataset, known_names)
        known_names += datasets[index].classes
    return _drop_listed_only_classes(datasets, teacher_classes)


def select_fraction(samples: Sequence[Sample], fraction: float) -> list[Sample]:
    """Return a deterministic subset with `fraction` of `samples`, in their original order."""
    if fraction >= 1:
        return list(samples)
    selected_samples = set(shuffle_by_name(samples)[: math.ceil(fraction * len(samples))])
    return [sample for sample in samples if sample in selected_samples]


@dataclass(frozen=True)
class CombinedDataset:
    """The union of several data sets. Each image stays labelled for its own data set's classes only."""

    classes: list[str]
    train: list[Sample]
    val: list[Sample]
    protocol: str

    @staticmethod
    def from_datasets(
        datasets: Sequence[Dataset], fraction: float = 1.0, classes: Sequence[str] = ()
    ) -> "CombinedDataset":
        """Combine `datasets`, with `fraction` of the training images of each, and only `classes` if given."""
        if classes:
            names = match_classes(classes, _collect_class_names(datasets), format_option("classes"))
            datasets = [dataset.filter_classes(names) for dataset in datasets]
        else:
            names = _collect_class_names(datasets)
        protocols = {dataset.protocol for dataset in datasets if dataset.format not in ("memory", "images")}
        return CombinedDataset(
            classes=names,
            train=[
                sample
                for dataset in datasets
                for sample in select_fraction(dataset.get_split("train"), fraction)
            ],
            val=[sample for dataset in datasets for sample in dataset.splits.get("val", [])],
            protocol="voc" if protocols == {"voc"} else "coco",
        )

    def require_labels(self, sources: PathArguments) -> None:
        """Raise a `YoloreError` that names `sources` if no training image has a label."""
        if not any(len(sample.targets) for sample in self.train):
            source_list = ", ".join(map(str, as_list(sources)))
            raise YoloreError(
                f"{source_list}: no training image has a label; only `distill` learns without labels"
            )
