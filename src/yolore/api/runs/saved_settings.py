"""Serialising a run's options to its settings file, and restoring them when the run is resumed."""

import json
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from yolore.api.options.common import as_list
from yolore.api.options.keywords import COMMAND_KEY, SETTINGS_FILE_NAME
from yolore.api.options.training import TrainingOptions
from yolore.datasets.documents import read_json
from yolore.models.families import get_families_by_model_name
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.privacy import strip_credentials

_PATH_OPTIONS = "data", "old_data", "model", "teacher", "weights", "backbone"
_NEVER_SAVED = {"on_epoch", "settings", "verbose"}
_NEVER_RESTORED = {"out", "resume", "json", "device"}
_CHANGEABLE_ON_RESUME = {
    *_NEVER_RESTORED,
    "compile",
    "precision",
    "val_every",
    "patience",
    "log",
    "methods",
    "tasks",
    "seeds",
}


def _resolve_path(text: str) -> str:
    """Return `text` as an absolute path if it names an existing file or directory, and else unchanged."""
    # `os.path.exists` accepts any string, including one that is too long for a path.
    is_path = text not in get_families_by_model_name() and os.path.exists(text)  # noqa: PTH110
    return str(Path(text).resolve()) if is_path else text


def serialize_options(options: TrainingOptions) -> dict[str, Any]:
    """Return `options` as JSON values, with absolute paths and without credentials."""
    values = {name: value for name, value in vars(options).items() if name not in _NEVER_SAVED}
    settings = json.loads(json.dumps(values, default=os.fspath))
    for field in fields(options):
        if isinstance(field.default, tuple) and not isinstance(settings[field.name], dict):
            settings[field.name] = as_list(settings[field.name])
    for name in settings.keys() & _PATH_OPTIONS:
        if value := settings[name]:
            settings[name] = (
                list(map(_resolve_path, value)) if isinstance(value, list) else _resolve_path(value)
            )
    return strip_credentials({COMMAND_KEY: options.command_name, **settings})


def restore_options[OptionsT: TrainingOptions](options: OptionsT, run_directory: Path) -> OptionsT:
    """Return `options` with its defaults replaced by the values that are saved in `run_directory`.

    Raises `YoloreError` if an option that affects the trained weights differs from its saved value.
    """
    saved = read_json(run_directory / SETTINGS_FILE_NAME)
    if not isinstance(saved, dict) or saved.pop(COMMAND_KEY, None) != options.command_name:
        raise YoloreError(f"{run_directory} contains no run of `{options.command_name}`")
    current = serialize_options(options)
    defaults = serialize_options(type(options)())
    given_names = {name for name in current if current[name] != defaults[name]}
    for name in given_names - _CHANGEABLE_ON_RESUME:
        if current[name] != saved.get(name):
            raise YoloreError(
                f"cannot resume {run_directory}: {format_option(name)} is {current[name]}, "
                f"but was {saved.get(name)}"
            )
    restored_names = (saved.keys() & current) - given_names - _NEVER_RESTORED
    return replace(options, **{name: saved[name] for name in restored_names})
