"""The `label` command."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from yolore.api.commands import define_command
from yolore.api.model import open_predictor
from yolore.api.options.common import as_list
from yolore.api.options.datasets import LabelOptions
from yolore.api.results import LabelResult
from yolore.api.runs import directories
from yolore.datasets.sample_builder import parse_class_name
from yolore.inference.predictor import Thresholds
from yolore.inference.sources import find_sources
from yolore.labelling import journal, pipeline, writing
from yolore.labelling.collection import ImageCollector, check_resumable
from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import StrPath
from yolore.utils.privacy import is_url, strip_credentials


def _describe_source(source: object) -> str:
    if not isinstance(source, str | int | os.PathLike):
        return "an image in memory"
    text = strip_credentials(str(source))
    return text.partition("?")[0] if is_url(text) else os.path.normpath(text)


def _serialize_settings(options: LabelOptions, classes: Sequence[str], conf: float) -> dict[str, Any]:
    """Return the options that a resumed run must repeat, as JSON values with no credentials."""
    settings = {name: getattr(options, name) for name in ("every", "count", "imgsz", "tile")}
    return settings | {
        "source": list(map(_describe_source, as_list(options.source))),
        "model": None if options.model is None else _describe_source(options.model),
        "classes": list(classes),
        "conf": conf,
    }


def _claim_unfinished_directory(out: StrPath | None, settings: Mapping[str, Any]) -> Path | None:
    """Lock and return the directory of a resumable run: `out`, or else the latest default directory."""
    directory = (
        directories.find_latest_directory("label", journal.FILE_NAME)
        if out is None
        else Path(out).expanduser()
    )
    if directory is None or not (directory / journal.FILE_NAME).exists():
        return None
    try:
        directories.lock_directory(directory)
        check_resumable(directory, settings)
    except YoloreError:
        if out is None:
            return None
        raise
    return directory


@define_command(LabelOptions)
def label(options: LabelOptions) -> LabelResult:
    """Build a data set from images, video or sonar recordings. The keywords are the fields of `options`."""
    conf = Thresholds.conf if options.conf is None else options.conf
    predictor = model_name = None
    if options.model is not None:
        min_score = min(conf, pipeline.UNCERTAINTY_MIN_SCORE) if options.count else conf
        predictor = open_predictor(options.model, options, Thresholds(conf=min_score))
        model_name = Path(strip_credentials(str(options.model)).partition("?")[0]).name
    requested_classes = [
        parse_class_name(name, format_option("classes")) for name in as_list(options.classes)
    ]
    classes = pipeline.resolve_classes(requested_classes, predictor)
    settings = _serialize_settings(options, classes, conf)

    directory = _claim_unfinished_directory(options.out, settings)
    is_resumed = directory is not None
    if directory is None:
        sources = find_sources(as_list(options.source))
        if options.tile and predictor is None and all(source.kind != "recording" for source in sources):
            raise YoloreError(
                f"{format_option('tile')} needs an XTF recording or {format_option('model')}, "
                "and there is neither"
            )
        directory = directories.claim_directory(options.out, "label", writing.OUTPUT_NAMES)
    try:
        collector = ImageCollector(directory, settings, model_name)
        if is_resumed:
            log(f"{directory}: resuming the unfinished run")
            sources = pipeline.find_remaining_sources(collector, as_list(options.source))
        counts, errors = pipeline.collect_dataset(collector, sources, predictor, options.every, options.tile)
    finally:
        if (directory / journal.FILE_NAME).exists():
            warn(f"The images so far are in {directory / 'images'}; run the same command to resume")

    if not counts.image_count:
        raise YoloreError(errors[0] if errors else f"{format_option('source')} contains no image")
    if options.count and counts.image_count < options.count:
        log(f"The source has only {counts.image_count:,} distinct images")
    if options.tile and any(source.kind == "recording" for source in sources):
        log(f"Train with {format_option('tile', options.tile)}, so that the model uses the same tiles")
    return LabelResult(
        folder=directory,
        images=counts.image_count,
        boxes=counts.box_count,
        classes=classes,
        splits={"train": counts.train_count, "val": counts.val_count},
        skipped=errors,
    )
