"""Loads a `Detector` from a path, URL or official name, in any supported format."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from yolore.formats import native, sources, yolox
from yolore.formats.torch_file import read_torch_file
from yolore.formats.ultralytics import reading as ultralytics
from yolore.formats.ultralytics.checkpoint import find_checkpoint
from yolore.models.detector import Detector, Origin
from yolore.utils.errors import YoloreError
from yolore.utils.files import StrPath


@contextmanager
def wrap_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception to a `YoloreError` that names `path`.

    A damaged pickle can raise almost any type.
    """
    try:
        yield
    except YoloreError as error:
        raise YoloreError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error
    except pickle.UnpicklingError as error:
        raise YoloreError(f"{path}: not a checkpoint, or a damaged one") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise YoloreError(
            f"{path}: damaged or unsupported model ({type(error).__name__}: {cause})"
        ) from error


def _read_any_format(path: Path) -> Detector:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            return native.read_detector(path)
    content = read_torch_file(path)
    if checkpoint := find_checkpoint(path, content):
        return ultralytics.read_detector(checkpoint)
    if tensors := yolox.find_state_dict(content):
        return yolox.read_detector(path, tensors)
    raise YoloreError("not a yolore, Ultralytics or YOLOX checkpoint")


def load_detector(source: StrPath) -> Detector:
    """Return the detector in the yolore, Ultralytics or YOLOX file `source`, in evaluation mode.

    `source` is anything that `locate_model_file` accepts. Raises `YoloreError` if the file is damaged or
    unsupported.
    """
    path = sources.locate_model_file(source)
    with wrap_read_errors(path):
        detector = _read_any_format(path)
    if os.fspath(source) in sources.OFFICIAL_WEIGHTS:
        detector.names = tuple(sources.read_coco_names())
        detector.origins = (Origin(os.fspath(source), "Apache-2.0"),)
    return detector.eval()
