"""Converts Ultralytics' pickled modules to blocks with the same weights.

The structure is read from the modules and not from the YAML, because users edit the YAML and releases
interpret it differently. A module with an unknown submodule or tensor is rejected, so that no model loads
with wrong outputs.
"""

import math
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from yolore.formats.pickle_parser import UnpickledStub
from yolore.formats.ultralytics.names import COMPOSITE_BLOCKS
from yolore.formats.weights import assign_weights, use_meta_device
from yolore.models.blocks import A2C2f, Block, Concat, Conv, FinalConv, Sequential, Upsample
from yolore.utils.errors import YoloreError

_CONVOLUTIONS = "Conv2d", "QuantConv2d"


def _require_supported(condition: bool, module: UnpickledStub, problem: str) -> None:
    if not condition:
        raise YoloreError(f"unsupported block {module.type_name} with {problem}")


def _require_members(module: UnpickledStub, expected: Collection[str]) -> None:
    actual = {*module.children, *module.direct_tensors}
    _require_supported(actual == set(expected), module, f"the members {', '.join(sorted(actual))}")


def _get_square_setting(module: UnpickledStub, name: str) -> Any:
    """Return the setting `name` of `module`, which PyTorch stores once or per axis.

    The axes must be equal.
    """
    value = module.state[name]
    values = set(value) if isinstance(value, list | tuple) else {value}
    _require_supported(len(values) == 1 and not isinstance(value, str), module, f"{name} {value}")
    return values.pop()


def get_float_weights(conv: UnpickledStub) -> dict[str, Tensor]:
    """Return the tensors of `conv` with any pruning mask applied, and without the quantisation range."""
    tensors = {name: tensor for name, tensor in conv.direct_tensors.items() if name != "amax"}
    for name in "weight", "bias":
        if f"{name}_mask" in tensors:  # From `torch.nn.utils.prune`.
            values, mask = tensors.pop(f"{name}_orig"), tensors.pop(f"{name}_mask")
            _require_supported(mask.shape == values.shape, conv, "a pruning mask of another shape")
            tensors[name] = values * mask
    return tensors


def _read_conv(module: UnpickledStub) -> Conv:
    """Convert Ultralytics' `Conv` `module`. A fused one has a bias and no BatchNorm."""
    has_norm = "bn" in module.children
    _require_members(module, ["conv", "bn", "act"] if has_norm else ["conv", "act"])
    conv = module.children["conv"]
    activation = module.children["act"]
    _require_supported(
        conv.type_name in _CONVOLUTIONS and conv.state.get("padding_mode", "zeros") == "zeros",
        module,
        conv.type_name,
    )
    _require_supported(
        activation.state.get("approximate", "none") == "none", activation, "an approximate activation"
    )
    tensors = {f"conv.{name}": tensor for name, tensor in get_float_weights(conv).items()}
    settings = {"norm": has_norm, "bias": "conv.bias" in tensors}
    if has_norm:
        norm = module.children["bn"]
        _require_supported(norm.type_name in ("BatchNorm2d", "SyncBatchNorm"), module, norm.type_name)
        tensors |= {f"norm.{name}": tensor for name, tensor in norm.direct_tensors.items()}
        settings["eps"] = norm.state["eps"]
    # Pruning tools change the weights, and do not always update the attributes that state their size.
    output_width, inputs_per_group = tensors["conv.weight"].shape[:2]
    with use_meta_device():
        block = Conv(
            inputs_per_group * conv.state["groups"],
            output_width,
            _get_square_setting(conv, "kernel_size"),
            _get_square_setting(conv, "stride"),
            conv.state["groups"],
            activation.type_name,
            padding=_get_square_setting(conv, "padding"),
            dilation=_get_square_setting(conv, "dilation"),
            slope=activation.state.get("negative_slope", 0.0),
            **settings,
        )
    assign_weights(block, tensors)
    return block


def read_final_conv(module: UnpickledStub) -> FinalConv:
    """Convert `module`, the `Conv2d` at the end of a tower, to a `FinalConv` with the same weights."""
    _require_supported(module.type_name in _CONVOLUTIONS, module, "the role of a tower's final layer")
    tensors = get_float_weights(module)
    output_width, input_width = tensors["weight"].shape[:2]
    with use_meta_device():
        conv = FinalConv(input_width, output_width)
    assign_weights(conv, tensors)
    return conv


def _read_block_settings(module: UnpickledStub) -> dict[str, Any]:
    """Return the constructor arguments of the composite `module` that are not blocks."""
    state = module.state
    match module.type_name:
        case "Bottleneck" | "PSABlock":
            return {"shortcut": bool(state["add"])}
        case "C2PSA":
            return {"second_half": True}
        case "A2C2f":
            return {"residual": "gamma" in module.direct_tensors}
        case "AAttn":
            return {"heads": state["num_heads"], "key_width": state["head_dim"], "areas": state["area"]}
        case "Attention":
            _require_supported(
                math.isclose(state["scale"], state["key_dim"] ** -0.5), module, "a non-default scale"
            )
            return {"heads": state["num_heads"], "key_width": state["key_dim"]}
        case "SPPF":
            pool = module.children["m"]
            _require_supported(
                pool.type_name == "MaxPool2d" and _get_square_setting(pool, "stride") == 1,
                module,
                pool.type_name,
            )
            kernel = _get_square_setting(pool, "kernel_size")
            return {"kernel": kernel, "pools": state.get("n", 3), "shortcut": bool(state.get("add"))}
    return {}


def _read_composite(module: UnpickledStub) -> Block:
    block_type, submodule_names = COMPOSITE_BLOCKS[module.type_name]
    settings = _read_block_settings(module)
    other_members = ["m"] if module.type_name == "SPPF" else ["gamma"] if settings.get("residual") else []
    _require_members(module, [*submodule_names, *other_members])
    children = {
        native_name: read_block(module.children[ultralytics_name])
        for ultralytics_name, native_name in submodule_names.items()
    }
    block = block_type(**children, **settings)
    if isinstance(block, A2C2f) and block.gamma is not None:
        gamma = module.direct_tensors["gamma"].detach().float().clone()
        _require_supported(
            gamma.shape == block.gamma.shape and bool(gamma.isfinite().all()), module, "a damaged gamma"
        )
        block.gamma = nn.Parameter(gamma)
    return block


def read_block(module: UnpickledStub) -> Block:
    """Convert `module` to a block with the same weights. Raises `YoloreError` if it is unsupported."""
    match module.type_name:
        case "Conv" | "DWConv":
            return _read_conv(module)
        case "Sequential" | "ModuleList" | "Identity":
            return Sequential(read_block(child) for child in module.children.values())
        case "Concat":
            _require_members(module, [])
            _require_supported(module.state["d"] == 1, module, "an axis other than the channel axis")
            return Concat()
        case "Upsample":
            factor = _get_square_setting(module, "scale_factor")
            is_supported = factor is not None and factor % 1 == 0 and not module.state.get("align_corners")
            _require_supported(is_supported, module, "a fixed size, a fractional factor or aligned corners")
            return Upsample(int(factor), module.state["mode"])
        case type_name if type_name in COMPOSITE_BLOCKS:
            return _read_composite(module)
    raise YoloreError(f"unsupported block {module.type_name}")
