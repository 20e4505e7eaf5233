"""Parsing of `NAME` and `NAME:SETTING=VALUE,...` into a method, which is a dataclass.

Every field of the dataclass is a setting, of type `bool`, `int` or `float`, and optionally None. Its public
name is the field's name, unless the field declares one: `field(default=True, metadata={"setting": "share"})`.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args, get_type_hints

from yolore.utils.errors import YoloreError, get_choice


def parse_method(text: str) -> tuple[str, dict[str, float]]:
    """Split `text` into the method's name and its settings by public name.

    Raises `YoloreError` if a value is neither a non-negative finite number nor a boolean.
    """
    name, _, assignments = text.partition(":")
    settings = {}
    for assignment in filter(None, assignments.split(",")):
        key, _, value_text = assignment.partition("=")
        try:
            value = json.loads(value_text.lower())
            if not math.isfinite(value) or value < 0:
                raise ValueError
        except (ValueError, TypeError, OverflowError) as error:
            raise YoloreError(
                f"{text}: {key} must be a non-negative number, true or false, as in {key}=1"
            ) from error
        settings[key.replace("-", "_")] = value
    return name, settings


def _get_field_by_setting(method: Any) -> dict[str, str]:
    """Return the field names of the dataclass or instance `method`, by public setting name."""
    return {field.metadata.get("setting", field.name): field.name for field in fields(method)}


def _convert_value(value: float, annotation: Any, label: str) -> float:
    """Convert `value` to the type `annotation`. `label` names the setting in an error."""
    types = get_args(annotation) or (annotation,)
    is_number = not isinstance(value, bool)
    if bool in types:
        if value in (0, 1):
            return bool(value)
        expected = "true, false, 1 or 0"
    elif float in types:
        if is_number:
            return float(value)
        expected = "a number"
    else:
        if is_number and value % 1 == 0:
            return int(value)
        expected = "an integer"
    raise YoloreError(f"{label} must be {expected}, not {json.dumps(value)}")


def build_method[T](methods: Mapping[str, type[T]], name: str, settings: Mapping[str, float]) -> T:
    """Instantiate the dataclass `methods[name]` with `settings`, which are keyed by public name.

    Raises `YoloreError` for an unknown method or setting, and for a value of the wrong type.
    """
    method_type = get_choice(methods, name, "method")
    field_by_setting = _get_field_by_setting(method_type)
    if unknown := [setting for setting in settings if setting not in field_by_setting]:
        raise YoloreError(
            f"{name} has no setting {', '.join(unknown)}; it has {', '.join(field_by_setting) or 'none'}"
        )
    annotations = get_type_hints(method_type)
    arguments = {}
    for setting, value in settings.items():
        field_name = field_by_setting[setting]
        arguments[field_name] = _convert_value(value, annotations[field_name], f"{name}: {setting}")
    return method_type(**arguments)


def get_method_settings(method: object) -> dict[str, float | None]:
    """Return all settings of the dataclass instance `method` as a JSON object, by public name."""
    return {setting: getattr(method, name) for setting, name in _get_field_by_setting(method).items()}
