"""Tables for both the terminal and the report. Scores are formatted in percent."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from yolore.evaluation.ap import PROTOCOLS
from yolore.evaluation.metrics import ClassMetrics
from yolore.evaluation.scoring import Evaluation
from yolore.utils.console import Table

Row = Mapping[str, Any]
"""One record of a command's JSON result."""
NO_VALUE = "-"
AGREEMENT_NOTE = (
    "Agreement is the fraction of the earlier model's confident detections that the new model reproduces. "
    "It needs no labels, and does not measure whether those detections are correct."
)


def format_percent(value: float | None, sign: str = "") -> str:
    """Format the fraction `value` in percent, with no % symbol. `sign` is the format's sign option."""
    return NO_VALUE if value is None else f"{100 * value:{sign}.1f}"


def format_interval(interval: Sequence[float] | None) -> str:
    """Format `interval` in whole percent, rounded outwards so that it contains the exact interval."""
    if not interval:
        return NO_VALUE
    return f"{math.floor(100 * interval[0] + 1e-9)}-{math.ceil(100 * interval[1] - 1e-9)}"


def format_agreement(counts: Sequence[int] | None) -> str:
    """Format `counts`, the numbers of reproduced detections and of reference detections."""
    return f"{100 * counts[0] / counts[1]:.0f}% of {counts[1]:,}" if counts else NO_VALUE


def _format_count(count: int | None) -> str:
    return NO_VALUE if count is None else f"{count:,}"


def make_score_tables(evaluation: Evaluation | None, conf: float | None = None) -> list[Table]:
    """Return one table of AP by class, or none if `evaluation` is None.

    `conf` overrides the confidence threshold of the counts in the table's note.
    """
    if evaluation is None:
        return []
    metrics = evaluation.metrics
    point = evaluation.compute_operating_point(conf) if conf else metrics
    overall = ClassMetrics(
        ap50=metrics.map50, ap=metrics.map, objects=evaluation.matches.object_counts.total()
    )
    entries = [("all classes", overall), *metrics.classes.items()]
    note = (
        f"At confidence {point.conf:g}: {point.tp:,} true and {point.fp:,} false positives, "
        f"precision {format_percent(point.precision)}%, recall {format_percent(point.recall)}%."
    )
    if metrics.suggested_conf:
        note += f" Suggested confidence, for the best F1: {metrics.suggested_conf:.2f}."
    return [
        Table(
            f"AP on {metrics.images:,} images ({PROTOCOLS[evaluation.protocol]})",
            ("Class", "Objects", "AP50", "AP50-95"),
            [
                (name, f"{scores.objects:,}", format_percent(scores.ap50), format_percent(scores.ap))
                for name, scores in entries
            ],
            note,
            [scores.ap50 for _, scores in entries],
        )
    ]


def make_agreement_table(
    counts_by_class: Mapping[str, Sequence[int]], reference: str = "the teacher"
) -> Table:
    """Tabulate `counts_by_class`, as `format_agreement` takes them. `reference` names the other model."""
    rows = [(name, format_agreement(counts)) for name, counts in sorted(counts_by_class.items())]
    return Table(f"Agreement with {reference}", ("Class", "Agreement"), rows, AGREEMENT_NOTE)


def make_comparison_table(rows: Sequence[Row]) -> Table:
    """Tabulate the accuracy, size and latency of the models in `rows`, the comparison of `distill`."""
    scored_row = next((row for row in rows if "map50" in row), None)
    note = "; ".join(f"{row['role']}: {row['architecture']} at {row['imgsz']} px" for row in rows)
    note = f"{note[0].upper()}{note[1:]}."
    if scored_row:
        recall, classes = format_percent(scored_row["equal_recall"]), scored_row["classes"]
        note += f" TP and FP are at confidence 0.25. The equal recall is {recall}%."
        if all(row.get("classes") == classes for row in rows):
            note += f" All are scored on the same {len(classes)} classes, which the teacher knows."
        else:
            note += " Each teacher is scored on its own classes, and the student on those of all teachers."
    return Table(
        "Side by side" + (f" ({PROTOCOLS[scored_row['protocol']]})" if scored_row else ""),
        ("Model", "AP50", "AP", "TP", "FP", "FP at equal recall", "Params", "ms"),
        [
            (
                row["role"],
                *(format_percent(row.get(key)) for key in ("map50", "map")),
                *(_format_count(row.get(key)) for key in ("tp", "fp", "fp_at_equal_recall")),
                f"{row['parameters'] / 1e6:.2f}M" if row["parameters"] else NO_VALUE,
                f"{row['latency_ms']:.1f}",
            )
            for row in rows
        ],
        note,
        [row.get("map50") for row in rows],
    )


def make_quantisation_table(rows: Sequence[Row]) -> Table:
    """Tabulate the accuracy, size and latency of the float32 and INT8 files in `rows`."""
    return Table(
        "Before and after" + (f" ({PROTOCOLS[rows[0]['protocol']]})" if "protocol" in rows[0] else ""),
        ("File", "AP50", "AP", "MB", "ms"),
        [
            (
                row["role"],
                *(format_percent(row.get(key)) for key in ("map50", "map")),
                *(f"{row[key]:.1f}" for key in ("megabytes", "latency_ms")),
            )
            for row in rows
        ],
        "Latency is for one square image, in ONNX Runtime on one thread of this CPU.",
    )
