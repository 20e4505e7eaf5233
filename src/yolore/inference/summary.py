"""The summary of a saved prediction run."""

from pathlib import Path

from yolore.structures.record import Record


class PredictSummary(Record):
    """The totals of a `predict` run that wrote files. In Python this is `results.summary`."""

    folder: Path
    """The output directory."""
    images: int
    """The number of images and video frames."""
    detections: int
    """The number of detections."""
    images_per_second: float
    """The throughput, including reading and writing."""
    speed: dict[str, float]
    """The mean milliseconds per image for `preprocess`, `inference` and `postprocess`."""
    skipped: list[str]
    """One message for each input that could not be read."""
