"""The tables and curves of `scenario`."""

from collections.abc import Sequence

from yolore.report.page import Figure, Gallery, Section
from yolore.report.plots import plot_lines
from yolore.report.tables import Row, format_percent
from yolore.utils.console import Table


def _group_by_scenario(results: Sequence[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in results:
        groups.setdefault(row["tasks"], []).append(row)
    return groups


def make_result_tables(results: Sequence[Row], metric: str) -> list[Table]:
    """Tabulate `results` by scenario, as in Tables 1 to 3 of "Teach YOLO to Remember".

    `results` has one row for each scenario and method. `metric` names the score in the titles.
    """
    tables = []
    for scenario, rows in _group_by_scenario(results).items():
        columns = {"old": "Old", "new": "New", "all": "All"}
        note = "After the last task: the first task's classes, the later tasks' classes, and all."
        if rows[0]["all_deviation"] is not None:
            columns["all_deviation"] = "Deviation"
        if len(rows[0]["curve"]) > 2:
            columns |= {"old_by_task": "Old by task", "new_by_task": "New by task"}
            note += " By task: the earlier classes and the task's classes, averaged over the later tasks."
        cells = [(row["method"], *(format_percent(row[key]) for key in columns)) for row in rows]
        bar_lengths = [row["all"] for row in rows]
        tables.append(
            Table(f"{scenario} ({metric})", ("Method", *columns.values()), cells, note, bar_lengths)
        )
    return tables


def _make_forgetting_table(scenario: str, rows: Sequence[Row]) -> Table:
    return Table(
        f"{scenario}: forgetting by class",
        ("Class", *(row["method"] for row in rows)),
        [
            (name, *(format_percent(row["forgetting"][name]) for row in rows))
            for name in rows[0]["forgetting"]
        ],
        "The points of AP that a class lost between the end of its task and the end of the last task.",
    )


def make_scenario_sections(results: Sequence[Row], metric: str) -> list[Section]:
    """Return the report's tables and curves for `results`. `metric` names the score."""
    rows_by_scenario = _group_by_scenario(results)
    figures = []
    for scenario, rows in rows_by_scenario.items():
        lines = {
            row["method"]: (range(1, len(row["curve"]) + 1), [100 * score for score in row["curve"]])
            for row in rows
        }
        figures.append(Figure.from_svg(plot_lines(lines, "task", metric.partition(",")[0]), scenario))
    return [
        *make_result_tables(results, metric),
        Gallery("The classes seen so far, after each task", figures, 2),
        *(_make_forgetting_table(scenario, rows) for scenario, rows in rows_by_scenario.items()),
    ]
