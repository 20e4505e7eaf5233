"""The two kinds of teacher model, and the pseudo-labels that each provides."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch

from yolore.inference.predictor import Predictor
from yolore.models.detector import Detector, Origin
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample
from yolore.teachers.pseudo_labels import PseudoLabelConfig, add_pseudo_labels, annotate_samples

TeacherModel = Detector | Predictor
"""A `Detector` provides boxes and dense outputs. A `Predictor`, such as an ONNX file's, only boxes."""


def make_teacher_predictor(teacher: TeacherModel, device: torch.device) -> Predictor:
    """Return a predictor for `teacher`. A `Detector` runs on `device`, and a `Predictor` keeps its own."""
    return create_predictor(teacher, device) if isinstance(teacher, Detector) else teacher


def read_onnx_origins(path: Path) -> list[Origin]:
    """Return the origins in the metadata of the ONNX file at `path`, or else the file and its licence."""
    import onnx  # Slow to import, and other teachers do not need it.

    entries = onnx.load(path, "protobuf", load_external_data=False).metadata_props
    metadata = {entry.key: entry.value for entry in entries}
    stored_origins = json.loads(metadata.get("yolore", "{}")).get("origins", [])
    origins = [Origin(each["source"], each["licence"]) for each in stored_origins]
    return origins or [Origin(path.name, metadata.get("license"))]


def add_teacher_labels(
    teachers: Sequence[TeacherModel],
    samples: Sequence[Sample],
    classes: Sequence[str],
    device: torch.device,
    config: PseudoLabelConfig,
) -> list[Sample]:
    """Add each teacher's pseudo-labels where an image is not annotated for one of its classes.

    Args:
        teachers: The models. If several have a class, the first one that labels it in an image has priority.
        samples: The images.
        classes: The classes to label.
        device: The device on which a `Detector` runs.
        config: The thresholds.
    """
    samples = list(samples)
    for teacher in teachers:
        shared_classes = frozenset(teacher.names).intersection(classes)
        # A `Detector`'s dense scores supervise the background, so its classes are not marked as annotated.
        add_labels = add_pseudo_labels if isinstance(teacher, Detector) else annotate_samples
        samples = add_labels(samples, make_teacher_predictor(teacher, device), shared_classes, config)
    return samples
