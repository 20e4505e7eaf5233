"""The report's sections on a model and on how it was trained."""

from contextlib import suppress
from dataclasses import replace

import torch

from yolore.datasets import drawing
from yolore.datasets.dataset import shuffle_by_name
from yolore.models.detector import Detector
from yolore.report.page import Figure, Gallery, Section
from yolore.report.plots import plot_lines
from yolore.structures.samples import Array
from yolore.training.data.sampler import MosaicBatchSampler
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.utils.errors import YoloreError
from yolore.utils.privacy import strip_directories

_PREVIEW_BATCH_SIZE = 8


def _render_training_batch(stage: Stage) -> Array:
    """Return a contact sheet of one batch of `stage`, with its augmentation and labels."""
    data = stage.data
    replay = data.replay and replace(
        data.replay, samples=shuffle_by_name(data.replay.samples)[:_PREVIEW_BATCH_SIZE]
    )
    classes = stage.student.names_by_head[stage.head_index]
    sampler = MosaicBatchSampler(
        shuffle_by_name(data.samples)[: 2 * _PREVIEW_BATCH_SIZE],
        replay,
        classes,
        _PREVIEW_BATCH_SIZE,
        stage.student.preprocessing,
        stage.config.augmentation,
        (0,),
        torch.device("cpu"),
        pasted_classes=data.pasted_classes,
    )
    batch = sampler.render_batch(sampler.sample_epoch_order(0, 2), 0)
    thumbnails = []
    for index, image in enumerate((255 * batch.images.flip(1).permute(0, 2, 3, 1)).byte().numpy()):
        is_in_image = batch.is_valid & (batch.image_indices == index)
        names = [classes[label] for label in batch.labels[is_in_image]]
        thumbnails.append(drawing.draw_thumbnail(image, batch.boxes[is_in_image].numpy(), names, classes))
    return drawing.make_contact_sheet(thumbnails)


def make_training_sections(result: StageResult) -> list[Section]:
    """Return the training curves of `result`, and a preview of one training batch."""
    epochs, stage = result.epochs, result.stage
    epoch_numbers = [epoch.number for epoch in epochs]
    losses = {name: (epoch_numbers, [epoch.losses[name] for epoch in epochs]) for name in epochs[0].losses}
    plots = [plot_lines(losses, "epoch", "loss")]
    scores = {epoch.number: 100 * epoch.map50 for epoch in epochs if epoch.map50 is not None}
    if len(scores) > 1:
        plots.append(plot_lines({"validation": (list(scores), list(scores.values()))}, "epoch", "mAP50"))
    else:
        learning_rates = [1000 * epoch.lr for epoch in epochs]
        plots.append(plot_lines({"learning rate": (epoch_numbers, learning_rates)}, "epoch", "rate x 1,000"))
    config, image_count = stage.config, len(stage.data.samples)
    note = f"{len(epochs)} epochs of {image_count:,} images, batch {config.batch_size}, {config.optimizer}."
    sections: list[Section] = [Gallery("Training", list(map(Figure.from_svg, plots)), 2, note)]
    with suppress(YoloreError):  # The images were deleted during the run, and the sampler has logged them.
        sections.append(Gallery("A training batch", [Figure.from_pixels(_render_training_batch(stage))], 1))
    return sections


def describe_detector(detector: Detector) -> str:
    """Return one line on the architecture and size of `detector`, and on the origins of its weights."""
    name = detector.architecture.name
    if detector.architecture.backbone:
        name += f" on {detector.architecture.backbone}"
    parameter_count, imgsz = detector.parameter_count, detector.preprocessing.imgsz
    text = f"{name}: {len(detector.names)} classes, {parameter_count / 1e6:.2f}M parameters, {imgsz} px."
    origins = [
        f"{strip_directories(origin.source)} ({origin.licence or 'no licence stated'})"
        for origin in detector.origins
    ]
    return f"{text} Made from {', '.join(origins)}." if origins else text
