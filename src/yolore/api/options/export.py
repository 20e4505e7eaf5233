"""The options of `export`."""

from dataclasses import dataclass

from yolore.api.options.common import ModelNames, Options, PathArgument, PathArguments, Renames


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    """Write a model as ONNX, verified against PyTorch, or as a .pt checkpoint for Ultralytics."""

    command_name = "export"

    model: PathArgument
    """The checkpoint to export."""
    out: PathArgument | None = None
    """The .onnx or .pt file to create. Default: a new ONNX file beside the checkpoint."""
    imgsz: int | None = None
    """The image size to record in the file. The network accepts any multiple of its largest stride."""
    shape: tuple[int, ...] = ()
    """Fix the ONNX input to one image of HEIGHT WIDTH, or of one SIDE, as OpenCV 4's DNN module requires."""
    int8: bool = False
    """Quantise the ONNX file to 8 bits, and report its accuracy and latency before and after."""
    data: PathArguments = ()
    """The data sets for --int8: training images calibrate, validation images score. Labels are optional."""
    rename: Renames = ()
    """THEIRS=OURS pairs. Each renames the data set's class THEIRS to OURS."""
    names: ModelNames = ()
    """The class names for a model file that stores none."""
