"""Checksums of tensor files."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import (
    write_file,
)

from yolore import YoloreError
from yolore.formats.tensor_file import read_tensors, write_tensors


def test_every_flipped_bit_is_detected():
    tensors = {"weights": torch.randn(3, 4), "count": torch.tensor(7), "none": torch.empty(0)}
    write_tensors(Path("intact"), tensors, {"epoch": 3})
    content = Path("intact").read_bytes()

    @given(st.integers(0, len(content) - 1), st.integers(0, 7))
    def check_flipped_bit(position, bit):
        write_file(
            "flipped", content[:position] + bytes([content[position] ^ 1 << bit]) + content[position + 1 :]
        )
        with pytest.raises(YoloreError, match="flipped: damaged"):
            read_tensors(Path("flipped"))

    check_flipped_bit()
    write_file("flipped", content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(YoloreError, match="the tensor weights does not match its checksum"):
        read_tensors(Path("flipped"))
