"""PASCAL VOC XML, with one file for each image, including other tools' rotated boxes and polygons."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from yolore.datasets.documents import read_xml
from yolore.datasets.readers.index import ImageEntry
from yolore.datasets.sample_builder import Annotation, parse_class_name, parse_number
from yolore.datasets.shapes import Box, compute_polygon_box, compute_rotated_box, make_centred_box
from yolore.structures.outlines import make_outline
from yolore.structures.samples import ObjectKind
from yolore.utils.errors import YoloreError

_CORNER_TAGS = "xmin", "ymin", "xmax", "ymax"


def matches_format(path: Path) -> bool:
    """Return whether the XML file `path` is a VOC annotation."""
    return read_xml(path).tag == "annotation"


def _parse_numbers(element: Element, tags: tuple[str, ...], location: str) -> list[float]:
    return [parse_number(element.findtext(tag, ""), f"{location}: <{tag}>") for tag in tags]


def _parse_cvat_rotation(element: Element, location: str) -> float:
    for attribute in element.iter("attribute"):
        if attribute.findtext("name") == "rotation":
            return parse_number(attribute.findtext("value") or 0, f"{location}: rotation")
    return 0


def _parse_points(shape: Element, location: str) -> list[float]:
    """Return x, y, x, y, ... from the <x1>, <y1>, <x2>, ... or nested <x> and <y> elements of `shape`."""
    xs = [
        parse_number(element.text or "", location)
        for element in shape.iter()
        if re.fullmatch(r"x\d*", element.tag)
    ]
    ys = [
        parse_number(element.text or "", location)
        for element in shape.iter()
        if re.fullmatch(r"y\d*", element.tag)
    ]
    return [value for point in zip(xs, ys, strict=False) for value in point]


def _parse_object_box(element: Element, location: str) -> Box:
    rotated_box = element.find("robndbox")
    if rotated_box is not None:  # Written by roLabelImg, with an angle in radians.
        x, y, width, height, angle = _parse_numbers(rotated_box, ("cx", "cy", "w", "h", "angle"), location)
        return compute_rotated_box(make_centred_box(x, y, width, height), math.degrees(angle))
    shape = element.find("bndbox")
    if shape is None:
        shape = element.find("polygon")
    if shape is None:
        raise YoloreError(f"{location} has no <bndbox>")
    if shape.find("xmin") is None and (points := _parse_points(shape, location)):
        return compute_polygon_box(points)
    return compute_rotated_box(
        compute_polygon_box(_parse_numbers(shape, _CORNER_TAGS, location)),
        _parse_cvat_rotation(element, location),
    )


def _is_flag_set(element: Element, tag: str) -> bool:
    return element.findtext(tag, "").strip().lower() in ("1", "1.0", "true", "yes")


def read_entry(path: Path) -> ImageEntry:
    """Parse the VOC file `path`. Raises `YoloreError` if it is malformed."""
    root = read_xml(path)
    if root.tag != "annotation":
        raise YoloreError(f"{path}: not a VOC file: its root is <{root.tag}>, not <annotation>")
    entry = ImageEntry(root.findtext("filename", "").strip())
    for index, element in enumerate(root.findall("object"), 1):
        if _is_flag_set(element, "deleted"):
            continue
        location = f"{path}: object {index}"
        box = _parse_object_box(element, location)
        kind = ObjectKind.DIFFICULT if _is_flag_set(element, "difficult") else ObjectKind.OBJECT
        name = parse_class_name(element.findtext("name"), location)
        polygons = [_parse_points(polygon, location) for polygon in element.findall("polygon")]
        entry.annotations.append(Annotation(name, box, kind, outline=make_outline(polygons, box)))
    size = root.find("size")
    if size is not None:
        width = parse_number(size.findtext("width", "").strip() or 0, f"{path}: <width>")
        height = parse_number(size.findtext("height", "").strip() or 0, f"{path}: <height>")
        entry.size = width, height
    return entry
