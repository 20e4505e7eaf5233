"""Ultralytics' names for the blocks and their submodules, which both the reader and the writer use."""

from typing import NamedTuple

from yolore.models import blocks
from yolore.models.blocks import Block


class BlockMapping(NamedTuple):
    """The yolore block that corresponds to an Ultralytics module class."""

    block_type: type[Block]
    submodule_names: dict[str, str]
    """Maps each Ultralytics submodule name to yolore's."""


_C2F = BlockMapping(blocks.C2f, {"cv1": "split", "m": "blocks", "cv2": "merge"})
_C2 = BlockMapping(blocks.C2, {"cv1": "split", "m": "inner", "cv2": "merge"})
_C3 = BlockMapping(blocks.C3, {"cv1": "main", "cv2": "bypass", "m": "inner", "cv3": "merge"})
_ATTENTION_SUBMODULES = {"qkv": "qkv", "pe": "position", "proj": "project"}

COMPOSITE_BLOCKS = {
    "Bottleneck": BlockMapping(blocks.Bottleneck, {"cv1": "first", "cv2": "second"}),
    "C2f": _C2F,
    "C3k2": _C2F,
    "C2": _C2,
    "C2PSA": _C2,
    "C3": _C3,
    "C3k": _C3,
    "SPPF": BlockMapping(blocks.SPPF, {"cv1": "reduce", "cv2": "merge"}),
    "A2C2f": BlockMapping(blocks.A2C2f, {"cv1": "reduce", "m": "blocks", "cv2": "merge"}),
    "PSABlock": BlockMapping(blocks.AttentionBlock, {"attn": "attention", "ffn": "feed_forward"}),
    "ABlock": BlockMapping(blocks.AttentionBlock, {"attn": "attention", "mlp": "feed_forward"}),
    "Attention": BlockMapping(blocks.Attention, _ATTENTION_SUBMODULES),
    "AAttn": BlockMapping(blocks.AreaAttention, _ATTENTION_SUBMODULES),
}

MASKED_CLASS_BIAS = -30.0
"""With zero weights, this classifier bias keeps a level from scoring the classes of another head."""
