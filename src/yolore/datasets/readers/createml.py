"""Create ML's JSON, with Apple's keys or with those of Roboflow and labelImg."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yolore.datasets.documents import translate_parse_errors
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import Annotation, parse_class_name, parse_number
from yolore.datasets.shapes import make_centred_box

_IMAGE_KEYS = "image", "imagefilename", "image_filename"
_ANNOTATION_KEYS = "annotations", "annotation"


def _get_field(record: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of `keys` that `record` contains, ignoring letter case."""
    fields = {key.lower(): value for key, value in record.items()}
    return fields[next((key for key in keys if key in fields), keys[0])]


def matches_format(content: Any) -> bool:
    """Return whether the parsed JSON `content` is a Create ML annotation file."""
    if not isinstance(content, list) or not content or not isinstance(content[0], dict):
        return False
    keys = {key.lower() for key in content[0]}
    return not keys.isdisjoint(_IMAGE_KEYS) and not keys.isdisjoint(_ANNOTATION_KEYS)


def read_index(path: Path, content: Any) -> LabelIndex:
    """Convert `content`, the parsed Create ML file `path`, to an index."""
    entries = []
    with translate_parse_errors("Create ML JSON", path):
        for image in content:
            entry = ImageEntry(str(_get_field(image, _IMAGE_KEYS)))
            location = f"{path}: {entry.name}"
            for item in _get_field(image, _ANNOTATION_KEYS) or []:
                values = (
                    parse_number(item["coordinates"][key], location) for key in ("x", "y", "width", "height")
                )
                entry.annotations.append(
                    Annotation(parse_class_name(item["label"], location), make_centred_box(*values))
                )
            entries.append(entry)
    return LabelIndex(path, "createml", entries)
