"""The report's sections on one evaluation: curves, a confusion matrix and the worst errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolore.datasets import drawing
from yolore.datasets.readable import read_available_images
from yolore.evaluation.matching import MatchResult
from yolore.evaluation.operating_point import DEFAULT_CONF, ConfusionEntry, list_confusion_entries
from yolore.evaluation.scoring import Evaluation
from yolore.report.page import ConfusionMatrix, Figure, Gallery, Section
from yolore.report.plots import plot_lines
from yolore.structures.box_arrays import compute_area
from yolore.structures.samples import Array

_MAX_ERROR_IMAGES = 8
_MAX_MATRIX_CLASSES = 30
_CURVE_POINT_COUNT = 400


class _PrecisionRecallCurve(NamedTuple):
    conf: Array
    recall: Array
    precision: Array


def _compute_curve(matches: MatchResult, class_name: str | None) -> _PrecisionRecallCurve:
    """Return the subsampled curve of `class_name`, or of all classes if that is None."""
    scores, true_positives, false_positives = matches.compute_cumulative_counts(class_name)
    object_count = matches.object_counts[class_name] if class_name else matches.object_counts.total()
    indices = (
        np.unique(np.geomspace(1, len(scores), _CURVE_POINT_COUNT).astype(int)) - 1
        if len(scores)
        else slice(0)
    )
    precision = true_positives / (true_positives + false_positives)
    return _PrecisionRecallCurve(scores[indices], true_positives[indices] / object_count, precision[indices])


def _make_curve_gallery(evaluation: Evaluation) -> Gallery:
    overall = _compute_curve(evaluation.matches, None)
    curves = {"all classes": overall} | {
        name: _compute_curve(evaluation.matches, name) for name in evaluation.classes
    }
    recall_lines = {name: (curve.recall, curve.precision) for name, curve in curves.items()}
    f1 = 2 * overall.recall * overall.precision / np.maximum(overall.recall + overall.precision, 1e-9)
    confidence_lines = {
        "precision": (overall.conf, overall.precision),
        "recall": (overall.conf, overall.recall),
        "F1": (overall.conf, f1),
    }
    figures = [
        Figure.from_svg(plot_lines(recall_lines, "recall", "precision", has_unit_axes=True)),
        Figure.from_svg(plot_lines(confidence_lines, "confidence", "", has_unit_axes=True)),
    ]
    note = "There are no true positives."
    if suggested_conf := evaluation.metrics.suggested_conf:
        note = f"At IoU 0.5. F1 is highest at confidence {suggested_conf:.2f}, the suggested threshold."
    return Gallery("Precision and recall", figures, 2, note)


def _make_confusion_matrix(entries: Sequence[ConfusionEntry], conf: float) -> ConfusionMatrix:
    pairs = [(entry.true_class, entry.predicted_class) for entry in entries]
    pair_counts = Counter(pairs)
    class_counts = Counter(name for pair in pairs for name in pair if name)
    classes = sorted(name for name, _ in class_counts.most_common(_MAX_MATRIX_CLASSES))
    keys: list[str | None] = [*classes, None]
    note = f"At confidence {conf:.2f}. Rows are the labels, and columns the detections."
    if len(class_counts) > len(classes):
        note += f" The {len(classes)} most frequent classes are shown."
    matrix = [[pair_counts[true_class, predicted_class] for predicted_class in keys] for true_class in keys]
    return ConfusionMatrix("Confusion matrix", [*classes, "background"], matrix, note)


def _make_error_galleries(title: str, note: str, entries: Iterable[ConfusionEntry]) -> list[Gallery]:
    """Return a gallery of the first `entries`, at most one per image, or no gallery if there are none."""
    entry_by_path: dict[Path, ConfusionEntry] = {}
    for entry in entries:
        entry_by_path.setdefault(entry.sample.path, entry)
    figures = []
    for path, pixels in islice(read_available_images(entry_by_path), _MAX_ERROR_IMAGES):
        entry = entry_by_path[path]
        names = [entry.predicted_class or entry.true_class or ""]
        scores = np.array([entry.score]) if entry.predicted_class else None
        caption = path.name
        if entry.predicted_class and entry.true_class:
            caption += f": labelled {entry.true_class}"
        thumbnail = drawing.draw_thumbnail(pixels, entry.box[None], names, names, scores)
        figures.append(Figure.from_pixels(thumbnail, caption))
    return [Gallery(title, figures, 4, note)] if figures else []


def make_evaluation_sections(evaluation: Evaluation | None, with_images: bool = True) -> list[Section]:
    """Return the curves and confusion matrix of `evaluation`, and its worst errors if `with_images`."""
    if evaluation is None:
        return []
    conf = evaluation.metrics.suggested_conf or DEFAULT_CONF
    entries = list_confusion_entries(evaluation.samples, evaluation.detections, conf)
    sections: list[Section] = [_make_curve_gallery(evaluation), _make_confusion_matrix(entries, conf)]
    if with_images:
        false_negatives = [entry for entry in entries if entry.predicted_class is None]
        false_negatives.sort(key=lambda entry: -compute_area(entry.box) / np.prod(entry.sample.size))
        false_positives = [
            entry for entry in entries if entry.predicted_class not in (None, entry.true_class)
        ]
        false_positives.sort(key=lambda entry: -entry.score)
        sections += _make_error_galleries(
            "Worst false negatives", "The largest objects with no detection.", false_negatives
        )
        sections += _make_error_galleries(
            "Worst false positives", "The incorrect detections with the highest confidence.", false_positives
        )
    return sections
