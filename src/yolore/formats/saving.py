"""Writes a detector in the format that the file suffix selects."""

from pathlib import Path

from yolore.formats import native
from yolore.formats.ultralytics import writing
from yolore.models.detector import Detector
from yolore.models.families import ULTRALYTICS
from yolore.utils.errors import YoloreError, format_option


def save_detector(
    detector: Detector, path: Path, shape: tuple[int, int] | None = None, overwrite: bool = True
) -> None:
    """Write a detector as an Ultralytics checkpoint (`.pt`), as ONNX (`.onnx`), or else in the native format.

    Args:
        detector: The model to write.
        path: The output file, whose suffix selects the format. `.pth` raises `YoloreError`.
        shape: The fixed input height and width of an ONNX file.
        overwrite: If false, a `.pt` or `.onnx` file that exists at `path` when the new one is complete is
            kept, and `YoloreError` is raised.
    """
    if shape and path.suffix.lower() != ".onnx":
        raise YoloreError(f"{path}: only an ONNX file has a fixed {format_option('shape')}")
    match path.suffix.lower():
        case ".pt":
            writing.write_detector(detector, path, overwrite)
        case ".onnx":
            from yolore.formats.onnx import export_onnx  # Deferred: the import takes seconds.

            export_onnx(detector, path, shape, overwrite)
        case ".pth":
            raise YoloreError(f"{path}: yolore writes .safetensors, .pt and .onnx, but no .pth state dicts")
        case _:
            native.write_detector(detector, path)


def save_ultralytics_copy(detector: Detector, model_file: Path) -> Path | None:
    """If `detector` derives from an Ultralytics checkpoint, write it as a `.pt` file next to `model_file`.

    Returns the path of that file, or None for any other model.
    """
    if detector.architecture.family is not ULTRALYTICS:
        return None
    path = model_file.with_suffix(".pt")
    writing.write_detector(detector, path)
    return path
