"""Direct oneDNN convolutions, and the fallback to the public convolution."""

from types import SimpleNamespace

import pytest
import torch
from support.helpers import calibrate_batch_norm
from torch import nn

from yolore.models.blocks import Conv
from yolore.models.fusion import enable_onednn, fuse_conv_bn

OPERATOR_NAMES = "_reorder_convolution_weight", "_convolution_pointwise"


def assert_same_output_with_onednn():
    """Return the convolution that `enable_onednn` left in a fused block."""
    block = calibrate_batch_norm(Conv(3, 8, 3))
    images = torch.rand(2, 3, 16, 16)
    fused = enable_onednn(fuse_conv_bn(block))
    torch.testing.assert_close(fused(images), block(images))
    return fused.conv


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch build has no oneDNN")
def test_enable_onednn_calls_the_private_operators():
    assert assert_same_output_with_onednn()._packed_weight.is_mkldnn


@pytest.mark.parametrize("missing_name", OPERATOR_NAMES)
def test_enable_onednn_keeps_the_public_convolution_if_an_operator_is_missing(missing_name, monkeypatch):
    operators = {
        name: getattr(torch.ops.mkldnn, name, None) for name in OPERATOR_NAMES if name != missing_name
    }
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace(**operators))
    assert type(assert_same_output_with_onednn()) is nn.Conv2d
