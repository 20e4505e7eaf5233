"""Class name matching. `Traffic Light`, `traffic light` and `traffic_light` denote the same class."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from yolore.utils.errors import require_classes

SINGLE_CLASS_NAME = "item"
"""Ultralytics' name for the only class of a model that was trained with `single_cls`."""

_MAX_LISTED_NAMES = 8
_ZERO_WIDTH = re.compile("[\u200b\u2060\ufeff]")
_SPACE = re.compile(r"\s+|(?<=[^\W_])_(?=[^\W_])")


def normalize_class_name(name: str) -> str:
    """Return a comparison key for `name` that ignores letter case and the type of word separator."""
    name = _ZERO_WIDTH.sub("", unicodedata.normalize("NFKC", name))
    name = _SPACE.sub(" ", name).strip()
    if len(name) == 1:
        return name  # In data sets of letters and of chess pieces, `K` and `k` are two classes.
    return name.casefold()


def find_respellings(names: Iterable[str], preferred: Iterable[str] = ()) -> dict[str, str]:
    """Map each of `names` whose spelling is not canonical to its canonical spelling.

    The canonical spelling is the one in `preferred`, such as a model's class names, or else the first one in
    `names`.
    """
    preferred_names = dict.fromkeys(preferred)
    spellings: dict[str, str] = {}
    for name in preferred_names:
        spellings.setdefault(normalize_class_name(name), name)
    respellings = {}
    for name in names:
        spelling = spellings.setdefault(normalize_class_name(name), name)
        if spelling != name and name not in preferred_names:
            respellings[name] = spelling
    return respellings


def find_class_indices(names: Sequence[str]) -> dict[str, list[int]]:
    """Map each distinct name to its indices in `names`. Model outputs with the same name are one class."""
    indices: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices.setdefault(name, []).append(index)
    return indices


def match_classes(requested: Iterable[str], known: Iterable[str], option: str) -> list[str]:
    """Return the `requested` class names, deduplicated and spelled as in `known`.

    Raises `YoloreError`, prefixed with `option`, if a name is not in `known`.
    """
    requested = list(requested)
    known = list(known)
    respellings = find_respellings(requested, known)
    matched = [respellings.get(name, name) for name in requested]
    require_classes(matched, known, option)
    return list(dict.fromkeys(matched))


def format_class_names(names: Iterable[str]) -> str:
    """Format `names` for a message. A long list is abbreviated to its length and first three names."""
    names = list(names)
    if len(names) <= _MAX_LISTED_NAMES:
        return ", ".join(names) or "none"
    return f"{len(names):,} classes ({', '.join(names[:3])}, ...)"
