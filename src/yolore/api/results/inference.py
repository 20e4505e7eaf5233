"""The result of `val`."""

from yolore.evaluation.metrics import Metrics


class ValResult(Metrics):
    """The metrics of a model or of a result file."""

    not_in_model: list[str] | None = None
    """The classes of the data set that the model lacks, if there are any."""
    skipped_images: list[str] | None = None
    """The file names of the images that could not be decoded, if there are any."""
    fp_at_recall: int | None = None
    """The number of false positives at --recall, or null if it is never reached. Only with --recall."""
