"""Evaluation of box towers at selected cells only."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from yolore.models.heads.detect import evaluate_at_cells


@given(st.integers(1, 14), st.integers(1, 14), st.integers(1, 12), st.integers(0, 99))
def test_evaluate_at_cells_equals_the_dense_output(height, width, cell_count, seed):
    torch.manual_seed(seed)
    tower = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.SiLU(), nn.Conv2d(4, 5, 3, padding=1))
    x = torch.randn(4, 3, height, width)
    image_indices, rows, columns = (torch.randint(size, (cell_count,)) for size in (4, height, width))
    expected = tower(x)[image_indices, :, rows, columns]
    torch.testing.assert_close(evaluate_at_cells(tower, x, 2, image_indices, rows, columns), expected)
