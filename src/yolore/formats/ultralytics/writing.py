"""Writes a detector as a checkpoint that unmodified Ultralytics loads."""

import copy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from yolore.formats.pickle_writer import create_module_stub, serialize_with_stubs
from yolore.formats.ultralytics.write_blocks import build_yaml_row, share_activations, write_block
from yolore.formats.ultralytics.write_head import widen_class_towers, write_detect
from yolore.formats.weights import assign_weights, use_meta_device
from yolore.models.blocks import Add, Block, Concat, Conv, Grey
from yolore.models.detector import Detector
from yolore.models.graph import IMAGE_INDEX
from yolore.models.heads.detect import DetectHead, compute_class_tower_width
from yolore.structures.class_names import SINGLE_CLASS_NAME
from yolore.utils.console import log
from yolore.utils.errors import YoloreError
from yolore.utils.files import atomic_write

_UNIT_SCALE = {"scales": {"n": [1.0, 1.0, 1 << 16]}, "scale": "n"}
"""The rows contain final widths and repeats. A larger scale would also change the type of some blocks."""


class _Row(NamedTuple):
    block: Block
    inputs: list[int]


def find_unsupported_reason(detector: Detector) -> str | None:
    """Return the reason why `detector` cannot be written as an Ultralytics checkpoint, or None if it can."""
    if reason := detector.architecture.family.ultralytics_export_error:
        return reason
    if backbone := detector.architecture.backbone:
        return f"Ultralytics cannot build the timm backbone {backbone}"
    if not all(isinstance(head, DetectHead) for head in detector.heads):
        return f"Ultralytics has no head equivalent to {type(detector.heads[0]).__name__}"
    return None


def _create_summing_conv(width: int) -> Conv:
    """Create a `Conv` that adds the two halves, of `width` channels, of its input.

    Ultralytics has no `Add`.
    """
    with use_meta_device():
        conv = Conv(2 * width, width, activation="Identity", norm=False)
    weight = torch.eye(width).repeat(1, 2)[..., None, None]
    assign_weights(conv, {"conv.weight": weight, "conv.bias": torch.zeros(width)})
    return conv


def _flatten_graphs(detector: Detector) -> tuple[list[_Row], list[int]]:
    """Return the layers of all graphs of `detector` as one list of rows, and the heads' input rows."""
    rows: list[_Row] = []
    head_inputs = []
    row_by_layer = {IMAGE_INDEX: -1}
    for graph in detector.graphs:
        for layer in graph.layers:
            inputs = [row_by_layer[source] for source in layer.inputs]
            if rows and -1 in inputs:
                raise YoloreError("in Ultralytics, only the first layer can read the image")
            if isinstance(layer.block, Add):
                rows.append(_Row(Concat(), inputs))
                rows.append(_Row(_create_summing_conv(layer.width), [len(rows) - 1]))
            elif not isinstance(layer.block, Grey):  # Ultralytics converts to greyscale itself.
                rows.append(_Row(layer.block, inputs))
            row_by_layer[layer.layer_index] = len(rows) - 1
        head_inputs += [row_by_layer[index] for index in graph.neck]
    return rows, head_inputs


def _encode_inputs(row: _Row, index: int) -> int | list[int]:
    """Return Ultralytics' `f` for `row` at `index`: -1 is the previous row, and `Concat` has a list."""
    sources = [-1 if source == index - 1 else source for source in row.inputs]
    return sources if isinstance(row.block, Concat) else sources[0]


def _build_yaml(
    detector: Detector, rows: list[_Row], head_inputs: list[int], head: DetectHead
) -> dict[str, Any]:
    """Return the YAML from which Ultralytics rebuilds the model to train it.

    Inference uses the pickled modules.
    """
    layers = [[_encode_inputs(row, i), *build_yaml_row(row.block)] for i, row in enumerate(rows)]
    backbone_length = sum(not isinstance(layer.block, Grey) for layer in detector.trunk.backbone_layers)
    stem = next(module for module in rows[0].block.modules() if isinstance(module, Conv))
    yaml = {
        "nc": len(detector.names),
        "channels": stem.conv.in_channels,
        **copy.deepcopy(_UNIT_SCALE),
        "backbone": layers[:backbone_length],
        "head": [*layers[backbone_length:], [head_inputs, 1, "Detect", ["nc"]]],
        "yaml_file": f"{detector.architecture.name}.yaml",
    }
    if not isinstance(stem.act, nn.SiLU):
        yaml["activation"] = f"nn.{stem.act!r}"
    if head.bin_count != 16:
        yaml["reg_max"] = head.bin_count
    if head.one_to_one is not None:
        yaml["end2end"] = True
    return yaml


def _prepare_heads(detector: Detector) -> list[DetectHead]:
    """Return the heads of `detector`, with the class tower width that Ultralytics builds where possible."""
    heads = [head for head in detector.heads if isinstance(head, DetectHead)]
    if detector.architecture.is_pruned:  # Wider towers would cancel part of the speedup.
        log("If Ultralytics trains this model, it reinitialises the towers at their default widths")
        return heads
    width = compute_class_tower_width(detector.trunk.neck_shapes, len(detector.names))
    if (actual_width := heads[0].get_classifiers()[0].in_channels) > width:
        log(
            f"If Ultralytics trains this model, it reinitialises the class towers "
            f"with {width} channels instead of {actual_width}"
        )
    if not all(list(tower.parameters()) for head in heads for tower in head.box_towers):
        log("If Ultralytics trains this model, it initialises new towers for the branches that have none")
    return [widen_class_towers(head, width) for head in heads]


def _build_model_stub(detector: Detector, settings: dict[str, Any]) -> nn.Module:
    rows, head_inputs = _flatten_graphs(detector)
    heads = _prepare_heads(detector)
    detect = write_detect(heads)
    layers = nn.Sequential(*(write_block(row.block) for row in rows), detect)
    sources = [*(_encode_inputs(row, i) for i, row in enumerate(rows)), head_inputs]
    for i, layer in enumerate(layers):
        qualified_name = f"{type(layer).__module__}.{type(layer).__name__}"
        vars(layer).update(
            i=i,
            f=sources[i],
            type=qualified_name,
            np=sum(parameter.numel() for parameter in layer.parameters()),
        )
    saved_indices = {source for i, row in enumerate(rows) for source in row.inputs if source != i - 1}
    model = create_module_stub(
        "ultralytics.nn.tasks.DetectionModel",
        model=layers,
        save=sorted({*saved_indices, *head_inputs}),
        yaml=_build_yaml(detector, rows, head_inputs, heads[0]),
        names=dict(enumerate(detector.names)),
        nc=len(detector.names),
        stride=detect.stride,
        inplace=True,
        args=settings,
    )
    share_activations(model)
    return model.cpu().to(memory_format=torch.contiguous_format).requires_grad_(False).eval()


def write_detector(detector: Detector, path: Path, overwrite: bool = True) -> None:
    """Write `detector` to the checkpoint `path` in fp32, so that Ultralytics computes the same detections.

    Raises `YoloreError` if Ultralytics cannot represent the model, or if `path` exists and `overwrite` is
    false.
    """
    settings = {"task": "detect", "imgsz": detector.preprocessing.imgsz}
    if detector.names == (SINGLE_CLASS_NAME,):
        settings["single_cls"] = True
    try:
        if reason := find_unsupported_reason(detector):
            raise YoloreError(reason)
        model = _build_model_stub(detector, settings)
    except YoloreError as error:
        raise YoloreError(
            f"{path}: not written, because {error}; ONNX and .safetensors support every model"
        ) from error
    licences = dict.fromkeys(origin.licence for origin in detector.origins if origin.licence)
    checkpoint = {
        "epoch": -1,
        "model": model,
        "ema": None,
        "optimizer": None,
        "train_args": settings,
        "license": "; ".join(licences) or None,
        "yolore": {
            "tile": detector.preprocessing.tile,
            "scaling": detector.preprocessing.scaling,
            "origins": list(map(asdict, detector.origins)),
        },
    }
    with atomic_write(path, overwrite) as temporary_path:
        temporary_path.write_bytes(serialize_with_stubs(checkpoint))
    if tile := detector.preprocessing.tile:
        log(
            f"{path.name} is for tiled images: give Ultralytics tile={tile}, which it cannot read from a file"
        )
