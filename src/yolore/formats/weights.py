"""Assigns a file's tensors to a module, and renames their keys."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from yolore.models.graph import LayerGraph
from yolore.utils.errors import YoloreError


def use_meta_device() -> torch.device:
    """Return a context in which new modules allocate no memory and draw no random numbers.

    Such a module is usable only after `assign_weights`.
    """
    return torch.device("meta")


def assign_weights(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Assign to `module` a copy of each of `tensors`, converted to the dtype that it expects.

    Raises `YoloreError` if a tensor is missing, is unexpected, has another shape or is not finite.
    """
    state = module.state_dict()
    if mismatched_keys := state.keys() ^ tensors.keys():
        name = min(mismatched_keys)
        raise YoloreError(f"the tensor {name} {'is missing' if name in state else 'belongs to no layer'}")
    copies = {}
    for name, expected in state.items():
        if tensors[name].shape != expected.shape:
            raise YoloreError(f"the tensor {name} is {list(tensors[name].shape)}, not {list(expected.shape)}")
        copies[name] = tensors[name].detach().to(expected.dtype, copy=True).contiguous()
        if not copies[name].isfinite().all():
            raise YoloreError("its weights are not finite")
    module.load_state_dict(copies, assign=True)


def build_layer_rules(prefixes: Sequence[str], graph: LayerGraph, graph_prefix: str) -> list[tuple[str, str]]:
    """Return rules for `rename_tensors` that map `prefixes`, in order, to the layers of `graph` with weights.

    `graph_prefix` is the prefix of `graph` in the detector's state dict.
    """
    weighted_indices = [
        index for index, block in enumerate(graph.blocks) if next(block.parameters(), None) is not None
    ]
    pairs = sorted(zip(prefixes, weighted_indices, strict=True), key=lambda pair: -len(pair[0]))
    return [(rf"^{re.escape(prefix)}\.", f"{graph_prefix}.blocks.{index}.") for prefix, index in pairs]


def rename_tensors(tensors: Mapping[str, Tensor], rules: Sequence[tuple[str, str]]) -> dict[str, Tensor]:
    """Return `tensors` with each (pattern, replacement) in `rules` applied in order to the keys."""
    compiled_rules = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def rename_key(key: str) -> str:
        for pattern, replacement in compiled_rules:
            key = pattern.sub(replacement, key)
        return key

    return {rename_key(key): tensor for key, tensor in tensors.items()}
