"""COCO JSON annotations."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yolore.datasets.documents import translate_parse_errors
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import (
    Annotation,
    SampleBuilder,
    is_normalized_box,
    parse_class_name,
    parse_number,
)
from yolore.datasets.shapes import Box, compute_polygon_box, compute_rotated_box
from yolore.structures.outlines import Outline, make_outline
from yolore.structures.samples import ObjectKind
from yolore.utils.errors import YoloreError

_DETECTRON2_XYXY = 0
"""The `bbox_mode` with which detectron2 marks a box as x1, y1, x2, y2."""


def matches_format(content: Any) -> bool:
    """Return whether the parsed JSON `content` is a COCO annotation file."""
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()


def normalize_id(id: object) -> str:
    """Return `id` as a string that is equal for 7, 7.0 and "7", which converters mix."""
    if isinstance(id, float) and id.is_integer():
        id = int(id)
    return str(id)


def index_by_id(entries: Sequence[Any], section: str, path: Path) -> dict[str, Any]:
    """Map the normalized id of each of `entries` to the entry.

    Raises `YoloreError`, naming `path` and `section` (`images` or `categories`), if different entries share
    an id.
    """
    entries_by_id: dict[str, Any] = {}
    for entry in entries:
        if entries_by_id.setdefault(normalize_id(entry["id"]), entry) != entry:
            raise YoloreError(f"{path}: two {section} have the id {entry['id']}")
    return entries_by_id


def read_box(entry: Mapping[str, Any], location: str) -> Box:
    """Return the axis-aligned box of the annotation or result `entry`. Errors are prefixed with `location`.

    A rotation is applied. CVAT stores it in the entry's `attributes`.
    """
    polygons = entry.get("segmentation")
    if not entry.get("bbox") and polygons and isinstance(polygons, list):
        return compute_polygon_box(
            [parse_number(value, location) for polygon in polygons for value in polygon]
        )
    if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
        raise YoloreError(f"{location}: `bbox` must be [x, y, width, height]")
    x, y, width, height = (parse_number(value, location) for value in entry["bbox"])
    if entry.get("bbox_mode") == _DETECTRON2_XYXY:
        width -= x
        height -= y
    box = x, y, x + width, y + height
    attributes = entry.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else entry.get("rotation")
    return compute_rotated_box(box, parse_number(rotation, location)) if rotation else box


def require_pixels(boxes: Sequence[Box], path: Path) -> None:
    """Raise `YoloreError`, naming `path`, if most of `boxes` are normalized and not in pixels.

    They cannot be repaired, since converters that normalize may also write centres instead of corners.
    """
    if 2 * sum(map(is_normalized_box, boxes)) > len(boxes):
        raise YoloreError(f"{path}: its boxes are fractions of the image's size, but COCO requires pixels")


def _parse_categories(content: Mapping[str, Any], path: Path) -> dict[int | str, str]:
    """Map category ids to class names in id order, without Roboflow's unused parent category."""
    categories = index_by_id(content["categories"], "categories", path)
    if "0" in categories:
        parent = categories["0"]
        child_counts = Counter(
            other.get("supercategory") for other in categories.values() if other is not parent
        )
        is_used = any(normalize_id(entry["category_id"]) == "0" for entry in content["annotations"])
        if child_counts[parent["name"]] and not is_used:
            del categories["0"]
    ordered = (categories[key] for key in sorted(categories, key=lambda key: (len(key), key)))
    return {category["id"]: parse_class_name(category["name"], str(path)) for category in ordered}


def _read_outline(segmentation: Any, box: Box) -> Outline | None:
    """Return None for a run-length mask or malformed polygons, since `box` is valid without them."""
    if not segmentation or not isinstance(segmentation, list):
        return None
    try:
        return make_outline(segmentation if isinstance(segmentation[0], list) else [segmentation], box)
    except (TypeError, ValueError, OverflowError):
        return None


def _parse_annotation(entry: Mapping[str, Any], name: str, location: str) -> Annotation:
    kind = ObjectKind.OBJECT
    if entry.get("difficult"):
        kind = ObjectKind.DIFFICULT
    elif parse_number(entry.get("iscrowd") or 0, location):
        kind = ObjectKind.CROWD
    area = max(parse_number(entry.get("area") or 0, location), 0)
    box = read_box(entry, location)
    return Annotation(name, box, kind, area=area, outline=_read_outline(entry.get("segmentation"), box))


def read_index(path: Path, content: Any, builder: SampleBuilder) -> LabelIndex:
    """Convert `content`, the parsed COCO file `path`, to an index. Problems are recorded in `builder`."""
    with translate_parse_errors("COCO", path):
        categories = _parse_categories(content, path)
        names = {normalize_id(id): name for id, name in categories.items()}
        images = {}
        for key, image in index_by_id(content["images"], "images", path).items():
            width = parse_number(image.get("width") or 0, str(path))
            height = parse_number(image.get("height") or 0, str(path))
            images[key] = ImageEntry(str(image["file_name"]), size=(width, height), id=image["id"])
        for index, entry in enumerate(content["annotations"]):
            location = f"{path}: annotations[{index}]"
            image_key = normalize_id(entry["image_id"])
            category_key = normalize_id(entry["category_id"])
            if category_key not in names:
                raise YoloreError(f"{location}: category_id {category_key} is not among the categories")
            if image_key in images:
                images[image_key].annotations.append(_parse_annotation(entry, names[category_key], location))
            else:
                builder.add_problem(
                    "dropped box", path, f"annotations[{index}] is for the unlisted image {image_key}"
                )
        has_scores = bool(content["annotations"]) and all(
            "score" in entry for entry in content["annotations"]
        )
    require_pixels([annotation.box for image in images.values() for annotation in image.annotations], path)
    classes = list(dict.fromkeys(categories.values()))
    return LabelIndex(path, "coco", list(images.values()), classes, categories, is_model_output=has_scores)
