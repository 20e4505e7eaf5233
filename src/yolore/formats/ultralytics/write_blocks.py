"""Converts blocks to modules that unpickle as Ultralytics' classes, and to the YAML rows that build them."""

import copy
import math
from typing import Any

import torch
from torch import nn

from yolore.formats.pickle_writer import create_module_stub
from yolore.formats.ultralytics.names import COMPOSITE_BLOCKS
from yolore.formats.weights import assign_weights, use_meta_device
from yolore.models import blocks
from yolore.models.blocks import Block, Conv, Sequential
from yolore.utils.errors import YoloreError


def get_ultralytics_class_name(block: Block) -> str:
    """Return the name of the Ultralytics class that corresponds to `block`."""
    match block:
        case blocks.C2f():
            is_v8 = all(
                isinstance(child, blocks.Bottleneck)
                and _get_output_width(child.first) == _get_output_width(child.second)
                for child in block.blocks
            )
            return "C2f" if is_v8 else "C3k2"
        case blocks.C2():
            return "C2PSA" if block.second_half else "C2"
        case blocks.AttentionBlock():
            return "ABlock" if isinstance(block.attention, blocks.AreaAttention) else "PSABlock"
        case blocks.AreaAttention():
            return "AAttn"
    return type(block).__name__


def _get_output_width(block: Any) -> int:
    """Return the number of output channels of the last convolution in `block`."""
    return [module for module in block.modules() if isinstance(module, nn.Conv2d)][-1].out_channels


def create_identity_conv(width: int) -> Conv:
    """Create a depthwise 1x1 `Conv` that returns its input of `width` channels unchanged."""
    with use_meta_device():
        conv = Conv(width, width, groups=width, activation="Identity", norm=False)
    assign_weights(conv, {"conv.weight": torch.ones(width, 1, 1, 1), "conv.bias": torch.zeros(width)})
    return conv


def share_activations(model: nn.Module) -> None:
    """Make equal activations in `model` one module, as Ultralytics does. Its IMX500 export counts modules."""
    shared: dict[str, nn.Module] = {}
    for module in list(model.modules()):
        activation = getattr(module, "act", None)
        if activation is not None and not isinstance(activation, nn.Identity):
            module.act = shared.setdefault(repr(activation), activation)


def _write_conv(block: Conv) -> nn.Module:
    """Convert `block`.

    Ultralytics requires a BatchNorm, so a fused convolution gets one that only adds its bias.
    """
    conv = copy.deepcopy(block.conv)
    norm = copy.deepcopy(block.norm)
    if not isinstance(norm, nn.BatchNorm2d):
        norm = nn.BatchNorm2d(conv.out_channels, eps=1e-3, momentum=0.03)
        norm.running_var = torch.full_like(norm.weight, 1 - norm.eps)
        assert conv.bias is not None
        norm.bias = nn.Parameter(conv.bias.detach())
        conv.bias = None
    return create_module_stub(
        "ultralytics.nn.modules.conv.Conv", conv=conv, bn=norm, act=copy.deepcopy(block.act)
    )


def _get_forward_attributes(block: Block) -> dict[str, Any]:
    """Return the attributes, other than submodules, that Ultralytics' `forward` reads for `block`."""
    match block:
        case blocks.Bottleneck() | blocks.AttentionBlock():
            return {"add": block.shortcut}
        case blocks.C2f() | blocks.C2():
            return {"c": _get_output_width(block.split) // 2}
        case blocks.A2C2f():
            return {"gamma": copy.deepcopy(block.gamma)}
        case blocks.SPPF():
            return {
                "m": nn.MaxPool2d(block.kernel, 1, block.kernel // 2),
                "n": block.pools,
                "add": block.shortcut,
            }
        case blocks.Attention():
            value_width = _get_output_width(block.position)
            attributes = {"num_heads": block.heads, "head_dim": value_width // block.heads}
            if isinstance(block, blocks.AreaAttention):
                return attributes | {"area": block.areas, "all_head_dim": value_width}
            return attributes | {"key_dim": block.key_width, "scale": block.key_width**-0.5}
    return {}


def write_block(block: Block) -> nn.Module:
    """Return an Ultralytics module with a copy of the weights of `block`.

    Raises `YoloreError` if none matches.
    """
    match block:
        case Conv():
            return _write_conv(block)
        case Sequential():
            return nn.Sequential(*map(write_block, block))
        case blocks.Concat():
            return create_module_stub("ultralytics.nn.modules.conv.Concat", d=1)
        case blocks.Upsample():
            return nn.Upsample(scale_factor=block.factor, mode=block.mode)
    class_name = get_ultralytics_class_name(block)
    if class_name not in COMPOSITE_BLOCKS:
        raise YoloreError(f"Ultralytics has no block equivalent to {class_name}")
    submodules = {
        ultralytics_name: write_block(getattr(block, native_name))
        for ultralytics_name, native_name in COMPOSITE_BLOCKS[class_name].submodule_names.items()
    }
    return create_module_stub(
        f"ultralytics.nn.modules.block.{class_name}", **submodules, **_get_forward_attributes(block)
    )


def _compute_exact_ratio(numerator: int, denominator: int) -> float:
    """Return a ratio such that `int(denominator * ratio)` equals `numerator` despite rounding."""
    ratio = numerator / denominator
    return ratio if int(denominator * ratio) == numerator else math.nextafter(ratio, math.inf)


def _find_first(block: nn.Module, block_type: type[Block]) -> Any:
    return next((module for module in block.modules() if isinstance(module, block_type)), None)


def _build_csp_row(block: Any, chain: Sequential, hidden_width: int) -> tuple[int, str, list[Any]]:
    class_name = get_ultralytics_class_name(block)
    width = _get_output_width(block.merge)
    expansion = _compute_exact_ratio(hidden_width, width)
    bottleneck = _find_first(chain, blocks.Bottleneck)
    shortcut = bottleneck.shortcut if bottleneck else True
    groups = _find_first(bottleneck.second, Conv).conv.groups if bottleneck else 1
    if class_name == "C2PSA":
        arguments = [width, expansion]
    elif class_name == "C3k2":
        has_attention = _find_first(chain, blocks.Attention) is not None
        arguments = [width, _find_first(chain, blocks.C3) is not None, expansion]
        if has_attention or groups > 1 or not shortcut:  # Releases before YOLO26 lack the fourth argument.
            arguments += [has_attention, groups, shortcut]
    elif class_name == "A2C2f":
        attention_block = _find_first(chain, blocks.AttentionBlock)
        areas = attention_block.attention.areas if attention_block else 1
        mlp_ratio = (
            _compute_exact_ratio(
                _get_output_width(_find_first(attention_block.feed_forward, Conv)), hidden_width
            )
            if attention_block
            else 2.0
        )
        arguments = [
            width,
            attention_block is not None,
            areas,
            block.residual,
            mlp_ratio,
            expansion,
            groups,
            shortcut,
        ]
    else:
        arguments = [width, shortcut, groups, expansion]
    return len(chain), class_name, arguments


def build_yaml_row(block: Block) -> tuple[int, str, list[Any]]:
    """Return the repeats, module name and arguments that build `block` in Ultralytics, unscaled."""
    match block:
        case Conv(conv=conv):
            has_activation = not isinstance(block.act, nn.Identity)
            geometry = conv.kernel_size[0], conv.stride[0], conv.padding[0], conv.groups, conv.dilation[0]
            return 1, "Conv", [conv.out_channels, *geometry, has_activation]
        case Sequential() if len(block):
            return len(block), *build_yaml_row(next(iter(block)))[1:]
        case Sequential():
            return 1, "nn.Identity", []
        case blocks.Concat():
            return 1, "Concat", [1]
        case blocks.Upsample():
            return 1, "nn.Upsample", [None, block.factor, block.mode]
        case blocks.Bottleneck():
            first, second = (_find_first(part, Conv).conv for part in (block.first, block.second))
            kernels = [first.kernel_size[0], second.kernel_size[0]]
            expansion = _compute_exact_ratio(first.out_channels, second.out_channels)
            return 1, "Bottleneck", [second.out_channels, block.shortcut, second.groups, kernels, expansion]
        case blocks.SPPF():
            # In Ultralytics, the long form of the arguments also omits the activation before the pools.
            needs_long_form = isinstance(block.reduce.act, nn.Identity) or block.shortcut or block.pools != 3
            return (
                1,
                "SPPF",
                [
                    _get_output_width(block.merge),
                    block.kernel,
                    *([block.pools, block.shortcut] if needs_long_form else []),
                ],
            )
        case blocks.C2f():
            return _build_csp_row(block, block.blocks, _get_output_width(block.split) // 2)
        case blocks.A2C2f():
            return _build_csp_row(block, block.blocks, _get_output_width(block.reduce))
        case blocks.C2(inner=Sequential() as chain):
            return _build_csp_row(block, chain, _get_output_width(block.split) // 2)
        case blocks.C3(inner=Sequential() as chain):
            return _build_csp_row(block, chain, _get_output_width(block.main))
    raise YoloreError(f"Ultralytics has no layer equivalent to {type(block).__name__}")
