"""The Newton-Schulz iteration with which Muon orthogonalises its updates (Jordan et al. 2024)."""

import torch
from torch import Tensor

_COEFFICIENTS = 3.4445, -4.7750, 2.0315
_ITERATION_COUNT = 5
_MIN_GRAM_ASPECT_RATIO = 3
"""From this ratio of columns to rows on, iterating on the Gram matrix is faster."""


def orthogonalize_matrices(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Return the (n, rows, columns) `matrices` with singular values close to 1, computed in `dtype`."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT, dtype).mT
    linear, cubic, quintic = _COEFFICIENTS
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)).to(dtype)
    # In bf16 a GPU is limited by the number of kernel launches, which the Gram iteration increases.
    if x.shape[2] >= _MIN_GRAM_ASPECT_RATIO * x.shape[1] and (x.is_cpu or dtype == torch.float32):
        for iteration_count in (2, 2, 1) if dtype == torch.bfloat16 else (2, 3):
            x = _iterate_on_gram(x, iteration_count)
        return x
    for _ in range(_ITERATION_COUNT):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x


def _iterate_on_gram(x: Tensor, iteration_count: int) -> Tensor:
    """Run the iterations on the Gram matrix, which is far smaller than a wide `x`, and multiply by `x` once.

    Rounding errors grow twelvefold per iteration, which limits `iteration_count` to 3 in fp32 and 2 in bf16.
    """
    linear, cubic, quintic = _COEFFICIENTS

    def evaluate_polynomial(gram: Tensor) -> Tensor:
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        polynomial.diagonal(dim1=1, dim2=2).add_(linear)
        return polynomial

    gram = x @ x.mT
    product = polynomial = evaluate_polynomial(gram)
    for _ in range(iteration_count - 1):
        gram = polynomial @ gram @ polynomial
        polynomial = evaluate_polynomial(gram)
        product = polynomial @ product
    return product @ x
