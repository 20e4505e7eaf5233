"""The options of `val` and `predict`."""

from dataclasses import dataclass

from yolore.api.options.common import Classes, Media, PathArgument, ProtocolName, Renames, RuntimeOptions
from yolore.inference.frames import RECONNECT_TIMEOUT
from yolore.utils.errors import YoloreError, format_option

NUMBERED_DIRECTORY = ""
"""The value of `out` that makes `predict` write to runs/predict, numbered, as on the command line."""


@dataclass(frozen=True, kw_only=True)
class ValOptions(RuntimeOptions):
    """Evaluate a model, or a COCO result file, against labels."""

    command_name = "val"

    data: PathArgument
    """The data set: a directory, an archive, or a label file such as data.yaml or COCO JSON."""
    model: PathArgument | None = None
    """A checkpoint or an ONNX file."""
    predictions: PathArgument | None = None
    """A COCO result file, or the detections.jsonl of `predict`, to evaluate instead of --model."""
    protocol: ProtocolName | None = None
    """The evaluation protocol. Default: voc for VOC XML labels, and otherwise coco."""
    split: str | None = None
    """The split to evaluate on: train, val, test or all. Default: val."""
    conf: float | None = None
    """The confidence threshold. Default: 0.001 for AP, and 0.25 for true and false positives."""
    iou: float | None = None
    """The IoU threshold of non-maximum suppression. Default: 0.7."""
    max_det: int | None = None
    """The maximum number of detections per image. Default: the protocol's, raised for crowded images."""
    recall: float | None = None
    """Also count the false positives at this recall."""
    batch: int | None = None
    """The number of images per forward pass."""
    fraction: float = 1.0
    """The fraction of the images to evaluate on."""
    rename: Renames = ()
    """THEIRS=OURS pairs. Each renames the data set's class THEIRS to OURS."""
    out: PathArgument | None = None
    """The output directory for report.html, metrics.json and predictions.json. Default: write nothing."""


@dataclass(frozen=True, kw_only=True)
class PredictOptions(RuntimeOptions):
    """Detect objects in images, directories, globs, videos, cameras and side-scan recordings."""

    command_name = "predict"

    model: PathArgument
    """A checkpoint or an ONNX file."""
    source: Media
    """Files, directories, globs, stream URLs or a camera index."""
    out: PathArgument | None = None
    """The output directory for detections.jsonl and the saved files. Default: runs/predict, numbered."""
    shape: tuple[int, ...] = ()
    """Resize and pad each image to an input of HEIGHT WIDTH. `imgsz=[HEIGHT,WIDTH]` does the same."""
    conf: float = 0.25
    """The minimum confidence of a detection."""
    iou: float = 0.7
    """The IoU threshold of non-maximum suppression."""
    max_det: int = 300
    """The maximum number of detections per image or tile, from each of the model's heads."""
    classes: Classes = ()
    """Report only these classes, by name or by index."""
    multi_label: bool = False
    """Report every class of a box that passes --conf, not only the class with the highest confidence."""
    every: int = 1
    """Use every Nth frame of a video."""
    track: bool = False
    """Track objects through a video, and give each a track id. Requires the `track` extra."""
    reconnect_timeout: float = RECONNECT_TIMEOUT
    """The number of seconds to retry a disconnected camera or stream, before the run ends with an error."""
    batch: int | None = None
    """The number of images per forward pass."""
    stream: bool | None = None
    """Python only: True returns a generator, and False a list. Default: results are computed on demand."""
    save: bool = False
    """Write annotated images, and an annotated MP4 for each video."""
    save_txt: bool = False
    """Write the detections as YOLO text labels."""
    save_coco: bool = False
    """Write the detections as a COCO data set, with video frames as images."""
    save_crop: bool = False
    """Write an image crop of each detection, in one directory per class."""
    crs: str | None = None
    """The coordinate reference system, such as EPSG:32619, of a recording whose positions are in metres."""

    def _skips_type_check(self, name: str, value: object) -> bool:
        return name == "classes" or super()._skips_type_check(name, value)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.json and self.stream is not None:
            raise YoloreError(
                f"{format_option('json', True)} prints the summary of a finished run, so it cannot be "
                f"combined with {format_option('stream')}"
            )
