"""The building blocks of layer graphs. Importing them here registers each type for model files."""

from yolore.models.blocks.attention import A2C2f, AreaAttention, Attention, AttentionBlock
from yolore.models.blocks.base import Block, FeatureShape, Sequential, build_block
from yolore.models.blocks.conv import Conv, FinalConv, Focus, create_conv3x3
from yolore.models.blocks.csp import C2, C3, SPPF, Bottleneck, C2f
from yolore.models.blocks.routing import Add, Concat, Grey, Select, Upsample
from yolore.models.blocks.timm_backbone import TimmBackbone
from yolore.models.blocks.vit import Transformer

__all__ = [
    "C2",
    "C3",
    "SPPF",
    "A2C2f",
    "Add",
    "AreaAttention",
    "Attention",
    "AttentionBlock",
    "Block",
    "Bottleneck",
    "C2f",
    "Concat",
    "Conv",
    "FeatureShape",
    "FinalConv",
    "Focus",
    "Grey",
    "Select",
    "Sequential",
    "TimmBackbone",
    "Transformer",
    "Upsample",
    "build_block",
    "create_conv3x3",
]
