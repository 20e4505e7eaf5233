"""Line and scatter plots as SVG documents."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

_MAX_LEGEND_ENTRIES = 12
# Text is not converted to paths, so that the browser's fonts render class names in any script.
_STYLE: Any = {"svg.fonttype": "none", "text.parse_math": False, "font.size": 9, "font.family": "sans-serif"}
_LEGEND_OPTIONS: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}


@contextmanager
def _open_axes(x_label: str, y_label: str, svg: io.BytesIO) -> Iterator[Axes]:
    """Yield axes with a right margin for the legend, and write their figure to `svg` on exit."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = Figure((6.4, 3.2))
        axes = figure.add_axes((0.1, 0.14, 0.62, 0.82), xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.92")
        yield axes
        figure.savefig(svg, format="svg", metadata={"Date": None})


def plot_lines(
    lines: Mapping[str, tuple[Any, Any]], x_label: str, y_label: str, has_unit_axes: bool = False
) -> bytes:
    """Return a line plot as SVG.

    Args:
        lines: The x values and y values of each line, by name. With more than `_MAX_LEGEND_ENTRIES` lines,
            all but the first are grey and have no legend entry.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
        has_unit_axes: Whether both axes range from 0 to 1. Otherwise the x axis has integer ticks.
    """
    with _open_axes(x_label, y_label, svg := io.BytesIO()) as axes:
        exceeds_legend = len(lines) > _MAX_LEGEND_ENTRIES
        handles = {}
        for index, (name, (xs, ys)) in enumerate(lines.items()):
            if exceeds_legend and index:
                axes.plot(xs, ys, color="0.8", linewidth=0.7, zorder=1)
            else:
                marker = "o" if len(xs) < 12 else ""
                line_style = "-" if index < 10 else "--"  # The colour cycle has ten entries.
                (handles[name],) = axes.plot(xs, ys, line_style, linewidth=1.4, marker=marker, markersize=3)
        if has_unit_axes:
            axes.set(xlim=(0, 1), ylim=(0, 1.02))
        else:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.set_ylim(bottom=0)
        axes.legend(handles.values(), [f" {name}" for name in handles], **_LEGEND_OPTIONS)
    return svg.getvalue()


def plot_points(points: Mapping[str, tuple[float, float]], x_label: str, y_label: str) -> bytes:
    """Return a scatter plot of the named (x, y) `points` as SVG, on axes `x_label` and `y_label`."""
    with _open_axes(x_label, y_label, svg := io.BytesIO()) as axes:
        for (name, point), marker in zip(points.items(), cycle("osD^v"), strict=False):
            axes.plot(*point, marker, markersize=7, label=name)
        axes.margins(0.2)
        # The x axis starts at 0, so that distances along it are proportional to the values.
        axes.set_xlim(0, 1.1 * max(point[0] for point in points.values()))
        axes.legend(**_LEGEND_OPTIONS)
    return svg.getvalue()
