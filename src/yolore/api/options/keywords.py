"""Building a command's options from keyword arguments and from a settings file."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from yolore.api.options.common import Options, PathArgument
from yolore.api.options.text_values import parse_settings_file, parse_value
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, format_option

SETTINGS_FILE_NAME = "settings.json"
COMMAND_KEY = "verb"
"""The key of the command's name in a run's settings file."""
_RUN_SPECIFIC_KEYS = (
    COMMAND_KEY,
    "version",
    "recipe",
    "out",
    "resume",
    "json",
    "device",
    "verbose",
    "settings",
)
"""The keys of a run's settings file that do not apply to a repetition of the run."""


def require_known_options(names: Iterable[str], options_class: type[Options]) -> None:
    """Raise `YoloreError`, with the closest match, if one of `names` is not a field of `options_class`."""
    known_names = [field.name for field in fields(options_class)]
    command_name = options_class.command_name
    for name in names:
        if name not in known_names:
            matches = difflib.get_close_matches(name, known_names, 1)
            hint = f"did you mean {matches[0]}?" if matches else f"see `yolore {command_name} --help`"
            raise YoloreError(f"`{command_name}` has no option {name}; {hint}")


def read_settings(source: PathArgument, options_class: type[Options]) -> dict[str, Any]:
    """Read values for the fields of `options_class` from `source`: a JSON or YAML file or a run directory."""
    path = Path(source).expanduser()
    if path.is_dir():
        path /= SETTINGS_FILE_NAME
    annotations = {field.name: field.type for field in fields(options_class)}
    try:
        stored = {name.replace("-", "_"): value for name, value in parse_settings_file(path).items()}
        if COMMAND_KEY in stored:
            command_name = parse_value(COMMAND_KEY, stored[COMMAND_KEY], str)
            if command_name != options_class.command_name:
                raise YoloreError(
                    f"it contains the settings of `{command_name}`, not of `{options_class.command_name}`"
                )
            stored = {name: value for name, value in stored.items() if name not in _RUN_SPECIFIC_KEYS}
        require_known_options(stored, options_class)
        return {
            name: parse_value(name, value, annotations[name])
            for name, value in stored.items()
            if value is not None and name != "settings"
        }
    except YoloreError as error:
        raise YoloreError(f"{path}: {error}") from error


def expand_imgsz(values: Mapping[str, Any], options_class: type[Options]) -> dict[str, Any]:
    """Return `values` with an `imgsz` of [height, width] replaced by its long side.

    If `options_class` has the option `shape`, that receives both sides.
    """
    imgsz = values.get("imgsz")
    if not isinstance(imgsz, list | tuple):
        return dict(values)
    if len(imgsz) not in (1, 2) or not all(str(side).isdecimal() for side in imgsz):
        raise YoloreError(
            f"{format_option('imgsz')} must be the long side, or height and width, not {imgsz!r}"
        )
    sides = tuple(map(int, imgsz))
    if len(set(sides)) > 1:
        if hasattr(options_class, "shape"):
            return {"shape": sides, **values, "imgsz": max(sides)}
        warn(
            f"{format_option('imgsz')} is {sides[0]} by {sides[1]}: "
            f"`{options_class.command_name}` uses the long side, {max(sides)}"
        )
    return {**values, "imgsz": max(sides)}


def build_options[OptionsT: Options](options_class: type[OptionsT], keywords: Mapping[str, Any]) -> OptionsT:
    """Build an `options_class` from `keywords`, which override the file that `keywords["settings"]` names.

    A value of None selects the default. Raises `YoloreError` for an unknown, missing or invalid option.
    """
    require_known_options(keywords, options_class)
    values = {}
    for name, value in keywords.items():
        if getattr(value, "shape", None) == ():  # A NumPy or PyTorch scalar.
            value = value.item()
        if value is not None:
            values[name] = value
    if "settings" in values:
        if not isinstance(values["settings"], str | os.PathLike):
            raise YoloreError(f"{format_option('settings')} must be a string or a path")
        values = read_settings(values.pop("settings"), options_class) | values
    for field in fields(options_class):
        if field.default is MISSING and field.default_factory is MISSING and field.name not in values:
            raise YoloreError(f"{format_option(field.name)} is required")
    return options_class(**expand_imgsz(values, options_class))
