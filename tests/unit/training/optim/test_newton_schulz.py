"""Muon's orthogonalisation, against the singular value decomposition."""

import pytest
import torch

from yolore.training.optim.newton_schulz import orthogonalize_matrices


@pytest.mark.parametrize("shape", [(2, 8, 72), (1, 40, 16)])
def test_singular_vectors_are_kept_and_singular_values_approach_one(shape):
    matrices = torch.randn(shape) * torch.logspace(-1, 0, shape[2])
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    diagonalized = left.mT @ orthogonalize_matrices(matrices).float() @ right.mT
    singular_values = diagonalized.diagonal(dim1=1, dim2=2)
    assert singular_values.min() > 0.6 and singular_values.max() < 1.25
    torch.testing.assert_close(diagonalized, singular_values.diag_embed(), rtol=0, atol=0.08)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.08)])
def test_gram_iteration_matches_the_direct_iteration(dtype, tolerance):
    matrices = torch.randn(3, 32, 288) * torch.logspace(-4, 0, 32)[:, None]
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values /= values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = left @ values.diag_embed() @ right
    assert (orthogonalize_matrices(matrices, dtype) - expected).norm() < tolerance * expected.norm()
