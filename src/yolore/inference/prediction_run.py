"""Running a predictor over media sources, with tracking, to produce a stream of `Result`s."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from yolore.inference.frames import RECONNECT_TIMEOUT
from yolore.inference.predictor import Predictor
from yolore.inference.result_writer import ResultWriter
from yolore.inference.results import Result, Results
from yolore.inference.skip_log import SkipLog
from yolore.inference.sources import MediaSource
from yolore.structures.samples import Array
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, convert_to_user_errors, format_option

if TYPE_CHECKING:
    from yolore.inference.tracking import Tracker


class RecordingProcessor(Protocol):
    """Handles sources of the kind `recording`. The `sonar` package, which imports this one, implements it."""

    def predict_recording(
        self, source: MediaSource, predictor: Predictor, writer: ResultWriter | None
    ) -> Result | YoloreError:
        """Return the result of `predictor` for `source`, or the error that opening it raised.

        If there is a `writer`, the recording's output files are written.
        """

    def read_image(self, path: Path) -> Array:
        """Return the recording `path` as (H, W, 3) BGR pixels."""


@dataclass(frozen=True)
class PredictionConfig:
    """How a run reads its sources and reports its progress."""

    frame_stride: int = 1
    """Of a video, only the frames whose index is a multiple of this are used."""
    use_tracking: bool = False
    reconnect_timeout: float = RECONNECT_TIMEOUT
    """Seconds for which a lost live source is retried."""
    crs: str | None = None
    """The projection of recordings whose positions are in metres."""
    verbose: bool | None = None
    """True logs a line per image, and False logs only warnings."""

    def validate_sources(self, sources: Sequence[MediaSource]) -> None:
        """Raise `YoloreError` if a setting applies to none of `sources`."""
        kinds = {source.kind for source in sources}
        if self.crs and "recording" not in kinds:
            raise YoloreError(f"{format_option('crs')} is for XTF recordings, and the source contains none")
        if self.frame_stride > 1 and kinds.isdisjoint(("video", "live")):
            raise YoloreError(f"{format_option('every')} is for videos, and the source contains none")
        if self.use_tracking and kinds == {"recording"}:
            raise YoloreError(
                f"{format_option('track', True)} is for videos; each object of a recording is reported once"
            )


def _get_group_kind(source: MediaSource) -> str:
    """Return the key by which consecutive sources are grouped. Images and videos share batches."""
    return source.kind if source.kind in ("recording", "live") else "file"


@dataclass(frozen=True)
class PredictionRun:
    """A predictor with its sources. Each pass over the results reads the sources again."""

    predictor: Predictor
    sources: Sequence[MediaSource]
    config: PredictionConfig = PredictionConfig()
    persistent_tracker: "Tracker | None" = None
    """Continues the tracks of earlier runs. Without it, each pass starts new tracks."""
    recording_processor: RecordingProcessor | None = None
    """Required if a source is a recording."""

    def create_results(self) -> Results:
        """Return results that are computed on demand, or immediately if there is a persistent tracker."""
        if self.persistent_tracker:  # It must receive each frame once, in the order of the runs.
            return Results(partial(iter, list(self.generate_results())))
        return Results(self.generate_results)

    def create_skip_log(self) -> SkipLog:
        """Return an empty log for one pass over the sources."""
        # The failure of a single source may become the run's error, which must not also be a warning.
        return SkipLog(defer_warnings=len(self.sources) == 1)

    def generate_results(
        self, writer: ResultWriter | None = None, skip_log: SkipLog | None = None
    ) -> Generator[Result, None, None]:
        """Yield each image's result, after `writer` has written it. `skip_log` records unreadable inputs.

        Raises `YoloreError` if no input is readable, and `ConnectionLostError` after the last source if a
        live source was lost.
        """
        skip_log = skip_log or self.create_skip_log()
        has_results = False
        with convert_to_user_errors():
            for result in self._predict_sources(writer):
                if isinstance(result, YoloreError):
                    skip_log.add_error(result)
                    continue
                has_results = True
                skip_log.flush_warnings()
                if self.config.verbose:
                    milliseconds = sum(result.speed.values())
                    log(f"{result.path} [{result.frame}]: {result.verbose()}, {milliseconds:.1f} ms")
                yield result
        if skip_log.messages and not has_results:
            raise YoloreError(skip_log.messages[0])
        skip_log.flush_warnings()
        skip_log.raise_connection_error()

    def _predict_sources(self, writer: ResultWriter | None) -> Iterator[Result | YoloreError]:
        for kind, sources in groupby(self.sources, _get_group_kind):
            if kind == "recording" and self.recording_processor:
                for source in sources:
                    yield self.recording_processor.predict_recording(source, self.predictor, writer)
            else:
                yield from self._predict_frames(list(sources), kind == "live", writer)

    def _predict_frames(
        self, sources: Sequence[MediaSource], is_live: bool, writer: ResultWriter | None
    ) -> Iterator[Result | YoloreError]:
        config = self.config
        scaling = self.predictor.preprocessing.scaling
        names = dict(enumerate(self.predictor.names))
        frames = (
            frame
            for source in sources
            for frame in source.read_frames(config.frame_stride, scaling, config.reconnect_timeout)
        )
        tracker = self.persistent_tracker
        if config.use_tracking and tracker is None:
            from yolore.inference.tracking import Tracker  # It needs the track extra.

            tracker = Tracker()
        for frame, prediction in self.predictor.predict_stream(frames, lambda frame: frame.read(), is_live):
            if isinstance(prediction, YoloreError):
                yield prediction
                continue
            width, height = prediction.size
            result = Result(
                path=frame.source,
                frame=frame.index,
                orig_shape=(height, width),
                names=names,
                detections=prediction.detections,
                read=frame.read,
                speed=prediction.speed,
                track_ids=tracker.assign_track_ids(frame, prediction.detections) if tracker else None,
                time=frame.time,
            )
            if writer:
                writer.write_result(result, frame.duration)
            yield result
