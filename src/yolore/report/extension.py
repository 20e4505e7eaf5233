"""The closing table and the report sections of `extend`."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from yolore.continual.evaluation import ExtensionEvaluation
from yolore.continual.summaries import ScoreChange, UnlabelledObject
from yolore.datasets import drawing
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.readable import read_available_images
from yolore.datasets.replay_memory import get_original_name
from yolore.evaluation.ap import PROTOCOLS
from yolore.evaluation.operating_point import DEFAULT_CONF
from yolore.evaluation.scoring import Evaluation
from yolore.report.page import Figure, Gallery, Section
from yolore.report.tables import AGREEMENT_NOTE, NO_VALUE, format_agreement, format_interval, format_percent
from yolore.structures.samples import Detections, Sample, make_class_mask
from yolore.utils.console import Paragraph, Table
from yolore.utils.files import write_csv

_GALLERY_COLUMNS = 4


def _format_cells(change: ScoreChange) -> dict[str, str]:
    difference = None if change.before is None or change.after is None else change.after - change.before
    has_labels = change.objects is not None
    return {
        "Before": format_percent(change.before),
        "After": format_percent(change.after),
        "Change": format_percent(difference, "+"),
        "Interval": format_interval(change.interval),
        "TP": f"{change.tp:,}/{change.objects:,}" if has_labels else NO_VALUE,
        "FP": f"{change.fp:,}" if has_labels else NO_VALUE,
        "Agreement": format_agreement(change.agreement),
    }


def _has_changed(change: ScoreChange) -> bool:
    repeated_count, detection_count = change.agreement or (0, 0)
    return repeated_count < detection_count or format_percent(change.before) != format_percent(change.after)


def _make_change_table(evaluation: ExtensionEvaluation, notes: Sequence[str], protocol: str) -> Table:
    classes = evaluation.classes
    rows: list[tuple[str, ScoreChange]] = [
        (f"{name} (new)", classes[name]) for name in evaluation.new_class_names
    ]
    if rows:
        rows.insert(0, ("new classes", evaluation.new_classes))
    rows.append(("old classes", evaluation.old_classes))
    if not evaluation.is_old_network_frozen:
        rows += [
            (name, change) for name, change in classes.items() if not change.new and _has_changed(change)
        ]
    cells = [_format_cells(change) for _, change in rows]
    columns = [column for column in cells[0] if any(row[column] != NO_VALUE for row in cells)]
    legend = (
        "Interval is a 95% confidence interval for After. "
        f"TP and FP are the true and false positives of `predict` at confidence {DEFAULT_CONF}."
    )
    if "Agreement" in columns:
        legend += f" {AGREEMENT_NOTE}"
    return Table(
        f"AP50 before and after ({PROTOCOLS[protocol]})",
        ("Class", *columns),
        [(name, *(row[column] for column in columns)) for (name, _), row in zip(rows, cells, strict=True)],
        "\n\n".join([legend, *notes]),
        [change.after for _, change in rows],
    )


def list_unlabelled_objects(unlabelled: Mapping[Sample, Detections]) -> list[UnlabelledObject]:
    """One record for each detection in `unlabelled`."""
    return [
        UnlabelledObject(image=str(sample.path), name=name, conf=round(conf, 3), xyxy=box)
        for sample, detections in unlabelled.items()
        for name, conf, box in zip(
            detections.names, detections.scores.tolist(), detections.boxes.round(1).tolist(), strict=True
        )
    ]


def write_unlabelled_csv(path: Path, objects: Sequence[UnlabelledObject]) -> None:
    """Write `objects` to the CSV file at `path`."""
    rows = ((each.image, each.name, each.conf, *each.xyxy) for each in objects)
    write_csv(path, ("image", "name", "conf", "x1", "y1", "x2", "y2"), rows)


def _make_gallery(
    title: str, note: str, detections: Mapping[Sample, Detections], classes: Sequence[str], row_count: int
) -> list[Gallery]:
    """A gallery of the first images of `detections` with their boxes, or nothing if there are none."""
    samples = {sample.path: sample for sample in detections}
    figures = []
    for path, pixels in islice(read_available_images(samples), row_count * _GALLERY_COLUMNS):
        drawn = detections[samples[path]]
        thumbnail = drawing.draw_thumbnail(pixels, drawn.boxes, drawn.names, classes, drawn.scores)
        figures.append(Figure.from_pixels(thumbnail, get_original_name(samples[path])))
    return [Gallery(title, figures, _GALLERY_COLUMNS, note)] if figures else []


def _select_examples(evaluation: Evaluation | None, classes: Sequence[str]) -> dict[Sample, Detections]:
    """The shuffled images of `evaluation` that show one of `classes`, with their detections of those."""
    by_sample = dict(zip(evaluation.samples, evaluation.detections, strict=True)) if evaluation else {}
    samples = shuffle_by_name([each for each in by_sample if not each.present_classes.isdisjoint(classes)])
    examples = {}
    for sample in samples:
        detections = by_sample[sample]
        examples[sample] = detections[
            (detections.scores >= DEFAULT_CONF) & make_class_mask(detections.names, classes)
        ]
    return examples


def make_sections(
    evaluation: ExtensionEvaluation, verdict: Sequence[str], notes: Sequence[str], protocol: str
) -> list[Section]:
    """The report of `evaluation` under `protocol`: the `verdict`, examples, and a table with `notes`."""
    classes = evaluation.new_class_names
    caption = f"The detections of `predict` at confidence {DEFAULT_CONF}, in randomly chosen images."
    examples = _select_examples(evaluation.evaluation, classes)
    galleries = _make_gallery("The new classes in their own scenes", caption, examples, classes, row_count=1)
    if transplant := evaluation.transplant:
        galleries += _make_gallery(
            f"The new classes in {'generated' if transplant.is_generated else 'the old'} scenes",
            f"{transplant.description} {caption}",
            _select_examples(transplant.evaluation, classes),
            classes,
            row_count=2,
        )
    unlabelled_galleries = _make_gallery(
        "Old images to label", "The boxes are model-labelled.", evaluation.unlabelled, classes, row_count=3
    )
    table = _make_change_table(evaluation, notes, protocol)
    return [Paragraph("Verdict", "\n".join(verdict)), *galleries, table, *unlabelled_galleries]
