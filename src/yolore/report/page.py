"""`report.html`: a self-contained page with no external resources."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from yolore.datasets.images import encode_image
from yolore.structures.samples import Array
from yolore.utils.console import Paragraph, Table
from yolore.utils.files import write_bytes

REPORT_FILE_NAME = "report.html"


class Figure(NamedTuple):
    """An image that is embedded in the page."""

    data_uri: str
    caption: str

    @staticmethod
    def from_svg(content: bytes, caption: str = "") -> "Figure":
        """Embed the SVG document `content`, with `caption`."""
        return Figure(f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}", caption)

    @staticmethod
    def from_pixels(pixels: Array, caption: str = "") -> "Figure":
        """Embed `pixels`, (H, W, 3) BGR, as a JPEG with `caption`."""
        content = encode_image(pixels, ".jpg")
        return Figure(f"data:image/jpeg;base64,{base64.b64encode(content).decode()}", caption)


@dataclass(frozen=True)
class Gallery:
    """A section with a grid of figures."""

    title: str
    figures: Sequence[Figure]
    column_count: int
    note: str = ""


@dataclass(frozen=True)
class ConfusionMatrix:
    """A section with `counts[i][j]` objects of class `names[i]` that were predicted as `names[j]`."""

    title: str
    names: Sequence[str]
    counts: Sequence[Sequence[int]]
    note: str


Section = Paragraph | Table | Gallery | ConfusionMatrix


def write_report_page(
    output_directory: Path,
    title: str,
    subtitle: str,
    sections: Sequence[Section],
    settings: Mapping[str, Any],
) -> None:
    """Write `report.html`.

    Args:
        output_directory: The directory to write it in.
        title: The page's heading.
        subtitle: The line below the heading.
        sections: The content, in order.
        settings: The run's options, listed at the end. None and empty lists are omitted.
    """
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    settings = {
        name: value for name, value in settings.items() if value is not None and value not in ([], ())
    }
    template = environment.get_template("page.html")
    html = template.render(title=title, subtitle=subtitle, sections=sections, settings=settings)
    write_bytes(output_directory / REPORT_FILE_NAME, html.encode(errors="replace"))
