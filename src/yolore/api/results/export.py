"""The result of `export`."""

from pathlib import Path

from yolore.structures.record import Record


class QuantizationRow(Record):
    """The size, latency and accuracy of one ONNX file. The scores need labelled validation images."""

    role: str
    """`float32` or `int8`."""
    megabytes: float
    """The file size, in units of 1,000,000 bytes."""
    latency_ms: float
    """Milliseconds per image, in ONNX Runtime on one CPU thread."""
    protocol: str | None = None
    """The evaluation protocol."""
    map50: float | None = None
    """The mean AP at an IoU of 0.5."""
    map: float | None = None
    """The mean AP over IoU thresholds from 0.5 to 0.95."""


class ExportResult(Record):
    """The exported file."""

    model: Path
    """The path of the file."""
    classes: list[str]
    """The class names, in the order of their indices."""
    imgsz: int
    """The image size that is recorded in the file."""
    comparison: list[QuantizationRow] | None = None
    """The float32 file, then the quantised one. Only with --int8."""
    agreement: dict[str, tuple[int, int]] | None = None
    """For each class without labels: the number of confident float32 detections that the quantised file
    repeats, and their total. Only with --int8."""
    unchecked_classes: list[str] | None = None
    """The classes with neither a label nor a float32 detection in --data. Only with --int8."""
