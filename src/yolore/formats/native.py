"""The native model file: a detector's tensors, with its graphs, class names and preprocessing as JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from yolore.formats import format1
from yolore.formats.tensor_file import read_tensors, write_tensors
from yolore.formats.weights import assign_weights, use_meta_device
from yolore.models.blocks import TimmBackbone, build_block
from yolore.models.detector import Detector, Origin
from yolore.models.families import Architecture
from yolore.models.graph import LayerGraph
from yolore.models.heads.base import Head
from yolore.structures.preprocessing import Preprocessing, get_stored_scaling
from yolore.utils.errors import YoloreError

FORMAT_VERSION = 3


def write_detector(detector: Detector, path: Path) -> None:
    """Write `detector` to the safetensors file `path`."""
    architecture = detector.architecture
    preprocessing = detector.preprocessing
    description = {
        "format": FORMAT_VERSION,
        "architecture": {
            "name": architecture.name,
            "family": architecture.family_name,
            "backbone": architecture.backbone,
        },
        "graphs": [graph.to_description() for graph in detector.graphs],
        "heads": [head.to_description() for head in detector.heads],
        "names": detector.names,
        "preprocessing": {
            name: getattr(preprocessing, name) for name in ("imgsz", "centred", "tile", "scaling")
        },
        "origins": [asdict(origin) for origin in detector.origins],
    }
    write_tensors(path, detector.state_dict(), description)


def _check_description_size(description: Mapping[str, Any], tensor_count: int) -> None:
    """Reject a `description` with too many blocks for `tensor_count`, which bounds the time to build it."""
    text = json.dumps([description["graphs"], description["heads"]])
    block_count = text.count('"type":')
    if (
        max(block_count, len(description["graphs"])) > 2 * tensor_count
        or text.count(TimmBackbone.__name__) > 1
    ):
        raise YoloreError(f"it describes more layers than its {tensor_count} tensors can fill")


def _build_graphs_and_heads(description: Mapping[str, Any]) -> tuple[list[LayerGraph], list[Head]]:
    trunk = LayerGraph.from_description(description["graphs"][0])
    branches = [LayerGraph.from_description(branch, trunk) for branch in description["graphs"][1:]]
    heads = []
    for head in map(build_block, description["heads"]):
        if not isinstance(head, Head):
            raise YoloreError(f"{type(head).__name__} is not a head")
        heads.append(head)
    return [trunk, *branches], heads


def read_detector(path: Path) -> Detector:
    """Read the detector in the native model file `path`, of any format version up to `FORMAT_VERSION`."""
    tensors, description = read_tensors(path)
    if description["format"] > FORMAT_VERSION:
        raise YoloreError(f"model format {description['format']} needs a newer yolore")
    settings = description["preprocessing"]
    preprocessing = Preprocessing(**settings | {"scaling": get_stored_scaling(settings)})
    origins = [Origin(**origin) for origin in description["origins"]]
    names = description["names"]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise YoloreError("its class names are not a list of strings")
    with use_meta_device():
        if description["format"] == 1:
            architecture, graphs, heads, tensors = format1.migrate_model(description, tensors)
        else:
            _check_description_size(description, len(tensors))
            stored_architecture = description["architecture"]
            architecture = Architecture(
                stored_architecture["name"], stored_architecture["family"], stored_architecture["backbone"]
            )
            graphs, heads = _build_graphs_and_heads(description)
    detector = Detector(architecture, graphs, heads, names, preprocessing, origins)
    assign_weights(detector, tensors)
    return detector
