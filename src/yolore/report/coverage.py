"""Notes on the classes and images that a run could not train on or validate."""

from collections.abc import Collection, Sequence

from yolore.structures.class_names import format_class_names
from yolore.structures.samples import Sample, find_present_classes
from yolore.utils.console import Table


def describe_overlap(train: Sequence[Sample], val: Sequence[Sample]) -> list[str]:
    """Return one note if any image of `val` is also in `train`, and otherwise none."""
    train_paths = {sample.path for sample in train}
    count = sum(sample.path in train_paths for sample in val)
    note = f"{count:,} of {len(val):,} validation images are also training images, which inflates the scores"
    return [note] if count else []


def describe_coverage(
    classes: Sequence[str], train: Sequence[Sample], val: Sequence[Sample], compared: Collection[str] = ()
) -> list[str]:
    """Return notes on the classes that have no boxes in a split, and on images that are in both splits.

    Args:
        classes: The classes that the model should learn.
        train: The training samples.
        val: The validation samples.
        compared: The classes that are compared with a teacher, and so need no validation boxes.
    """
    train_classes, val_classes = find_present_classes(train), find_present_classes(val)
    notes = []
    if untrained_classes := [name for name in classes if name not in train_classes]:
        notes.append(
            f"Not learned, since no training image has a box of them: {format_class_names(untrained_classes)}"
        )
    evaluated_classes = {*val_classes, *compared}
    if unscored_classes := [
        name for name in classes if name in train_classes and name not in evaluated_classes
    ]:
        reason = "the validation split has no boxes" + (" of them" if val_classes else "")
        notes.append(f"Not scored, since {reason}: {format_class_names(unscored_classes)}")
    return notes + describe_overlap(train, val)


def make_notes_tables(notes: Sequence[str]) -> list[Table]:
    """Return one table of `notes`, or none if `notes` is empty."""
    return [Table("Limits of this result", ("Note",), [(note,) for note in notes])] if notes else []
