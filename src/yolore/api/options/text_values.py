"""Parsing option values from a settings file or a `key=value` argument, according to the option's type."""

import json
import re
import reprlib
from pathlib import Path
from typing import Any, get_args, get_origin

from yolore.utils.errors import YoloreError

MAX_FILE_BYTES = 256 * 2**10
_MAX_DEPTH = 2
"""The mapping of options, and a list or a mapping as an option's value."""
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_YAML_NULLS = "", "~", "null", "Null", "NULL"
_LIST_ITEM_PATTERN = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)')\s*(?:,|\Z)|([^,]*)(?:,|\Z)""")


def _parse_scalar(name: str, value: object, annotation: Any) -> Any:
    if isinstance(value, bool):  # From JSON.
        value = json.dumps(value)
    if not isinstance(value, str):
        raise YoloreError(
            f"{name}= takes scalar values, not {'null' if value is None else 'a list or a mapping'}"
        )
    types = get_args(annotation) or (annotation,)
    try:
        if bool in types:
            return _BOOLEANS[value.lower()]
        if int in types:
            return int(value)
        if float in types:
            return float(value)
    except (KeyError, ValueError):
        expected = "True or False" if bool in types else "an integer" if int in types else "a number"
        # `reprlib` could truncate a URL so that its credentials are no longer recognised.
        displayed_value = "a URL" if ":/" in value else reprlib.repr(value)
        raise YoloreError(f"{name}= takes {expected}, not {displayed_value}") from None
    return value


def parse_value(name: str, value: object, annotation: Any) -> Any:
    """Parse `value`, a string or a list or mapping of strings, as the option `name` of type `annotation`."""
    is_size_pair = name == "imgsz" and isinstance(value, list)
    if get_origin(annotation) is not tuple and not is_size_pair:
        return _parse_scalar(name, value, annotation)
    if isinstance(value, dict) and name == "rename":
        return {old_name: _parse_scalar(name, new_name, str) for old_name, new_name in value.items()}
    if isinstance(value, dict) and name == "names":  # By class index, as in a data.yaml.
        value = [value[index] for index in sorted(value, key=lambda index: _parse_scalar(name, index, int))]
    return tuple(
        _parse_scalar(name, item, annotation) for item in (value if isinstance(value, list) else [value])
    )


def split_list(text: str) -> list[str]:
    """Split `text` at commas. Quotes around a whole item escape its commas, and are removed."""
    items = (double or single or plain.strip() for double, single, plain in _LIST_ITEM_PATTERN.findall(text))
    return list(filter(None, items))


def _parse_yaml(content: bytes) -> Any:
    import yaml

    class TextLoader(yaml.BaseLoader):
        """Loads every scalar as a string, except that an option's whole value may be null."""

        depth = 0

        def compose_node(self, parent: Any, index: Any) -> Any:
            event = self.peek_event()
            if isinstance(event, yaml.AliasEvent):
                mark: Any = event.start_mark
                raise YoloreError(f"line {mark.line + 1} has a YAML alias; replace it with its value")
            if isinstance(event, yaml.CollectionStartEvent) and self.depth == _MAX_DEPTH:
                raise RecursionError
            self.depth += 1
            node: Any = super().compose_node(parent, index)
            self.depth -= 1
            is_option_value = self.depth == 1 and isinstance(index, yaml.Node)
            if is_option_value and isinstance(node, yaml.ScalarNode) and not node.style:
                node.value = None if node.value in _YAML_NULLS else node.value
            return node

    try:
        return yaml.load(content, TextLoader)
    except yaml.YAMLError as error:
        # YAML's own message quotes the line, which may contain a password.
        mark = getattr(error, "problem_mark", None)
        raise YoloreError(f"line {mark.line + 1 if mark else 1} is not valid JSON or YAML") from None


def parse_settings_file(path: Path) -> dict[str, Any]:
    """Return the mapping in the JSON or YAML file `path`, with numbers as strings.

    Raises `YoloreError` with a message that the caller prefixes with `path`.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise YoloreError(f"larger than the limit of {MAX_FILE_BYTES // 2**10} KiB")
        if path.suffix.lower() == ".json":
            stored = json.loads(content, parse_int=str, parse_float=str, parse_constant=str)
        else:
            stored = _parse_yaml(content)
    except OSError as error:
        raise YoloreError(error.strerror) from error
    except RecursionError:
        raise YoloreError(
            "nested too deeply; an option is a scalar, or a list or a mapping of scalars"
        ) from None
    except (ValueError, OverflowError) as error:  # YAML raises these for an escape beyond Unicode.
        raise YoloreError(f"line {getattr(error, 'lineno', 1)} is not valid JSON or YAML") from None
    if not isinstance(stored, dict):
        raise YoloreError("not a mapping of option names to values")
    return stored
