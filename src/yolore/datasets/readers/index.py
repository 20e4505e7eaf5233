"""The types that readers return. An index is one file that contains the labels of many images."""

from dataclasses import dataclass, field
from pathlib import Path

from yolore.datasets.sample_builder import Annotation


@dataclass
class ImageEntry:
    """The labels of one image, before they are matched to an image file."""

    name: str
    """The image path as stated in the label file."""
    annotations: list[Annotation] = field(default_factory=list)
    size: tuple[float, float] | None = None
    """The image width and height that the box coordinates refer to, if stated."""
    id: int | str | None = None
    subset: str | None = None
    """The label file's name for the image's split, if stated."""
    original_name: str | None = None
    """The file name before a labelling tool renamed it. It is used if no file matches `name`."""


@dataclass
class LabelIndex:
    """The parsed content of an index file."""

    path: Path
    format: str
    entries: list[ImageEntry]
    classes: list[str] | None = None
    """None if the format has no class list. The classes are then those of the annotations."""
    categories: dict[int | str, str] = field(default_factory=dict)
    """The class name of each id, in formats that have ids."""
    is_model_output: bool = False
    """Whether every box has a confidence score, which marks the file as a model's predictions."""
    omits_background_images: bool = False
    """Whether the index covers every image in its directory, and has no entry for images without objects."""
    image_root: str | None = None
    """The image directory as stated in the index, if any."""
