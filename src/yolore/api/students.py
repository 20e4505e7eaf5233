"""Building the detector that a run starts from."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from yolore.api.model import load, resolve_preprocessing
from yolore.api.options.training import NewModelOptions
from yolore.formats import initialization
from yolore.formats.sources import OFFICIAL_WEIGHTS
from yolore.models.detector import Detector
from yolore.models.families import get_families_by_model_name
from yolore.utils.errors import YoloreError, format_option, get_choice

DEFAULT_BACKBONE = "mobilenetv4_conv_small"


def build_detector(options: NewModelOptions, classes: Sequence[str]) -> Detector:
    """Build a detector for `classes` from the `model`, `backbone` and `weights` of `options`."""
    model, backbone = options.model, options.backbone
    if model is None:
        model, backbone = "yolov8n", backbone or (None if options.weights else DEFAULT_BACKBONE)
    if os.fspath(model) not in get_families_by_model_name():
        if (
            re.fullmatch(r"yolo[\w-]*", os.fspath(model))
            and not Path(model).exists()
            and model not in OFFICIAL_WEIGHTS
        ):
            get_choice(get_families_by_model_name(), os.fspath(model), "model")  # Raises with the choices.
        if backbone or options.weights:
            raise YoloreError(
                f"{format_option('backbone')} and {format_option('weights')} need an architecture's name as "
                f"{format_option('model')}, not a file"
            )
        detector = load(model, options.names).detector.with_classes(classes)
    elif options.weights:
        if backbone:
            raise YoloreError(
                f"{format_option('weights')} includes its own backbone; omit {format_option('backbone')}"
            )
        parent = load(options.weights, options.names).detector
        detector = initialization.initialize_from_detector(
            os.fspath(model), parent.with_classes(classes), options.weights
        )
    else:
        if options.names:
            raise YoloreError(
                f"{format_option('names')} is for a model file that has no class names; use "
                f"{format_option('classes')} or {format_option('rename')}"
            )
        detector = initialization.initialize_from_name(os.fspath(model), classes, backbone)
    detector.preprocessing = resolve_preprocessing(detector.preprocessing, options)
    return detector
