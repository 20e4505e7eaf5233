"""The handling of XTF recordings in a prediction run."""

import time
from pathlib import Path

from yolore.inference.predictor import Predictor
from yolore.inference.result_writer import ResultWriter
from yolore.inference.results import Result
from yolore.inference.sources import MediaSource
from yolore.sonar.contacts import Contact, detect_contacts, locate_contacts, write_contacts, write_waterfall
from yolore.sonar.waterfall import Waterfall
from yolore.structures.samples import Array
from yolore.utils.errors import YoloreError


class XtfProcessor:
    """Implements `RecordingProcessor`. The contacts of all recordings of a run go to the same files."""

    def __init__(self, crs: str | None) -> None:
        """`crs` is the projection of positions that are in metres."""
        self._crs = crs
        self._contacts: list[Contact] = []

    def predict_recording(
        self, source: MediaSource, predictor: Predictor, writer: ResultWriter | None
    ) -> Result | YoloreError:
        """Return the result of `predictor` for `source`, or the error that opening it raised.

        If there is a `writer`, the result, the annotated waterfall and the contacts are written.
        """
        try:
            waterfall = Waterfall(Path(source.name), self._crs)
        except YoloreError as error:
            return error
        start_time = time.perf_counter()
        detections = detect_contacts(waterfall, predictor)
        milliseconds = 1000 * (time.perf_counter() - start_time)
        result = Result(
            path=source.name,
            frame=0,
            orig_shape=waterfall.size[::-1],
            names=dict(enumerate(predictor.names)),
            detections=detections,
            read=waterfall.read_image,
            speed={"preprocess": 0.0, "inference": milliseconds, "postprocess": 0.0},
        )
        if writer:
            writer.write_result(result)
            write_waterfall(writer.get_annotated_path(source.name, ".png"), waterfall, detections)
            self._contacts += locate_contacts(waterfall, detections)
            write_contacts(writer.output_directory, self._contacts)
        return result

    def read_image(self, path: Path) -> Array:
        """Return the waterfall of the recording `path` as (H, W, 3) BGR pixels."""
        return Waterfall(path, self._crs).read_image()
