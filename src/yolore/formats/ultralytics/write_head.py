"""Converts all heads of a detector to the single `Detect` module of an Ultralytics model."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.formats.pickle_writer import create_module_stub
from yolore.formats.ultralytics.names import MASKED_CLASS_BIAS
from yolore.formats.ultralytics.write_blocks import create_identity_conv, write_block
from yolore.models.blocks import Block, Conv, Sequential
from yolore.models.heads.detect import DetectHead


def _create_pointwise_conv(weight: Tensor, bias: Tensor | None) -> nn.Conv2d:
    conv = nn.Conv2d(weight.shape[1], len(weight), 1, bias=bias is not None, device="meta")
    conv.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        conv.bias = nn.Parameter(bias.detach().clone())
    return conv


def _write_tower(
    tower: nn.Module, final_layer: nn.Module, masked_before: int = 0, masked_after: int = 0
) -> nn.Sequential:
    """Convert `tower` and `final_layer`, which gets `masked_before` and `masked_after` masked outputs."""
    assert isinstance(tower, Block) and isinstance(final_layer, nn.Conv2d) and final_layer.bias is not None
    weight = F.pad(final_layer.weight, (0, 0, 0, 0, 0, 0, masked_before, masked_after))
    bias = F.pad(final_layer.bias, (masked_before, masked_after), value=MASKED_CLASS_BIAS)
    layers = list(tower) if isinstance(tower, Sequential) else [tower]
    # Ultralytics requires a `Conv` as a tower's first module, and the final layer as its third.
    layers = layers or [create_identity_conv(final_layer.in_channels) for _ in range(2)]
    return nn.Sequential(*map(write_block, layers), _create_pointwise_conv(weight, bias))


def _write_towers(heads: Sequence[DetectHead]) -> tuple[nn.ModuleList, nn.ModuleList]:
    """Return the box towers and the class towers of all levels of `heads`, in head order."""
    box_towers = nn.ModuleList()
    class_towers = nn.ModuleList()
    masked_before = 0
    masked_after = sum(head.class_count for head in heads)
    for head in heads:
        masked_after -= head.class_count
        for level in range(len(head.strides)):
            box_towers.append(_write_tower(head.box_towers[level], head.regressors[level]))
            class_towers.append(
                _write_tower(head.class_towers[level], head.classifiers[level], masked_before, masked_after)
            )
        masked_before += head.class_count
    return box_towers, class_towers


def write_detect(heads: Sequence[DetectHead]) -> nn.Module:
    """Return one `Detect` module with the levels of all `heads`.

    Each level masks the other heads' classes.
    """
    bin_count = heads[0].bin_count
    class_count = sum(head.class_count for head in heads)
    strides = torch.tensor([float(stride) for head in heads for stride in head.strides])
    submodules: dict[str, nn.Module] = dict(zip(("cv2", "cv3"), _write_towers(heads), strict=True))
    if bin_count > 1:
        expectation_conv = _create_pointwise_conv(
            torch.arange(float(bin_count)).view(1, bin_count, 1, 1), None
        )
        submodules["dfl"] = create_module_stub(
            "ultralytics.nn.modules.block.DFL", conv=expectation_conv, c1=bin_count
        )
    else:
        submodules["dfl"] = nn.Identity()
    if one_to_one_heads := [head.one_to_one for head in heads if head.one_to_one is not None]:
        submodules["one2one_cv2"], submodules["one2one_cv3"] = _write_towers(one_to_one_heads)
    sizes = {"nc": class_count, "nl": len(strides), "reg_max": bin_count, "no": class_count + 4 * bin_count}
    return create_module_stub(
        "ultralytics.nn.modules.head.Detect", **submodules, **sizes, stride=strides, inplace=True
    )


@torch.no_grad()
def widen_class_towers(head: DetectHead, width: int) -> DetectHead:
    """Return a copy of `head` with the same outputs, whose class towers have at least `width` channels.

    When Ultralytics rebuilds a model for training, it derives that width from the class count and discards
    tensors of other shapes. The added channels duplicate existing ones, and have zero weights in the next
    layer.
    """
    head = copy.deepcopy(head)
    for tower, classifier in zip(head.get_class_towers(), head.get_classifiers(), strict=True):
        added_input_count = 0
        for block in [module for module in tower.modules() if isinstance(module, Conv)]:
            conv = block.conv
            is_depthwise = conv.groups > 1
            added_output_count = added_input_count if is_depthwise else max(width - conv.out_channels, 0)
            channel_indices = torch.arange(conv.out_channels + added_output_count) % conv.out_channels
            for module in conv, block.norm:
                for tensor in (*module.parameters(), *module.buffers()):
                    if tensor.ndim:
                        tensor.data = tensor.data[channel_indices]
            conv.out_channels += added_output_count
            if isinstance(block.norm, nn.BatchNorm2d):
                block.norm.num_features += added_output_count
            _add_input_channels(conv, added_input_count)
            added_input_count = added_output_count
        _add_input_channels(classifier, added_input_count)
    return head


def _add_input_channels(conv: nn.Conv2d, channel_count: int) -> None:
    conv.in_channels += channel_count
    if conv.groups > 1:
        conv.groups += channel_count
    else:
        conv.weight.data = F.pad(conv.weight.data, (0, 0, 0, 0, 0, channel_count))
