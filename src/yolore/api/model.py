"""`load` and `Model`. PyTorch is imported only when a checkpoint is loaded."""

import copy
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never, cast

import yolore
from yolore.api.commands import define_method
from yolore.api.options import model_methods
from yolore.api.options.common import ModelNames, PathArgument, RuntimeOptions, as_list
from yolore.formats import sources
from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.onnx_runtime import OnnxRuntime, is_onnx
from yolore.inference.predictor import Predictor, Thresholds
from yolore.inference.runtimes import Runtime
from yolore.structures.preprocessing import Preprocessing
from yolore.utils.console import warn
from yolore.utils.errors import YoloreError, convert_to_user_errors, format_option
from yolore.utils.privacy import strip_credentials
from yolore.utils.process import preserve_random_state

if TYPE_CHECKING:
    from yolore.api.results import DistillResult, ExportResult, ExtendResult, TrainResult, ValResult
    from yolore.inference.results import Results
    from yolore.inference.tracking import Tracker
    from yolore.models.detector import Detector
    from yolore.models.hugging_face import HuggingFaceRuntime


class Model:
    """A trained detector. Its methods run the commands on it, and do not modify it."""

    def __init__(self, source: PathArgument, content: "Detector | OnnxRuntime | HuggingFaceRuntime") -> None:
        """Wrap `content`, which was loaded from `source`. Use `yolore.load` to create a model."""
        self._source: str = strip_credentials(os.fspath(source))
        self._content = content
        self._runtimes: dict[str, Runtime] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Exclude the runtimes, which own threads and devices, and the tracks from a copy."""
        return {name: value for name, value in vars(self).items() if name != "tracker"} | {"_runtimes": {}}

    def __fspath__(self) -> str:
        return self._source

    __str__ = __fspath__

    def __repr__(self) -> str:
        return f"<yolore.Model {self._source}: {len(self.names)} classes>"

    @property
    def path(self) -> Path:
        """The local path of the model file."""
        return sources.locate_model_file(self._source)

    @property
    def names(self) -> dict[int, str]:
        """The class names by index."""
        return dict(enumerate(self._content.names))

    @property
    def has_names(self) -> bool:
        """False for a YOLOX or an ONNX file that stores no class names."""
        is_numbered = all(name == str(index) for index, name in self.names.items())
        return not is_numbered or not (self.is_inference_only or self._source.endswith(".pth"))

    @property
    def is_inference_only(self) -> bool:
        """True for an ONNX file or a Hugging Face model, which cannot be trained or exported."""
        return isinstance(self._content, OnnxRuntime) or sources.is_hub_model(self._source)

    @property
    def detector(self) -> "Detector":
        """The PyTorch module. Raises `YoloreError` if the model is inference-only."""
        if self.is_inference_only:
            kind = "ONNX files" if isinstance(self._content, OnnxRuntime) else "Hugging Face models"
            raise YoloreError(
                f"{self._source}: {kind} work only in `predict`, `val`, `label` and as "
                f"{format_option('teacher')}; give a checkpoint"
            )
        return cast("Detector", self._content)

    def get_runtime(self, device: str | int | None) -> Runtime:
        """Return the cached runtime for `device`. None selects the GPU, if there is one."""
        if isinstance(self._content, OnnxRuntime):
            if device not in (None, "cpu"):
                raise YoloreError(f"{self._source}: ONNX files run on the CPU; give the checkpoint for a GPU")
            return self._content
        from yolore.models.hugging_face import HuggingFaceRuntime
        from yolore.models.runtime import TorchRuntime
        from yolore.utils.devices import select_device

        torch_device = select_device(device)
        if str(torch_device) not in self._runtimes:
            with preserve_random_state():
                if isinstance(self._content, HuggingFaceRuntime):
                    self._runtimes[str(torch_device)] = self._content.to_device(torch_device)
                else:
                    self._runtimes[str(torch_device)] = TorchRuntime(self._content, torch_device)
        return self._runtimes[str(torch_device)]

    @cached_property
    def tracker(self) -> "Tracker":
        """The tracker whose tracks `predict(frame, track=True)` continues from call to call."""
        from yolore.inference.tracking import Tracker

        return Tracker()

    def reset_tracks(self) -> None:
        """Discard the tracks, so that the next frame starts new ones."""
        vars(self).pop("tracker", None)

    def save(self, path: PathArgument) -> None:
        """Write the model to `path`: for Ultralytics if it ends in `.pt`, as `.onnx`, or else natively."""
        from yolore.formats import saving

        saving.save_detector(self.detector, Path(path).expanduser())

    @define_method(model_methods.PredictSignature)
    def predict(self, keywords: dict[str, Any]) -> "Results":
        """Detect objects in `source`, with the `keywords` of `yolore.predict`.

        Calling the model does the same. `stream=True` returns a generator, and `stream=False` a list.
        """
        return cast("Results", yolore.predict(model=self, **keywords))

    __call__ = predict

    @define_method(model_methods.ValSignature)
    def val(self, keywords: dict[str, Any]) -> "ValResult":
        """Evaluate this model on `data`, with the `keywords` of `yolore.val`."""
        return yolore.val(model=self, **keywords)

    @define_method(model_methods.TrainSignature)
    def train(self, keywords: dict[str, Any]) -> "TrainResult":
        """Fine-tune a copy of this model on `data`, with the `keywords` of `yolore.train`."""
        return yolore.train(model=self, **keywords)

    @define_method(model_methods.ExtendSignature)
    def extend(self, keywords: dict[str, Any]) -> "ExtendResult":
        """Add the classes of `data` to a copy of this model, with the `keywords` of `yolore.extend`."""
        return yolore.extend(model=self, **keywords)

    @define_method(model_methods.DistillSignature)
    def distill(self, keywords: dict[str, Any]) -> "DistillResult":
        """Distil this model into a student on `data`, with the `keywords` of `yolore.distill`."""
        return yolore.distill(teacher=self, **keywords)

    @define_method(model_methods.ExportSignature)
    def export(self, keywords: dict[str, Any]) -> "ExportResult":
        """Export this model, with the `keywords` of `yolore.export`."""
        return yolore.export(model=self, **keywords)


def _read_content(source: PathArgument, names: list[str]) -> "Detector | OnnxRuntime | HuggingFaceRuntime":
    if sources.is_hub_model(source):
        from yolore.models.hugging_face import HuggingFaceRuntime

        with preserve_random_state():
            return HuggingFaceRuntime(os.fspath(source))
    path = sources.locate_model_file(source)
    if is_onnx(path):
        return OnnxRuntime(path, len(names) or None)
    from yolore.formats import loading

    with preserve_random_state():  # Building a network initialises its weights randomly.
        return loading.load_detector(strip_credentials(os.fspath(source)))


def load(source: PathArgument, names: ModelNames = (), **unknown: Never) -> Model:
    """Load the model at `source`: a yolore, Ultralytics, YOLOX or ONNX file, or `hf://OWNER/NAME`.

    `names` replaces its class names. Raises `YoloreError` if it cannot be read, or for `unknown` keywords.
    """
    if unknown:
        raise YoloreError(f"`load` has no option {', '.join(unknown)}; it takes `source` and `names`")
    if not isinstance(source, str | os.PathLike):
        raise YoloreError(f"`load` takes a path or a URL, not a {type(source).__name__}")
    if isinstance(names, Mapping):  # Another model's `names`.
        names = [name for _, name in sorted(names.items())]
    names = [str(name) for name in as_list(names or ())]
    if isinstance(source, Model):
        if not names:
            return source
        content = copy.copy(source._content)
    else:
        with convert_to_user_errors():
            content = _read_content(source, names)
    if names:
        class_count = len(content.names)
        if len(names) != class_count:
            raise YoloreError(
                f"{os.fspath(source)} needs {class_count} names, but "
                f"{format_option('names')} has {len(names)}: {names}"
            )
        content.names = tuple(names)
    return Model(source, content)


def resolve_preprocessing(model_preprocessing: Preprocessing, options: RuntimeOptions) -> Preprocessing:
    """Return `model_preprocessing` with the image size and tile size that `options` set."""
    imgsz = options.imgsz or model_preprocessing.imgsz
    if options.imgsz and imgsz % model_preprocessing.stride:
        imgsz += -imgsz % model_preprocessing.stride
        warn(
            f"{format_option('imgsz', options.imgsz)} is raised to {imgsz}, a multiple of the model's "
            f"stride of {model_preprocessing.stride}"
        )
    return replace(model_preprocessing, imgsz=imgsz, tile=options.tile or model_preprocessing.tile)


def open_predictor(model: PathArgument, options: RuntimeOptions, thresholds: Thresholds) -> Predictor:
    """Return a predictor for `model` with `thresholds`, and the device, sizes and names of `options`."""
    runtime = load(model, options.names).get_runtime(options.device)
    preprocessing = resolve_preprocessing(runtime.preprocessing, options)
    if runtime.input_size and preprocessing.imgsz != max(runtime.input_size):
        width, height = runtime.input_size
        raise YoloreError(
            f"{format_option('imgsz', options.imgsz)}: {os.fspath(model)} takes only "
            f"{width} x {height} pixels"
        )
    return NumpyPredictor(runtime, preprocessing, thresholds, getattr(options, "batch", None))


def load_detector_copy(source: PathArgument, names: ModelNames = ()) -> "Detector":
    """Return a deep copy of the detector at `source`, with the class `names` if any are given.

    Raises `YoloreError` if neither the file nor `names` provides class names.
    """
    model = load(source, names)
    detector = copy.deepcopy(model.detector)
    if not names and not model.has_names:
        raise YoloreError(
            f"{model} stores no class names; give its {len(detector.names)} with {format_option('names')}"
        )
    return detector
