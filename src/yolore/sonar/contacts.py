"""Detecting each object of a recording once, and writing its geographic position."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from yolore.datasets.drawing import draw_boxes
from yolore.datasets.images import write_image
from yolore.inference.predictor import Predictor
from yolore.inference.tile_merging import TileMerger
from yolore.sonar.waterfall import Waterfall
from yolore.structures.samples import Detections
from yolore.utils.console import show_progress
from yolore.utils.errors import YoloreError
from yolore.utils.files import write_csv, write_json

_PINGS_PER_PAGE = 4096


class Contact(NamedTuple):
    """A georeferenced detection. The field names are the columns of `contacts.csv`."""

    source: str
    name: str
    conf: float
    latitude: float | None
    longitude: float | None
    side: str
    ground_range: float
    ping: int
    x1: float
    y1: float
    x2: float
    y2: float
    position_source: str | None


def detect_contacts(waterfall: Waterfall, predictor: Predictor) -> Detections:
    """Return the detections of `predictor` in the pixels of `waterfall`, merged across tile boundaries."""
    tile = waterfall.resolve_tile_size(predictor.preprocessing.tile)
    merger = TileMerger()
    completed = []
    predictions = predictor.with_tile(tile).predict_stream(
        waterfall.read_strips(tile), lambda strip: strip[1]
    )
    for (top, pixels), prediction in show_progress(predictions, waterfall.path.name):
        if isinstance(prediction, YoloreError):
            raise prediction
        completed.append(merger.pop_completed(next_top=top))
        merger.add_tile((0, top, waterfall.size[0], top + len(pixels)), prediction.detections)
    return Detections.concatenate([*completed, merger.pop_completed()])


def locate_contacts(waterfall: Waterfall, detections: Detections) -> list[Contact]:
    """Return a contact for each of `detections` in `waterfall`, at the position of its box's centre."""
    contacts = []
    boxes, scores = detections.boxes.round(2).tolist(), detections.scores.round(5).tolist()
    for (x1, y1, x2, y2), conf, name in zip(boxes, scores, detections.names, strict=True):
        ping = (y1 + y2) / 2 - 0.5  # A ping lies at the centre of its pixel row.
        location = waterfall.track.locate_sample(ping, (x1 + x2) / 2 / waterfall.side_width - 1)
        position = location.latitude, location.longitude, location.side, round(location.ground_range, 2)
        image_position = round(ping), x1, y1, x2, y2
        contacts.append(
            Contact(str(waterfall.path), name, conf, *position, *image_position, location.position_source)
        )
    return contacts


def write_contacts(output_directory: Path, contacts: Sequence[Contact]) -> None:
    """Write `contacts` to `contacts.geojson` and `contacts.csv` in `output_directory`."""
    features = []
    for contact in contacts:
        geometry = None
        if contact.latitude is not None:
            geometry = {"type": "Point", "coordinates": [contact.longitude, contact.latitude]}
        features.append({"type": "Feature", "geometry": geometry, "properties": contact._asdict()})
    write_json(output_directory / "contacts.geojson", {"type": "FeatureCollection", "features": features})
    write_csv(output_directory / "contacts.csv", Contact._fields, contacts)


def write_waterfall(path: Path, waterfall: Waterfall, detections: Detections) -> None:
    """Write `waterfall` with `detections` drawn on it to `path`.

    A long recording is split into several files, whose stems end with the index of their first ping.
    """
    classes = sorted(set(detections.names))
    has_several_pages = waterfall.size[1] > _PINGS_PER_PAGE
    for top, pixels in waterfall.read_strips(_PINGS_PER_PAGE, overlap=False):
        visible = detections[(detections.boxes[:, 3] > top) & (detections.boxes[:, 1] < top + len(pixels))]
        page_path = path.with_stem(f"{path.stem}_{top:07}") if has_several_pages else path
        page_boxes = visible.boxes - [0, top, 0, top]
        write_image(page_path, draw_boxes(pixels, page_boxes, visible.names, classes, visible.scores))
