"""CVAT's native XML format, for images and for video."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from yolore.datasets import file_tree
from yolore.datasets.documents import MAX_INDEX_BYTES, read_prefix, read_xml, translate_parse_errors
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import Annotation, SampleBuilder, parse_class_name, parse_number
from yolore.datasets.shapes import Box, compute_ellipse_box, compute_polygon_box, compute_rotated_box
from yolore.structures.outlines import make_outline


def matches_format(path: Path) -> bool:
    """Return whether the XML file `path` is a CVAT export."""
    return re.search(rb"<annotations[\s>]", read_prefix(path)) is not None


def _parse_points(shape: Element, location: str) -> list[float]:
    return [parse_number(value, location) for value in re.split("[,;]", shape.attrib["points"])]


def _parse_shape_box(shape: Element, location: str) -> Box | None:
    """Return the bounding box of `shape`, or None if it has no area, as a point, line or tag."""

    def parse_attributes(*keys: str) -> list[float]:
        return [parse_number(shape.attrib[key], location) for key in keys]

    rotation = parse_number(shape.get("rotation", 0), location)
    if shape.tag == "box":
        return compute_rotated_box(
            compute_polygon_box(parse_attributes("xtl", "ytl", "xbr", "ybr")), rotation
        )
    if shape.tag == "polygon":
        return compute_polygon_box(_parse_points(shape, location))
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_attributes("cx", "cy", "rx", "ry")
        return compute_ellipse_box(x, y, radius_x, radius_y, rotation)
    if shape.tag == "mask":
        left, top, width, height = parse_attributes("left", "top", "width", "height")
        return left, top, left + width, top + height
    return None


def _add_shape(entry: ImageEntry, shape: Element, label: str, path: Path, builder: SampleBuilder) -> None:
    if shape.get("outside") == "1":
        return
    location = f"{path}: {entry.name}"
    box = _parse_shape_box(shape, location)
    if box:
        outline = make_outline([_parse_points(shape, location)], box) if shape.tag == "polygon" else None
        entry.annotations.append(Annotation(parse_class_name(label, location), box, outline=outline))
    else:
        builder.add_problem(
            "unused shape", path, f"the <{shape.tag}> of {label} in {entry.name} defines no bounding box"
        )


def _parse_size(width: str | None, height: str | None, path: Path) -> tuple[float, float]:
    return parse_number(width or 0, str(path)), parse_number(height or 0, str(path))


def _read_frame_size(parent: Element, path: Path) -> tuple[float, float] | None:
    """Return the `original_size` under `parent`, or None unless there is exactly one distinct value."""
    sizes = {
        _parse_size(element.findtext("width"), element.findtext("height"), path)
        for element in parent.iter("original_size")
    }
    return sizes.pop() if len(sizes) == 1 else None


def _read_video_entries(root: Element, path: Path, builder: SampleBuilder) -> list[ImageEntry]:
    """Return one entry for each video frame. Tracks have a shape for each frame, identified by number.

    In a project export, frame numbers restart in each subset, and each task has its own frame size.
    """
    tasks = {task.findtext("id", "").strip(): task for task in root.findall("meta/project/tasks/task")}
    sizes = {task_id: _read_frame_size(task, path) for task_id, task in tasks.items()}
    common_size = _read_frame_size(root, path)
    task_subsets = {task_id: task.findtext("subset") or "default" for task_id, task in tasks.items()}
    tracks = [
        (track, track.get("subset") or task_subsets.get(track.get("task_id", "")))
        for track in root.findall("track")
    ]
    subsets = {name for name in (*task_subsets.values(), *(subset for _, subset in tracks)) if name}
    only_subset = next(iter(subsets)) if len(subsets) == 1 else None
    frames: dict[tuple[str, int], ImageEntry] = {}

    def get_entry(subset: str | None, frame_number: int) -> ImageEntry:
        subset = subset or only_subset
        name = f"{subset}/frame_{frame_number:06}" if subset else f"frame_{frame_number:06}"
        return frames.setdefault((subset or "", frame_number), ImageEntry(name, subset=subset))

    for track, subset in tracks:
        for shape in track:
            entry = get_entry(subset, int(shape.attrib["frame"]))
            entry.size = sizes.get(track.get("task_id", "")) or common_size
            _add_shape(entry, shape, track.attrib["label"], path, builder)
    spellings = {file_tree.normalize_file_name(name): name for name in subsets}
    for image in file_tree.walk_files(path.parent / "images"):
        if match := re.fullmatch(r"frame_(\d{6,})", image.stem):
            directory = image.parent.name if subsets and image.parent != path.parent / "images" else ""
            subset = (
                directory
                if directory in subsets
                else spellings.get(file_tree.normalize_file_name(directory), directory)
            )
            get_entry(subset, int(match[1]))
    return [frames[key] for key in sorted(frames)]


def read_index(path: Path, builder: SampleBuilder) -> LabelIndex:
    """Parse the CVAT XML file `path`. Problems are recorded in `builder`."""
    root = read_xml(path, MAX_INDEX_BYTES)
    entries = []
    with translate_parse_errors("CVAT XML", path):
        for image in root.findall("image"):
            size = _parse_size(image.get("width"), image.get("height"), path)
            entries.append(ImageEntry(image.attrib["name"], size=size, subset=image.get("subset")))
            for shape in image:
                _add_shape(entries[-1], shape, shape.attrib["label"], path, builder)
        if not entries:
            entries = _read_video_entries(root, path, builder)
    # A skeleton's keypoints are also declared as labels, each with a parent.
    declared_classes = [
        parse_class_name(label.findtext("name"), str(path))
        for label in root.findall("meta/*/labels/label")
        if not label.findtext("parent") and label.findtext("type") not in ("tag", "points", "skeleton")
    ]
    present_classes = sorted({annotation.name for entry in entries for annotation in entry.annotations})
    classes = list(dict.fromkeys([*declared_classes, *present_classes])) if declared_classes else None
    return LabelIndex(path, "cvat", entries, classes)
