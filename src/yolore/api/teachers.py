"""Loading of the models that the `teacher` option names."""

import copy
from collections.abc import Sequence

import torch

from yolore.api.model import Model, load, open_predictor, resolve_preprocessing
from yolore.api.options.common import RuntimeOptions, as_list
from yolore.api.options.training import DistillOptions
from yolore.formats.sources import is_hub_model
from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.inference.predictor import Thresholds
from yolore.models.detector import Origin
from yolore.structures.class_names import find_respellings
from yolore.teachers.teacher_models import TeacherModel, read_onnx_origins
from yolore.utils.errors import YoloreError, format_option


def load_teachers(options: DistillOptions, preferred_names: Sequence[str]) -> list[Model]:
    """Load the teachers of `options`, with one spelling for each class name.

    That spelling is the one in `preferred_names`, or else that of the first teacher that has the class.
    """
    sources = as_list(options.teacher)
    if not sources:
        raise YoloreError(f"{format_option('teacher')} is required")
    if options.names and len(sources) > 1:
        raise YoloreError(
            f"{format_option('names')} applies to a single teacher; first name the classes of each with "
            "`yolore.load(file, names).save(copy)`"
        )
    models = []
    preferred_names = list(preferred_names)
    for source in sources:
        model = load(source, options.names)
        names = list(model.names.values())
        if not options.names and not model.has_names:
            raise YoloreError(
                f"{model} has no class names; give its {len(names)} with {format_option('names')}"
            )
        respellings = find_respellings(names, preferred_names)
        models.append(load(model, [respellings.get(name, name) for name in names]))
        preferred_names += models[-1].names.values()
    return models


def open_teacher(model: Model, options: DistillOptions, device: torch.device) -> TeacherModel:
    """Return `model` as a teacher at `options.teacher_imgsz`.

    A Hugging Face model runs on `device`, and an ONNX file on the CPU. A checkpoint's detector is copied.
    """
    if model.is_inference_only:
        device_name = "cpu" if isinstance(model.get_runtime("cpu"), OnnxRuntime) else str(device)
        runtime_options = RuntimeOptions(device=device_name, imgsz=options.teacher_imgsz, tile=options.tile)
        return open_predictor(model, runtime_options, Thresholds())
    detector = copy.deepcopy(model.detector)
    runtime_options = RuntimeOptions(imgsz=options.teacher_imgsz)
    detector.preprocessing = resolve_preprocessing(detector.preprocessing, runtime_options)
    return detector


def read_origins(model: Model) -> Sequence[Origin]:
    """Return the sources of the weights of `model`, with their stated licences."""
    if not model.is_inference_only:
        return model.detector.origins
    return [Origin(str(model))] if is_hub_model(model) else read_onnx_origins(model.path)
