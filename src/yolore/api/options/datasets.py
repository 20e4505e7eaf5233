"""The options of `check` and `label`."""

from dataclasses import dataclass

from yolore.api.options.common import Media, Names, PathArgument, Renames, RuntimeOptions
from yolore.utils.errors import YoloreError, format_option


@dataclass(frozen=True, kw_only=True)
class _OptionalModelOptions(RuntimeOptions):
    model: PathArgument | None = None
    """A checkpoint or an ONNX file."""
    batch: int | None = None
    """The number of images per forward pass."""

    def _require_model_for(self, *option_names: str) -> None:
        given_names = [name for name in option_names if getattr(self, name) not in (None, (), [])]
        if self.model is None and given_names:
            raise YoloreError(f"{format_option(given_names[0])} requires {format_option('model')}")


@dataclass(frozen=True, kw_only=True)
class CheckOptions(_OptionalModelOptions):
    """Audit a data set without changing it. With a model, also list likely missing or wrong labels."""

    command_name = "check"

    data: PathArgument
    """The data set: a directory, an archive, a data.yaml or a label file."""
    out: PathArgument | None = None
    """The output directory for the contact sheet and the list of problems. Default: runs/check, numbered."""
    conf: float | None = None
    """The minimum score of a reported label error. Default: 0.1."""
    rename: Renames = ()
    """THEIRS=OURS pairs. Each renames the data set's class THEIRS to OURS."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_model_for("conf", "device", "imgsz", "tile", "names", "batch")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(_OptionalModelOptions):
    """Turn video, photos or side-scan recordings into a data set to label, optionally pre-labelled."""

    command_name = "label"

    source: Media
    """Videos, images, XTF files, directories, globs, stream URLs or a camera index."""
    out: PathArgument | None = None
    """The directory of the new data set. Default: runs/label, numbered."""
    every: int = 1
    """Use every Nth frame, photo or tile."""
    count: int | None = None
    """The maximum number of images. Drops near-duplicates, and prefers images with uncertain detections."""
    classes: Names = ()
    """The classes of the data set. Those that --model lacks get no boxes. Default: the model's classes."""
    conf: float | None = None
    """The minimum confidence of a box that is written as a label. Default: 0.25."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_model_for("conf", "device", "imgsz", "names", "batch")
