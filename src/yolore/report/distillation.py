"""The report's section on the accuracy and latency of a student and its teachers."""

from collections.abc import Sequence

from yolore.report.page import Figure, Gallery, Section
from yolore.report.plots import plot_points
from yolore.report.tables import Row


def make_latency_sections(rows: Sequence[Row], device: str) -> list[Section]:
    """Plot AP against latency on `device` for the comparison `rows`. Returns no section if none has an AP."""
    scored_rows = [row for row in rows if "map50" in row]
    if not scored_rows:
        return []
    figures = []
    for key, metric_name in ("map50", "AP50"), ("map", "AP50-95"):
        points = {row["role"]: (row["latency_ms"], 100 * row[key]) for row in scored_rows}
        figures.append(Figure.from_svg(plot_points(points, "latency (ms)", metric_name)))
    note = f"Latency is the network's time for one square image, measured on {device} with one thread."
    return [Gallery("Accuracy against latency", figures, 2, note)]
