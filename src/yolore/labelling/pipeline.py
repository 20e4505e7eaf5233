"""The steps of `label`: resolve the classes and sources, then collect and publish the images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolore.inference.predictor import Predictor
from yolore.inference.sources import MediaSource, find_sources
from yolore.labelling.candidates import CandidateStream
from yolore.labelling.collection import DatasetCounts, ImageCollector
from yolore.structures.class_names import find_respellings, format_class_names
from yolore.utils.console import log, show_progress, warn
from yolore.utils.errors import YoloreError

UNCERTAINTY_MIN_SCORE = 0.05
"""Score threshold for the detections that measure an image's uncertainty. They need not become labels."""


def resolve_classes(requested_classes: Sequence[str], predictor: Predictor | None) -> list[str]:
    """Return `requested_classes` in the spelling of `predictor`, or all its classes if none is requested."""
    model_classes = predictor.names if predictor else ()
    if not requested_classes:
        return list(model_classes)
    respellings = find_respellings(requested_classes, model_classes)
    classes = list(dict.fromkeys(respellings.get(name, name) for name in requested_classes))
    if predictor and (unknown_classes := [name for name in classes if name not in model_classes]):
        log(f"Not in the model, so they must be labelled manually: {format_class_names(unknown_classes)}")
    return classes


def find_remaining_sources(collector: ImageCollector, source_arguments: Sequence[Any]) -> list[MediaSource]:
    """Expand `source_arguments` for the run that `collector` resumes.

    A source that no longer exists is skipped with a warning, so the collected images are still published.
    """
    if collector.is_stream_complete:
        return []
    valid_arguments = []
    for argument in source_arguments:
        try:
            find_sources([argument])
        except YoloreError as error:
            warn(f"Skipped {error}")
        else:
            valid_arguments.append(argument)
    sources = find_sources(valid_arguments) if valid_arguments else []
    # A recursive glob also matches the collected images.
    image_directory = collector.directory.absolute() / "images"
    return [source for source in sources if not Path(source.name).absolute().is_relative_to(image_directory)]


def collect_dataset(
    collector: ImageCollector,
    sources: Sequence[MediaSource],
    predictor: Predictor | None,
    stride: int,
    tile: int | None,
) -> tuple[DatasetCounts, list[str]]:
    """Collect the images of `sources`, and publish the data set even if the stream ends in an exception.

    Args:
        collector: Selects and stores the images.
        sources: The inputs.
        predictor: The model that labels the images, if any.
        stride: Every `stride`th frame, still image or tile is read.
        tile: The tile size for sonar recordings, in pixels, if there is no `predictor`.

    Returns:
        The data set's counts, and the error message of each skipped input.
    """
    stream = CandidateStream(sources, predictor, stride, tile, collector.get_seen_keys())
    is_stream_complete = False
    try:
        for image, detections in show_progress(stream, "Labelling"):
            collector.add_image(image, detections)
        is_stream_complete = True
    except KeyboardInterrupt:
        # An interrupt is the only way to end a live source.
        is_stream_complete = any(source.kind == "live" for source in sources)
        raise
    finally:
        counts = collector.publish_dataset(is_stream_complete)
        if counts.image_count:
            summary = (
                f"{collector.directory}: {counts.train_count:,} train and {counts.val_count:,} val images"
            )
            log(f"{summary}, with {counts.box_count:,} model-labelled boxes" if predictor else summary)
    return counts, stream.skip_log.messages
