"""The `demo` command."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from yolore.api.commands import define_command
from yolore.api.extend import extend
from yolore.api.model import Model
from yolore.api.options.training import DemoOptions
from yolore.api.results.training import DemoResult, DemoRow
from yolore.api.runs import directories
from yolore.api.train import train
from yolore.datasets import drawing
from yolore.datasets.images import write_image
from yolore.datasets.synthetic import generate_scene, write_synthetic_dataset
from yolore.evaluation.scoring import compute_mean_ap
from yolore.report.tables import format_percent
from yolore.structures.samples import Array
from yolore.utils.console import Table, log

_OLD_CLASSES, _NEW_CLASSES = ["disc", "square", "triangle"], ["star", "diamond"]
_IMAGE_SIZE = 64


def _draw_comparison(models: Mapping[str, Model], device: str | int | None, seed: int) -> Array:
    """Return a new image with old and new shapes, once with the detections of each of `models`."""
    pixels, _ = generate_scene(
        np.random.default_rng([seed, 1]), [*_OLD_CLASSES[::2], *_NEW_CLASSES], drawing.CELL_SIZE
    )
    annotated_images = [
        model.predict(pixels, conf=0.4, iou=0.5, device=device)[0].plot() for model in models.values()
    ]
    sheet = np.pad(
        drawing.make_contact_sheet(annotated_images, len(annotated_images)),
        ((30, 0), (0, 0), (0, 0)),
        constant_values=255,
    )
    for index, title in enumerate(models):
        text_origin = index * sheet.shape[1] // len(models) + 6, 21
        cv2.putText(sheet, title, text_origin, cv2.FONT_HERSHEY_SIMPLEX, 0.6, (0, 0, 0), 1, cv2.LINE_AA)
    return sheet


@define_command(DemoOptions)
def demo(options: DemoOptions) -> DemoResult:
    """Compare fine-tuning with `extend` on generated images. The keywords are the fields of `options`."""
    output_names = "data", "before", "finetune", "extend", "demo.png"
    directory = directories.claim_directory(options.out, "demo", output_names)
    old_data = write_synthetic_dataset(
        directory / "data" / "old", _OLD_CLASSES, 96, 32, _IMAGE_SIZE, 2 * options.seed
    )
    new_data = write_synthetic_dataset(
        directory / "data" / "new", _NEW_CLASSES, 64, 32, _IMAGE_SIZE, 2 * options.seed + 1
    )
    common_options: dict[str, Any] = {"device": options.device, "seed": options.seed, "memory": 96}

    log(f"\n1. A detector learns {', '.join(_OLD_CLASSES)}")
    base_run = train(
        model="yolov8n",
        data=old_data,
        imgsz=_IMAGE_SIZE,
        epochs=20,
        scale=0.5,
        out=directory / "before",
        **common_options,
    )
    common_options |= {"model": base_run.model, "data": new_data, "old_data": old_data, "epochs": 12}
    log(f"\n2. Fine-tuning adds {', '.join(_NEW_CLASSES)}")
    finetune_run = extend(method="finetune", out=directory / "finetune", **common_options)
    log("\n3. `extend` adds them")
    extend_run = extend(out=directory / "extend", **common_options)

    runs = {"before": base_run, "fine-tuning": finetune_run, "yolore extend": extend_run}
    rows = []
    for title, run in runs.items():
        assert run.metrics is not None
        old_map50, new_map50 = (compute_mean_ap(run.metrics, names) for names in (_OLD_CLASSES, _NEW_CLASSES))
        rows.append(DemoRow(model=title, old=old_map50, new=new_map50))
    table = Table(
        "Forgetting (mAP50; COCO, 101-point)",
        ("Model", "Old classes", "New classes"),
        [(row.model, format_percent(row.old), format_percent(row.new)) for row in rows],
    )
    log(table.render_for_terminal())
    models = {title: run.model for title, run in runs.items()}
    write_image(directory / "demo.png", _draw_comparison(models, options.device, options.seed))
    log(f"Image: {directory / 'demo.png'}")
    return DemoResult(results=rows, protocol="coco", folder=directory)
