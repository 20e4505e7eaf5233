"""Parsing the class names that another program stored in a model file."""

from collections.abc import Mapping

from yolore.datasets.sample_builder import parse_class_name
from yolore.utils.errors import YoloreError


def parse_stored_names(stored: object) -> tuple[str, ...]:
    """Parse `stored`: a list of names, or a mapping whose keys are class indices as integers or strings.

    A blank name is replaced by one made from its index, such as `class5`. Names may repeat.
    Raises `YoloreError` for any other structure.
    """
    if isinstance(stored, Mapping):
        names_by_index = {str(index).strip(): name for index, name in stored.items()}
        indices = list(map(str, range(len(stored))))
        if missing_indices := [index for index in indices if index not in names_by_index]:
            raise YoloreError(
                f"its {len(stored)} class names have no entry for the index {missing_indices[0]}"
            )
        stored = [names_by_index[index] for index in indices]
    if not isinstance(stored, list | tuple) or not all(
        isinstance(name, str | int | float | None) for name in stored
    ):
        raise YoloreError("its class names are not a list or a mapping of strings")
    return tuple(
        parse_class_name(str(name), "names") if name is not None and str(name).strip() else f"class{index}"
        for index, name in enumerate(stored)
    )
