"""Imports an Ultralytics checkpoint with the layer graph that it defines."""

import copy
from collections.abc import Sequence
from itertools import filterfalse, groupby
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from yolore.formats.pickle_parser import UnpickledStub
from yolore.formats.torch_file import MAX_VALUES
from yolore.formats.ultralytics.checkpoint import Checkpoint
from yolore.formats.ultralytics.names import MASKED_CLASS_BIAS
from yolore.formats.ultralytics.read_blocks import get_float_weights, read_block, read_final_conv
from yolore.formats.ultralytics.write_blocks import create_identity_conv
from yolore.inference.stored_names import parse_stored_names
from yolore.models.blocks import Block, Conv, FinalConv, Grey, Sequential, Upsample
from yolore.models.detector import Detector, Origin
from yolore.models.families import ULTRALYTICS, Architecture
from yolore.models.graph import IMAGE_INDEX, LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.structures.class_names import SINGLE_CLASS_NAME
from yolore.structures.preprocessing import Preprocessing, get_stored_scaling
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option

_EXTRA_OUTPUTS_BY_HEAD = {
    "Segment": "masks",
    "Segment26": "masks",
    "Pose": "keypoints",
    "Pose26": "keypoints",
}
_DETECT_SUBMODULES = {"cv2", "cv3", "one2one_cv2", "one2one_cv3", "dfl"}


class _Layer(NamedTuple):
    block: Block
    inputs: list[int]


def _read_blocks(modules: Sequence[UnpickledStub]) -> list[Block]:
    blocks = []
    for index, module in enumerate(modules):
        try:
            blocks.append(read_block(module))
        except YoloreError as error:
            raise YoloreError(f"layer {index}: {error}") from error
    return blocks


def _read_input_indices(module: UnpickledStub, index: int, offset: int) -> list[int]:
    """Return the input layers of `module`, which becomes layer `index`.

    Ultralytics' negative indices are relative to the layer itself. Its absolute ones are shifted by `offset`.
    """
    sources = module.state["f"]
    return [
        index + source if source < 0 else source + offset
        for source in (sources if isinstance(sources, list) else [sources])
    ]


def _read_layers(modules: Sequence[UnpickledStub]) -> tuple[list[_Layer], list[int]]:
    """Return all of `modules` except the head as layers, and the indices of the head's inputs.

    A model with one input channel gets a `Grey` block as its first layer.
    """
    blocks = _read_blocks(modules[:-1])
    channel_count = next(
        module for module in blocks[0].modules() if isinstance(module, Conv)
    ).conv.in_channels
    if channel_count not in (1, 3):
        raise YoloreError(f"it takes images of {channel_count} channels, but only 1 and 3 are supported")
    layers = [_Layer(Grey(), [IMAGE_INDEX])] if channel_count == 1 else []
    offset = len(layers)
    for block, module in zip(blocks, modules[:-1], strict=True):
        layers.append(_Layer(block, _read_input_indices(module, len(layers), offset)))
    return layers, _read_input_indices(modules[-1], len(layers), offset)


def _is_identity(block: Block) -> bool:
    """Return whether `block` is an identity convolution that the writer inserts into an empty tower."""
    if not isinstance(block, Conv) or block.conv.groups == 1 or not isinstance(block.act, nn.Identity):
        return False
    fused = copy.deepcopy(block).eval()
    fused.fuse()
    actual, expected = fused.conv, create_identity_conv(block.conv.in_channels).conv
    return actual.weight.shape == expected.weight.shape and all(
        map(torch.allclose, actual.parameters(), expected.parameters())
    )


def _read_towers(towers: UnpickledStub, levels: Sequence[int]) -> tuple[list[Block], list[FinalConv]]:
    """Return the entries of `towers` at `levels`, split into the towers and their final layers."""
    modules_by_level = [list(towers.children[str(level)].children.values()) for level in levels]
    blocks: list[Block] = [
        Sequential(filterfalse(_is_identity, map(read_block, modules[:-1]))) for modules in modules_by_level
    ]
    return blocks, [read_final_conv(modules[-1]) for modules in modules_by_level]


def _get_tower_prefixes(detect: UnpickledStub) -> list[str]:
    """Return the attribute prefix of each pair of towers in `detect`. The first pair is used for prediction.

    Fusion deletes one of YOLO26's two pairs.
    """
    return [prefix for prefix in ("", "one2one_") if f"{prefix}cv2" in detect.children]


def _read_head(
    detect: UnpickledStub, levels: Sequence[int], strides: Sequence[int], class_indices: Sequence[int]
) -> DetectHead:
    head = None
    for prefix in reversed(_get_tower_prefixes(detect)):
        box_towers, regressors = _read_towers(detect.children[f"{prefix}cv2"], levels)
        class_towers, classifiers = _read_towers(detect.children[f"{prefix}cv3"], levels)
        head = DetectHead(strides, box_towers, regressors, class_towers, classifiers, one_to_one=head)
    assert head is not None
    head.reorder_classes(class_indices)
    return head


def _find_head_groups(detect: UnpickledStub, class_count: int) -> list[tuple[list[int], list[int]]]:
    """Return the level indices and the class indices of each head in `detect`.

    There is one head, unless yolore wrote the file from a model with branches. In that case, each level masks
    the classes of the other heads.
    """

    def find_unmasked_classes(tower: UnpickledStub) -> list[int]:
        classifier = get_float_weights(list(tower.children.values())[-1])
        if len(classifier["bias"]) != class_count:
            raise YoloreError(f"it has {class_count} class names, and a head for {len(classifier['bias'])}")
        is_unmasked = classifier["weight"].flatten(1).any(1) | (classifier["bias"] != MASKED_CLASS_BIAS)
        return is_unmasked.nonzero().flatten().tolist()

    towers = list(detect.children[f"{_get_tower_prefixes(detect)[0]}cv3"].children.values())
    if len(towers) * class_count > MAX_VALUES:
        raise YoloreError(
            f"its {len(towers)} levels times {class_count} classes are more than {MAX_VALUES:,}"
        )
    level_runs = groupby(range(len(towers)), key=lambda level: find_unmasked_classes(towers[level]))
    groups = [(list(levels), class_indices) for class_indices, levels in level_runs]
    if all(class_indices for _, class_indices in groups) and [
        index for _, class_indices in groups for index in class_indices
    ] == list(range(class_count)):
        return groups
    return [(list(range(len(towers))), list(range(class_count)))]


def _find_backbone_levels(trunk: LayerGraph, neck: Sequence[int]) -> list[int]:
    """Return the last layer of `trunk` before the first upsampling, at each stride of the layers `neck`."""
    last_index_by_stride = {}
    for layer in trunk.layers:
        if isinstance(layer.block, Upsample):
            break
        last_index_by_stride[layer.stride] = layer.layer_index
    strides = dict.fromkeys(trunk.shapes[index].stride for index in neck)
    return [last_index_by_stride[stride] for stride in strides if stride in last_index_by_stride]


def _read_names(checkpoint: Checkpoint, detect: UnpickledStub) -> tuple[str, ...]:
    """Return the class names of `checkpoint`, or the class indices of `detect` if it stores none."""
    if checkpoint.names is not None:
        return parse_stored_names(checkpoint.names)
    *_, tower = detect.children[f"{_get_tower_prefixes(detect)[0]}cv3"].children.values()
    *_, classifier = tower.children.values()
    return tuple(map(str, range(min(len(get_float_weights(classifier)["bias"]), MAX_VALUES))))


def _check_anchor_free(detect: UnpickledStub) -> None:
    if "m" in detect.children and "anchors" in detect.direct_tensors:
        raise YoloreError(
            "an anchor-based YOLOv5 (or YOLOv3 or YOLOv7), which is not YOLOv5u. Export it with its own "
            "repository, as in `python export.py --weights FILE.pt --include onnx`. The ONNX file runs in "
            "`predict` and `val`, and `distill` with "
            f"{format_option('teacher', 'FILE.onnx')} makes a trainable model from it"
        )


def _has_quantized_layers(module: UnpickledStub) -> bool:
    return module.type_name == "QuantConv2d" or any(map(_has_quantized_layers, module.children.values()))


def _check_head(path: Path, detect: UnpickledStub) -> None:
    _check_anchor_free(detect)
    if detect.type_name == "Classify":
        raise YoloreError(
            f"a classifier cannot detect objects; it can initialise a detector as {format_option('backbone')}"
        )
    if detect.type_name in _EXTRA_OUTPUTS_BY_HEAD:
        extra_outputs = _EXTRA_OUTPUTS_BY_HEAD[detect.type_name]
        log(f"{path.name} loads as a box detector: its {extra_outputs} are left out")
    elif detect.type_name != "Detect":
        raise YoloreError(f"unsupported head {detect.type_name}")
    elif not (_get_tower_prefixes(detect) and detect.children.keys() <= _DETECT_SUBMODULES):
        raise YoloreError(f"unsupported head Detect with the submodules {', '.join(detect.children)}")


def read_detector(checkpoint: Checkpoint) -> Detector:
    """Build a detector with the weights of `checkpoint`. Raises `YoloreError` if a module is unsupported."""
    modules = checkpoint.layers
    detect = modules[-1]
    file_name = checkpoint.path.name
    _check_head(checkpoint.path, detect)
    names = _read_names(checkpoint, detect)
    layers, head_inputs = _read_layers(modules)

    graphs: list[LayerGraph] = []
    heads = []
    start = 0
    for levels, class_indices in _find_head_groups(detect, len(names)):
        graph = LayerGraph(graphs[0] if graphs else None)
        # Each branch's layer indices continue from the trunk's, and not from those of the previous branch.
        graph_indices = {index: graph.first_index + index - start for index in range(start, len(layers))}
        end = max(head_inputs[level] for level in levels) + 1
        for block, inputs in layers[start:end]:
            graph.add(block, *(graph_indices.get(source, source) for source in inputs))
        neck = [graph_indices.get(head_inputs[level], head_inputs[level]) for level in levels]
        graph.set_levels(backbone=[] if graphs else _find_backbone_levels(graph, neck), neck=neck)
        graphs.append(graph)
        heads.append(_read_head(detect, levels, [shape.stride for shape in graph.neck_shapes], class_indices))
        start = max(start, end)

    imgsz = checkpoint.train_args.get("imgsz") or 640
    metadata = checkpoint.yolore_metadata
    preprocessing = Preprocessing(
        int(max(imgsz) if isinstance(imgsz, list | tuple) else imgsz),
        tile=metadata.get("tile"),
        scaling=get_stored_scaling(metadata),
    )
    origins = [Origin(**stored) for stored in metadata.get("origins", ())] or [checkpoint.origin]
    architecture = Architecture(checkpoint.model_name, ULTRALYTICS.name)
    detector = Detector(architecture, graphs, heads, names, preprocessing, origins)
    if _has_quantized_layers(checkpoint.model):
        log(f"{file_name} is quantisation-aware: its weights load in float, without their INT8 ranges")
    if checkpoint.train_args.get("single_cls") and len(names) > 1 and len(heads) == 1:
        # Older releases kept every name, but trained only the first output.
        log(f"{file_name} was trained with single_cls, so its only class is {SINGLE_CLASS_NAME!r}")
        heads[0].reorder_classes([0])
        return Detector(architecture, graphs, heads, [SINGLE_CLASS_NAME], preprocessing, origins)
    return detector


def read_classifier(checkpoint: Checkpoint) -> list[Block]:
    """Return the layers before the head of the classifier `checkpoint`.

    Raises `YoloreError` for a detector.
    """
    *modules, head = checkpoint.layers
    if head.type_name != "Classify":
        raise YoloreError(
            f"not a classifier; pass a detector as {format_option('model')} or {format_option('weights')}"
        )
    return _read_blocks(modules)
