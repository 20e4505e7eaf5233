"""Creates new detectors, initialised from the pretrained weights that are available."""

import copy
import os
from collections.abc import Mapping, Sequence

from torch import Tensor, nn

from yolore.formats import sources
from yolore.formats.loading import wrap_read_errors
from yolore.formats.torch_file import read_torch_file
from yolore.formats.ultralytics import reading as ultralytics
from yolore.formats.ultralytics.checkpoint import find_checkpoint
from yolore.models.blocks import TimmBackbone
from yolore.models.detector import Detector, Origin
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import StrPath
from yolore.utils.privacy import strip_directories


def _select_compatible_tensors(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    state = module.state_dict()
    return {key: value for key, value in tensors.items() if key in state and state[key].shape == value.shape}


def _load_compatible_tensors(module: nn.Module, tensors: Mapping[str, Tensor], source: StrPath) -> None:
    compatible_tensors = _select_compatible_tensors(module, tensors)
    module.load_state_dict(compatible_tensors, strict=False)
    tensor_count = len(module.state_dict())
    source_name = strip_directories(os.fspath(source))
    log(f"Loaded {len(compatible_tensors)} of the model's {tensor_count} tensors from {source_name}")


def _initialize_from_classifier(name: str, source: StrPath, class_names: Sequence[str]) -> Detector:
    path = sources.locate_model_file(source)
    detector = Detector.from_name(name, class_names)
    with wrap_read_errors(path):
        if not (checkpoint := find_checkpoint(path, read_torch_file(path))):
            raise YoloreError("not an Ultralytics classifier")
        tensors = nn.ModuleList(ultralytics.read_classifier(checkpoint)).state_dict(prefix="trunk.blocks.")
        if len(_select_compatible_tensors(detector, tensors)) < len(tensors) / 2:
            raise YoloreError(
                f"the backbone of {checkpoint.model_name} does not fit {format_option('model', name)}"
            )
    detector.origins = (checkpoint.origin,)
    _load_compatible_tensors(detector, tensors, path)
    return detector


def initialize_from_name(name: str, class_names: Sequence[str], backbone: str | None) -> Detector:
    """Build the model `name` for the classes `class_names`, with a pretrained `backbone` if one is given.

    `backbone` is the name of a timm model, the `.pt` file of an Ultralytics classifier, or None for random
    weights.
    """
    if backbone and backbone.endswith(".pt"):
        return _initialize_from_classifier(name, backbone, class_names)
    detector = Detector.from_name(name, class_names, backbone)
    detector.origins = tuple(
        Origin(*block.load_pretrained_weights())
        for block in detector.trunk.blocks
        if isinstance(block, TimmBackbone)
    )
    return detector


def initialize_from_detector(name: str, parent: Detector, source: StrPath) -> Detector:
    """Build the model `name` with every compatible tensor of `parent`, which was loaded from `source`.

    Raises `YoloreError` unless the layers of both trunks have the same output shapes.
    """
    template = Detector.from_name(name, parent.names, parent.architecture.backbone)
    if template.trunk.shapes != parent.trunk.shapes:
        raise YoloreError(
            f"{format_option('weights', os.fspath(source))} is a {parent.architecture.name}, not a {name}"
        )
    # A new head's width can depend on the class count, so the parent's head is reused if its keys match.
    has_same_head_layout = template.heads[0].state_dict().keys() == parent.heads[0].state_dict().keys()
    head = copy.deepcopy(parent.heads[0]) if has_same_head_layout else template.heads[0]
    detector = Detector(
        template.architecture, [template.trunk], [head], parent.names, parent.preprocessing, parent.origins
    )
    _load_compatible_tensors(detector, parent.state_dict(), source)
    return detector
