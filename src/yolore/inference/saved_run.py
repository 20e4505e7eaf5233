"""Writing a prediction run to a directory, and reading its results back from `detections.jsonl`."""

import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from yolore.datasets.images import decode_image
from yolore.inference.frames import ConnectionLostError
from yolore.inference.prediction_run import PredictionRun, RecordingProcessor
from yolore.inference.result_writer import ResultWriter, SaveOptions, parse_detections, read_records
from yolore.inference.results import Result, Results
from yolore.inference.sources import MediaSource
from yolore.inference.summary import PredictSummary
from yolore.structures.preprocessing import Scaling
from yolore.structures.samples import Array
from yolore.utils.console import log, show_progress, silence_logs
from yolore.utils.errors import YoloreError, convert_to_user_errors

if TYPE_CHECKING:
    from yolore.inference.video.finder import FrameFinder


def _read_pixels(
    source: MediaSource,
    frame_index: int,
    scaling: Scaling,
    frame_finder: "FrameFinder | None",
    recording_processor: RecordingProcessor | None,
) -> Array:
    if source.kind == "live":
        raise YoloreError(f"{source.name}: a live source's frames are not stored; iterate with `stream=True`")
    if recording_processor and source.kind == "recording":
        return recording_processor.read_image(Path(source.name))
    if frame_finder and source.kind == "video":
        return frame_finder.read_frame(Path(source.address), frame_index).to_bgr8(scaling)
    return (source.pixels or decode_image(Path(source.name), frame_index)).to_bgr8(scaling)


class SavedRun:
    """One pass of a `PredictionRun` that writes output files."""

    def __init__(
        self,
        run: PredictionRun,
        output_directory: Path,
        save_options: SaveOptions,
        lock: AbstractContextManager[object],
    ) -> None:
        """Prepare the pass. Nothing is written yet.

        Args:
            run: The predictor and its sources.
            output_directory: An existing directory for the files.
            save_options: The files to write in addition to `detections.jsonl`.
            lock: The lock of `output_directory`, which is released when writing ends.
        """
        self._run = run
        self._output_directory = output_directory
        self._save_options = save_options
        self._lock = lock
        self._summary: PredictSummary | None = None
        self._mean_speed: dict[str, float] = {}

    def generate_results(self, with_progress_bar: bool = False) -> Generator[Result, None, None]:
        """Yield each result after it is written. `with_progress_bar` shows the progress on a terminal."""
        run = self._run
        start_time = time.perf_counter()
        image_count = len(run.sources) if all(source.kind == "image" for source in run.sources) else None
        total_milliseconds: Counter[str] = Counter()
        skip_log = run.create_skip_log()
        interruption = None
        with self._lock, convert_to_user_errors():
            writer = ResultWriter(
                self._output_directory,
                run.sources,
                run.predictor.names,
                self._save_options,
                run.config.frame_stride,
            )
            with writer, closing(run.generate_results(writer, skip_log)) as results:
                try:
                    for result in (
                        show_progress(results, "Predicting", image_count) if with_progress_bar else results
                    ):
                        total_milliseconds.update(result.speed)
                        yield result
                # A live source has no other end, so the files are completed before these propagate.
                except (KeyboardInterrupt, GeneratorExit, ConnectionLostError) as error:
                    interruption = error
            if self._save_options.save_coco:
                writer.write_coco()
        images_per_second = writer.image_count / (time.perf_counter() - start_time)
        with silence_logs(run.config.verbose is False):
            log(
                f"{writer.detection_count:,} detections in {writer.image_count:,} images, "
                f"{images_per_second:.1f} images/s. Results: {self._output_directory}"
            )
        if interruption:
            raise interruption
        self._mean_speed = {stage: total / writer.image_count for stage, total in total_milliseconds.items()}
        self._summary = PredictSummary(
            folder=self._output_directory,
            images=writer.image_count,
            detections=writer.detection_count,
            images_per_second=images_per_second,
            speed=self._mean_speed,
            skipped=skip_log.messages,
        )

    def write_all(self) -> Results:
        """Write every result, and return results that are read back from the files on demand."""
        with closing(self.generate_results(with_progress_bar=True)) as results:
            for _ in results:
                pass
        return Results(partial(self._read_results, self._output_directory.absolute()), self._summary)

    def _read_results(self, directory: Path) -> Iterator[Result]:
        """Yield the results stored in `directory`, each with the mean speed. Pixels are decoded on demand."""
        run = self._run
        sources_by_name = {source.name: source for source in run.sources}
        names = dict(enumerate(run.predictor.names))
        frame_finder = None
        if any(source.kind == "video" for source in run.sources):
            from yolore.inference.video.finder import FrameFinder

            frame_finder = FrameFinder()
        read_pixels = partial(
            _read_pixels,
            scaling=run.predictor.preprocessing.scaling,
            frame_finder=frame_finder,
            recording_processor=run.recording_processor,
        )
        for record in read_records(directory):
            track_ids = None
            if run.config.use_tracking:
                stored_ids = [entry.get("track_id") for entry in record["detections"]]
                track_ids = np.array([-1 if track_id is None else track_id for track_id in stored_ids], int)
            yield Result(
                path=record["source"],
                frame=record["frame"],
                orig_shape=(record["height"], record["width"]),
                names=names,
                detections=parse_detections(record),
                read=partial(read_pixels, sources_by_name[record["source"]], record["frame"]),
                speed=self._mean_speed,
                track_ids=track_ids,
                time=record.get("time"),
            )
