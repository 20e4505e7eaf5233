"""labelme's JSON format, with one file for each image. AnyLabeling and X-AnyLabeling also write it."""

import math
from collections.abc import Sequence
from pathlib import Path

from yolore.datasets.documents import read_json, translate_parse_errors
from yolore.datasets.readers.index import ImageEntry
from yolore.datasets.sample_builder import Annotation, SampleBuilder, parse_class_name, parse_number
from yolore.datasets.shapes import Box, compute_ellipse_box, compute_polygon_box
from yolore.structures.outlines import make_outline
from yolore.structures.samples import ObjectKind

_POLYGONAL_SHAPE_TYPES = "rectangle", "polygon", "mask", "rotation", "oriented_rectangle", "quadrilateral"


def matches_format(path: Path) -> bool:
    """Return whether the JSON file `path` is a labelme file."""
    content = read_json(path)
    return isinstance(content, dict) and "shapes" in content


def _compute_shape_box(coordinates: Sequence[float], shape_type: str) -> Box | None:
    """Return the bounding box of a shape, or None if `shape_type` has no area, as a point or a line."""
    if shape_type == "circle":
        x, y, edge_x, edge_y = coordinates
        radius = math.hypot(edge_x - x, edge_y - y)
        return compute_ellipse_box(x, y, radius, radius)
    return compute_polygon_box(coordinates) if shape_type in _POLYGONAL_SHAPE_TYPES else None


def read_entry(path: Path, builder: SampleBuilder) -> ImageEntry:
    """Parse the labelme file `path`. Problems are recorded in `builder`."""
    content = read_json(path)
    objects: dict[object, Annotation] = {}
    polygons: dict[object, list[list[float]]] = {}
    with translate_parse_errors("labelme JSON", path):
        for index, shape in enumerate(content["shapes"], 1):
            location = f"{path}: shape {index}"
            name = parse_class_name(shape["label"], location)
            shape_type = (shape.get("shape_type") or "polygon").strip().lower()
            coordinates = [parse_number(value, location) for point in shape["points"] for value in point]
            box = _compute_shape_box(coordinates, shape_type)
            if box is None or name == "__ignore__":
                builder.add_problem(
                    "unused shape", path, f"the {shape_type} of {name} defines no bounding box"
                )
                continue
            # The polygons of one group are the visible parts of one object.
            key: object = index
            if shape_type == "polygon" and shape.get("group_id") is not None:
                key = name, shape["group_id"]
            if key in objects:
                box = compute_polygon_box([*box, *objects[key].box])
            if shape_type == "polygon":
                polygons.setdefault(key, []).append(coordinates)
            is_difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
            objects[key] = Annotation(name, box, ObjectKind.DIFFICULT if is_difficult else ObjectKind.OBJECT)
        for key, parts in polygons.items():
            objects[key] = objects[key]._replace(outline=make_outline(parts, objects[key].box))
        width = parse_number(content.get("imageWidth") or 0, str(path))
        height = parse_number(content.get("imageHeight") or 0, str(path))
        return ImageEntry(str(content.get("imagePath", "")), list(objects.values()), (width, height))
