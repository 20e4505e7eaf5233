"""Label Studio's JSON export. A task's annotations are read, and its predictions are ignored."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from yolore.datasets.documents import translate_parse_errors
from yolore.datasets.images import IMAGE_SUFFIXES
from yolore.datasets.readers.index import ImageEntry, LabelIndex
from yolore.datasets.sample_builder import Annotation, SampleBuilder, parse_class_name, parse_number
from yolore.datasets.shapes import Box, compute_ellipse_box, compute_polygon_box, compute_rotated_box
from yolore.structures.outlines import make_outline

LOCAL_FILES_PREFIX = "/data/local-files/?d="
"""The URL prefix of an image that Label Studio serves from local storage."""
_UPLOAD_PATH = re.compile(r"(?:/data/|^/?)upload/(\d+/)?([0-9a-f]{8}-)?(.+)")
"""The URL path of an uploaded file: its project, a random prefix, and its original name."""
_SHAPE_TYPES = "rectangle", "polygon", "ellipse"
_CLASS_CONTROL = re.compile("class|label|categor|type|kind|species", re.IGNORECASE)


class _Region(NamedTuple):
    result: Mapping[str, Any]
    names: list[Any] | None
    """The region's labels."""
    choices: Mapping[str, list[Any]]


def matches_format(content: Any) -> bool:
    """Return whether the parsed JSON `content` is a Label Studio export."""
    if not isinstance(content, list) or not content or not isinstance(content[0], dict):
        return False
    return {"data", "annotations"} <= content[0].keys()


def _create_entry(data: Mapping[str, Any]) -> ImageEntry:
    """Return an empty entry for the image in the task `data`, named by its URL without scheme and query."""
    urls = [value for value in data.values() if isinstance(value, str)]
    image_urls = [url for url in urls if any(suffix in url.lower() for suffix in IMAGE_SUFFIXES)]
    url = data["image"] if "image" in data else next(iter(image_urls or urls), "")
    if LOCAL_FILES_PREFIX in url:
        return ImageEntry(unquote(url.partition(LOCAL_FILES_PREFIX)[2]))
    path = unquote(re.sub(r"^\w+://", "", url).partition("?")[0])
    if upload := _UPLOAD_PATH.search(path):
        project, prefix, original_name = upload.groups("")
        name = f"media/upload/{project}{prefix}{original_name}"
        return ImageEntry(name, original_name=original_name if prefix else None)
    return ImageEntry(path)


def _parse_region_box(region: Mapping[str, Any], location: str) -> Box | None:
    """Return the bounding box of `region` in pixels, or None if it has no area.

    The file stores percentages, and rotates a rectangle about its top-left corner.
    """
    value = region["value"]
    if not value.keys() & {"points", "radiusX", "height"} or region["type"].startswith("keypoint"):
        return None
    scale_x = parse_number(region["original_width"], location) / 100
    scale_y = parse_number(region["original_height"], location) / 100

    def parse_point(x: object, y: object) -> tuple[float, float]:
        return parse_number(x, location) * scale_x, parse_number(y, location) * scale_y

    if "points" in value:
        return compute_polygon_box(
            [coordinate for pair in value["points"] for coordinate in parse_point(*pair)]
        )
    x, y = parse_point(value["x"], value["y"])
    rotation = parse_number(value.get("rotation") or 0, location)
    if "radiusX" in value:
        return compute_ellipse_box(x, y, *parse_point(value["radiusX"], value["radiusY"]), rotation)
    width, height = parse_point(value["width"], value["height"])
    return compute_rotated_box((x, y, x + width, y + height), rotation, pivot=(x, y))


def _find_choices(results: Sequence[Mapping[str, Any]]) -> dict[object, dict[str, list[Any]]]:
    """Return the per-region `Choices` and `Taxonomy` values, by region id and then by control name."""
    choices: dict[object, dict[str, list[Any]]] = defaultdict(dict)
    for result in results:
        if result["type"] in ("choices", "taxonomy") and "id" in result:
            values = result["value"].get(result["type"]) or []
            leaves = [value[-1] if isinstance(value, list) else value for value in values]
            choices[result["id"]][result.get("from_name", "")] = leaves
    return choices


def _find_regions(results: Sequence[Mapping[str, Any]]) -> list[_Region]:
    """Return the regions of one annotation. The `results` that share an id describe one region."""
    choices = _find_choices(results)
    labelled = [result for result in results if result["type"].endswith("labels")]
    labelled_ids = {result.get("id") for result in labelled}
    unlabelled = [
        result
        for result in results
        if result["type"] in _SHAPE_TYPES and result.get("id") not in labelled_ids
    ]
    return [
        _Region(result, result["value"].get(result["type"]), choices.get(result.get("id"), {}))
        for result in (*labelled, *unlabelled)
    ]


def _select_class_control(regions: Iterable[_Region], path: Path, builder: SampleBuilder) -> str:
    """Return the name of the control whose choices are the classes of the `regions` without a label."""
    counts = Counter(control for region in regions if not region.names for control in region.choices)
    selected = max(counts, key=lambda name: (bool(_CLASS_CONTROL.search(name)), counts[name]), default="")
    if other_controls := [name for name in counts if name != selected]:
        builder.add_problem(
            "unused labels",
            path,
            f"the classes are the choices of {selected}, not of {', '.join(other_controls)}",
        )
    return selected


def _add_region(entry: ImageEntry, region: _Region, control: str, path: Path, builder: SampleBuilder) -> None:
    location = f"{path}: {entry.name}"
    result = region.result
    box = _parse_region_box(result, location)
    names = region.names or region.choices.get(control)
    if box is None or not names:
        builder.add_problem(
            "unused shape", path, f"a region of {result['type']} in {entry.name} has no outline or no class"
        )
        return
    entry.size = float(result["original_width"]), float(result["original_height"])
    percentages = [float(value) for point in result["value"].get("points", ()) for value in point]
    outline = make_outline([percentages], compute_polygon_box(percentages)) if percentages else None
    entry.annotations += [
        Annotation(parse_class_name(name, location), box, outline=outline) for name in names
    ]


def read_index(path: Path, tasks: Any, builder: SampleBuilder) -> LabelIndex:
    """Convert `tasks`, the parsed Label Studio file `path`, to an index. `builder` records problems."""
    submitted = []
    with translate_parse_errors("Label Studio JSON", path):
        for task in tasks:
            entry = _create_entry(task["data"])
            completed = [
                annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")
            ]
            if not completed:
                builder.add_problem(
                    "unused image", path, f"the task of {entry.name} was skipped or never submitted"
                )
                continue
            if len(completed) > 1:
                builder.add_problem(
                    "unused labels", path, f"of {entry.name}'s annotations, only the last is read"
                )
            submitted.append((entry, _find_regions(completed[-1]["result"])))
        control = _select_class_control(
            (region for _, regions in submitted for region in regions), path, builder
        )
        for entry, regions in submitted:
            for region in regions:
                _add_region(entry, region, control, path, builder)
    return LabelIndex(path, "label-studio", [entry for entry, _ in submitted])
