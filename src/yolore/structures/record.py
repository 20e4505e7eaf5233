"""The base class of results: dictionaries whose keys are also typed attributes."""

import inspect
from operator import methodcaller
from typing import TYPE_CHECKING, Any, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Record(dict[str, Any]):
    """A JSON object with declared fields. `record.name` and `record["name"]` give the same value.

    A subclass declares each field as an annotation with a docstring, and type checkers treat it as a frozen
    dataclass. A field with the default None is optional: unless it is passed to the constructor, the
    dictionary has no such key and the attribute is None.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in inspect.get_annotations(cls):
            setattr(cls, name, property(methodcaller("get", name)))

    if not TYPE_CHECKING:  # A type checker would otherwise accept any misspelt field.

        def __getattr__(self, name: str) -> Any:
            """Read a key whose name depends on the data, such as `ar300`."""
            if name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}")
            return self[name]
