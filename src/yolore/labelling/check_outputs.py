"""The outputs of `check`: counts, the lists of problems and findings, and contact sheets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from yolore.datasets import drawing
from yolore.datasets.dataset import ROUTINE_PROBLEM_KINDS, Dataset, shuffle_by_name
from yolore.datasets.images import compute_fitted_size, get_image_size, read_image, resize_image, write_image
from yolore.labelling.findings import Finding
from yolore.structures.box_arrays import compute_intersection
from yolore.structures.samples import Array, Sample
from yolore.utils.console import Table, log
from yolore.utils.files import write_csv

_CONTACT_SHEET_FILE, _PROBLEMS_FILE, _FINDINGS_FILE = "contact-sheet.jpg", "problems.csv", "findings.csv"
_FINDING_SHEET_PATTERN = "findings-*.jpg"
OUTPUT_PATTERNS = _CONTACT_SHEET_FILE, _PROBLEMS_FILE, _FINDINGS_FILE, _FINDING_SHEET_PATTERN
_IMAGES_PER_SHEET = 24
_SHEET_COLUMN_COUNT = 6
_MAX_FINDING_SHEETS = 5
_MAX_LOGGED_PROBLEMS, _MAX_LOGGED_FINDINGS = 50, 10
_CROP_MARGIN_RATIO = 1.0
"""The margin on each side of a finding's crop, relative to the longer side of its box."""
_CAPTION_HEIGHT = 34


def count_split(samples: Sequence[Sample]) -> dict[str, Any]:
    """Count the images and boxes of `samples`, as `check --json` prints them for a split."""
    class_counts = Counter(name for sample in samples for name in sample.objects["name"])
    return {
        "images": len(samples),
        "background": sum(not len(sample.objects) for sample in samples),
        "boxes": class_counts.total(),
        "ignored": class_counts.total() - sum(len(sample.targets) for sample in samples),
        "classes": dict(class_counts),
    }


def make_counts_table(classes: Sequence[str], counts_by_split: Mapping[str, Mapping[str, Any]]) -> Table:
    """Tabulate `counts_by_split`, from `count_split`: the totals, then the boxes of each of `classes`."""
    titles = {
        "images": "images",
        "background": "of them background",
        "boxes": "boxes",
        "ignored": "of them crowd or difficult",
    }
    columns = counts_by_split.values()
    rows = [(title, *(f"{counts[key]:,}" for counts in columns)) for key, title in titles.items()]
    rows += [(name, *(f"{counts['classes'].get(name, 0):,}" for counts in columns)) for name in classes]
    return Table("Counts", ("", *counts_by_split), rows)


def write_problems(dataset: Dataset, output_directory: Path) -> None:
    """Write the problems of `dataset` to `output_directory`, and log the first ones, routine kinds last."""
    sorted_problems = sorted(dataset.problems, key=lambda problem: problem.kind in ROUTINE_PROBLEM_KINDS)
    for problem in sorted_problems[:_MAX_LOGGED_PROBLEMS]:
        log(str(problem))
    rows = ((problem.file, problem.line, problem.kind, problem.detail) for problem in dataset.problems)
    write_csv(output_directory / _PROBLEMS_FILE, ("file", "line", "kind", "detail"), rows)
    log(f"All {len(dataset.problems):,} problems: {output_directory / _PROBLEMS_FILE}")


def write_contact_sheet(dataset: Dataset, output_directory: Path) -> None:
    """Write a pseudo-random sample of the images of `dataset`, with their labels, to `output_directory`."""
    thumbnails = [
        drawing.draw_thumbnail(
            read_image(sample.path), sample.objects["box"], sample.objects["name"], dataset.classes
        )
        for sample in shuffle_by_name(dataset.get_split("all"))[:_IMAGES_PER_SHEET]
    ]
    if thumbnails:
        path = output_directory / _CONTACT_SHEET_FILE
        write_image(path, drawing.make_contact_sheet(thumbnails, _SHEET_COLUMN_COUNT))
        log(f"Contact sheet: {path}")


def _draw_finding(finding: Finding, rank: int, classes: Sequence[str]) -> Array:
    """Return a contact sheet's cell: `finding` in red among the nearby labels, and a caption with `rank`."""
    pixels = read_image(finding.sample.path)
    box = np.array(finding.box)
    margin = max(_CROP_MARGIN_RATIO * (box[2:] - box[:2]).max(), 32)
    left, top = np.maximum(box[:2] - margin, 0).astype(int)
    right, bottom = np.ceil(box[2:] + margin).astype(int)
    crop = pixels[top:bottom, left:right]
    size = compute_fitted_size(get_image_size(crop), drawing.CELL_SIZE - _CAPTION_HEIGHT)
    scale = np.tile(np.divide(size, get_image_size(crop)), 2)
    origin = np.array([left, top, left, top])
    objects = finding.sample.objects
    objects = objects[compute_intersection(objects["box"], np.array([left, top, right, bottom])) > 0]
    annotated_crop = drawing.draw_boxes(
        resize_image(crop, size), (objects["box"] - origin) * scale, objects["name"], classes
    )
    x1, y1, x2, y2 = ((box - origin) * scale).round().astype(int).tolist()
    cv2.rectangle(annotated_crop, (x1 - 2, y1 - 2), (x2 + 2, y2 + 2), (0, 0, 255), 2)

    cell = np.full((drawing.CELL_SIZE, drawing.CELL_SIZE, 3), 255, np.uint8)
    cell[: size[1], : size[0]] = annotated_crop
    class_text = finding.predicted_class or finding.labelled_class
    if finding.kind == "wrong class":
        class_text = f"{finding.labelled_class}, seen as {finding.predicted_class}"
    lines = f"{rank}. {finding.kind}: {class_text}", finding.sample.path.name[-38:]
    for baseline, text in zip((drawing.CELL_SIZE - 20, drawing.CELL_SIZE - 6), lines, strict=True):
        cv2.putText(cell, text, (2, baseline), cv2.FONT_HERSHEY_SIMPLEX, 0.42, (0, 0, 0), 1, cv2.LINE_AA)
    return cell


def _make_findings_table(findings: Sequence[Finding]) -> Table:
    rows = [
        (
            finding.sample.path.name,
            finding.kind,
            finding.predicted_class or "-",
            finding.labelled_class or "-",
            f"{finding.score:.2f}",
        )
        for finding in findings
    ]
    return Table("Probable label errors", ("image", "finding", "model", "label", "score"), rows)


def write_findings(findings: Sequence[Finding], classes: Sequence[str], output_directory: Path) -> None:
    """Write the ranked `findings` to `output_directory`, and draw and log the first ones.

    `classes` are the data set's, whose order sets the colours of the boxes.
    """
    rows = (
        (
            *(rank, str(finding.sample.path), finding.kind, round(finding.score, 3)),
            *(finding.predicted_class, finding.labelled_class),
            *(round(value, 1) for value in finding.box),
        )
        for rank, finding in enumerate(findings, 1)
    )
    header = "rank", "file", "kind", "score", "name", "label", "x1", "y1", "x2", "y2"
    write_csv(output_directory / _FINDINGS_FILE, header, rows)
    drawn_findings = findings[: _MAX_FINDING_SHEETS * _IMAGES_PER_SHEET]
    cells = [_draw_finding(finding, rank, classes) for rank, finding in enumerate(drawn_findings, 1)]
    for sheet_number, sheet_cells in enumerate(batched(cells, _IMAGES_PER_SHEET), 1):
        sheet = drawing.make_contact_sheet(sheet_cells, _SHEET_COLUMN_COUNT)
        write_image(output_directory / f"findings-{sheet_number}.jpg", sheet)
    if findings:
        log(_make_findings_table(findings[:_MAX_LOGGED_FINDINGS]).render_for_terminal())
        log(f"Images of the first {len(cells):,}: {output_directory / _FINDING_SHEET_PATTERN}")
    log(f"All {len(findings):,} findings: {output_directory / _FINDINGS_FILE}")
