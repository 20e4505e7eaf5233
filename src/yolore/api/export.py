"""The `export` command."""

import copy
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from yolore.api.commands import define_command
from yolore.api.datasets import CombinedDataset, read_datasets
from yolore.api.model import Model, load
from yolore.api.options.common import as_list
from yolore.api.options.export import ExportOptions
from yolore.api.results.export import ExportResult, QuantizationRow
from yolore.evaluation.calibration import load_calibration_images
from yolore.evaluation.latency import measure_latencies
from yolore.evaluation.scoring import evaluate, measure_agreement
from yolore.formats import saving
from yolore.inference.numpy_predictor import NumpyPredictor
from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.inference.predictor import Predictor, Thresholds
from yolore.models.detector import Detector
from yolore.report import tables
from yolore.structures.preprocessing import MAX_IMGSZ
from yolore.utils.console import log, warn
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import atomic_write, find_unused_path

_CALIBRATION_IMAGE_COUNT = 128
_MAX_EXPECTED_MAP50_DROP = 1.0
"""In points. A larger loss from quantisation gives a warning."""


def _resolve_output_path(options: ExportOptions, model: Model) -> Path:
    """Return `options.out`, or else an unused ONNX path beside the checkpoint of `model`.

    For a downloaded checkpoint, the path is in the working directory.
    """
    if not options.out:
        checkpoint = model.path if Path(model).exists() else Path(model.path.name)
        stem = f"{checkpoint.stem}-int8" if options.int8 else checkpoint.stem
        return find_unused_path(checkpoint.with_name(f"{stem}.onnx"))
    path = Path(options.out).expanduser()
    if path.suffix.lower() not in (".onnx", ".pt") or path.exists():
        raise YoloreError(
            f"{path}: {format_option('out')} must name an .onnx or a .pt file that does not exist yet"
        )
    return path


def _resolve_shape(options: ExportOptions, stride: int) -> tuple[int, int] | None:
    """Return `options.shape` as height and width, which must be multiples of `stride`."""
    sides = as_list(options.shape or ())
    if not sides:
        return None
    if len(sides) > 2 or not all(
        type(side) is int and side in range(stride, MAX_IMGSZ + 1, stride) for side in sides
    ):
        raise YoloreError(
            f"{format_option('shape')} must be a side, or height and width, in "
            f"multiples of {stride}, not {sides}"
        )
    if options.imgsz not in (None, max(sides)):
        raise YoloreError(
            f"{format_option('shape')} makes the long side {max(sides)}; omit "
            f"{format_option('imgsz', options.imgsz)}"
        )
    return sides[0], sides[-1]


def _measure_files(
    paths_by_role: Mapping[str, Path], data: CombinedDataset
) -> tuple[list[QuantizationRow], list[Predictor], Sequence[str]]:
    """Return a row and a predictor for each ONNX file, and the classes that `data` can score."""
    runtimes = [OnnxRuntime(path) for path in paths_by_role.values()]
    predictors: list[Predictor] = [
        NumpyPredictor(runtime, runtime.preprocessing, Thresholds()) for runtime in runtimes
    ]
    rows = []
    for (role, path), predictor, seconds in zip(
        paths_by_role.items(), predictors, measure_latencies(predictors), strict=True
    ):
        row = QuantizationRow(role=role, megabytes=path.stat().st_size / 1e6, latency_ms=1000 * seconds)
        if evaluation := evaluate(predictor, data.val, data.protocol):
            row.update({key: evaluation.metrics[key] for key in ("protocol", "map50", "map")})
        rows.append(row)
    return rows, predictors, evaluation.classes if evaluation else []


def _export_int8(
    detector: Detector, path: Path, shape: tuple[int, int] | None, options: ExportOptions
) -> dict[str, Any]:
    """Write the quantised file, compare it with the float32 file, and return those fields of the result."""
    # Deferred, because importing ONNX Runtime's quantisation tools takes a second.
    from yolore.formats.quantization import quantize_onnx

    data = CombinedDataset.from_datasets(read_datasets(options.data, options.rename, detector.names))
    input_size = (shape[1], shape[0]) if shape else None
    images = load_calibration_images(data.train, detector.preprocessing, _CALIBRATION_IMAGE_COUNT, input_size)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        atomic_write(path, overwrite=False) as int8_path,
    ):
        float32_path = Path(temporary_directory) / "float32.onnx"
        saving.save_detector(detector, float32_path, shape)
        log(f"Calibrating on {len(images)} images")
        quantize_onnx(float32_path, int8_path, images)
        rows, predictors, scored_classes = _measure_files({"float32": float32_path, "int8": int8_path}, data)
        unscored_classes = [name for name in dict.fromkeys(detector.names) if name not in scored_classes]
        agreement = {}
        if unscored_classes:
            counts = measure_agreement(predictors[0], predictors[1], data.val or data.train)
            agreement = {name: counts[name] for name in unscored_classes if name in counts}

    log(tables.make_quantisation_table(rows).render_for_terminal())
    if scored_classes and unscored_classes:
        log(
            f"AP covers only the {len(scored_classes)} of {len(scored_classes) + len(unscored_classes)} "
            f"classes that {format_option('data')} labels"
        )
    if scored_classes and (drop := 100 * (rows[0]["map50"] - rows[1]["map50"])) > _MAX_EXPECTED_MAP50_DROP:
        warn(
            f"INT8 costs this model {drop:.1f} points of mAP50; export without "
            f"{format_option('int8', True)} to keep them"
        )
    if agreement:
        log(tables.make_agreement_table(agreement, "the float32 file").render_for_terminal())
    if unchecked_classes := [name for name in unscored_classes if name not in agreement]:
        warn(
            f"INT8 is unchecked for {len(unchecked_classes)} of the model's classes, such as "
            f"{unchecked_classes[0]}: {format_option('data')} has no label and no float32 detection of them. "
            "Add images of them; labels are optional"
        )
    return {"comparison": rows, "agreement": agreement, "unchecked_classes": unchecked_classes}


@define_command(ExportOptions)
def export(options: ExportOptions) -> ExportResult:
    """Write a model as ONNX or for Ultralytics. The keywords are the fields of `options`."""
    model = load(options.model, options.names)
    detector = copy.copy(model.detector)
    path = _resolve_output_path(options, model)
    if options.int8 != bool(options.data):
        raise YoloreError(
            f"{format_option('int8', True)} and {format_option('data')} must be given together: the images "
            "calibrate the quantised file"
        )
    if options.int8 and path.suffix.lower() != ".onnx":
        raise YoloreError(f"{path}: {format_option('int8', True)} writes an .onnx file")
    shape = _resolve_shape(options, detector.preprocessing.stride)
    imgsz = max(shape) if shape else options.imgsz or detector.preprocessing.imgsz
    detector.preprocessing = replace(detector.preprocessing, imgsz=imgsz)
    int8_fields = {}
    if options.int8:
        int8_fields = _export_int8(detector, path, shape, options)
    else:
        saving.save_detector(detector, path, shape, overwrite=False)
    log(f"Wrote {path}")
    return ExportResult(model=path, classes=list(detector.names), imgsz=imgsz, **int8_fields)
