"""A preconditioner that runs Muon in coordinates in which each layer's inputs on old images are white.

A change D of a kernel changes its output by D x. Muon takes the same step in every direction of x, but a few
directions hold most of the variance of x, so those steps change the outputs on old images. In whitened
coordinates, the large steps are in the directions of low variance.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from yolore.datasets.dataset import shuffle_by_name
from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.training.data.augment import NO_AUGMENTATION
from yolore.training.data.sampler import MosaicBatchSampler
from yolore.training.optim.newton_schulz import orthogonalize_matrices
from yolore.training.optim.optimizer import Orthogonalizer

_MAX_IMAGE_COUNT = 64
_BATCH_SIZE = 8
_PATCHES_PER_AXIS = 10
"""The approximate number of patches sampled from each row and column of a feature map."""
_DAMPING = 0.1
"""A fraction of the mean eigenvalue. It bounds the step in directions that the images do not span."""
_UPDATE_GAIN = 3.0
"""The norm of a whitened update relative to Muon's. It can be larger because it changes old outputs less."""


class Whitener(NamedTuple):
    """The inverse square root of the second moment of a kernel's inputs, as a Kronecker product."""

    spatial: Tensor
    """(k x k, k x k) over the kernel's positions."""
    channels: Tensor
    """(C, C) over the input channels."""


def _whiten_matrices(matrices: Tensor, outer: Tensor, inner: Tensor) -> Tensor:
    """Multiply (n, rows, A x B) `matrices` by kron(`outer`, `inner`), of (n, A, A) and (n, B, B)."""
    x = matrices.unflatten(2, (outer.shape[-1], inner.shape[-1]))
    x = torch.einsum("nrab,nbd->nrad", x, inner)
    return torch.einsum("nrad,nac->nrcd", x, outer).flatten(2)


def _orthogonalize_whitened(factors: Sequence[Tensor], matrices: Tensor, dtype: torch.dtype) -> Tensor:
    factors = [factor.to(dtype) for factor in factors]
    whitened = _whiten_matrices(matrices.to(dtype), *factors)
    updates = _whiten_matrices(orthogonalize_matrices(whitened, dtype), *factors).float()
    target_norm = _UPDATE_GAIN * math.sqrt(min(updates.shape[1:]))
    return updates * (target_norm / updates.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12))


@dataclass(frozen=True)
class WhiteningPreconditioner:
    """An implementation of `optimizer.Preconditioner`."""

    whiteners: Mapping[str, Whitener]
    """By the name of the network's parameter."""

    def _get_factors(self, name: str, kernel: Tensor) -> tuple[Tensor, ...]:
        """Return the Kronecker factors for `kernel` in the order of its axes in memory."""
        whitener = self.whiteners[name]
        return whitener[::-1] if kernel.is_contiguous() else whitener

    def get_group_key(self, name: str, kernel: Tensor) -> tuple[int, ...] | None:
        """Return the sizes of the factors for `kernel`, or None if there is no whitener for `name`."""
        return tuple(map(len, self._get_factors(name, kernel))) if name in self.whiteners else None

    def create_orthogonalizer(self, kernels: Mapping[str, Tensor]) -> Orthogonalizer:
        """Stack the factors for `kernels` on their device, and return a function that applies them."""
        device = next(iter(kernels.values())).device
        factors_by_axis = zip(*(self._get_factors(*item) for item in kernels.items()), strict=True)
        return partial(
            _orthogonalize_whitened, [torch.stack(factors).to(device) for factors in factors_by_axis]
        )


def _compute_inverse_root(moment: Tensor) -> Tensor:
    eigenvalues, eigenvectors = torch.linalg.eigh(moment.double())
    relative_values = eigenvalues / eigenvalues.mean().clamp(min=1e-30)
    return ((eigenvectors * (relative_values + _DAMPING).rsqrt()) @ eigenvectors.T).float()


@torch.no_grad()
def measure_whitening(detector: Detector, samples: Sequence[Sample]) -> WhiteningPreconditioner:
    """Measure the inputs of each ungrouped convolution in the main network of `detector`, on `samples`."""
    network = copy.deepcopy(detector).build_network().eval()
    moments: dict[str, list[tuple[Tensor, Tensor]]] = defaultdict(list)

    def record_moments(name: str, layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        stride = max(1, x.shape[-1] // _PATCHES_PER_AXIS)
        patches = F.unfold(x, layer.kernel_size, padding=layer.kernel_size[0] // 2, stride=stride)
        patches = patches.unflatten(1, (layer.in_channels, -1))
        spatial_moment = torch.einsum("bcip,bcjp->ij", patches, patches)
        channel_moment = torch.einsum("bikp,bjkp->ij", patches, patches)
        moments[name].append((spatial_moment, channel_moment))

    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d) and layer.groups == 1:
            layer.register_forward_pre_hook(partial(record_moments, f"{name}.weight"))

    samples = shuffle_by_name(samples)[:_MAX_IMAGE_COUNT]
    sampler = MosaicBatchSampler(
        samples, None, (), _BATCH_SIZE, detector.preprocessing, NO_AUGMENTATION, (0,), torch.device("cpu")
    )
    order = sampler.sample_epoch_order(0, math.ceil(len(samples) / _BATCH_SIZE))
    for step_index in range(len(order)):
        network(sampler.render_batch(order, step_index).images)
    whiteners = {
        name: Whitener(
            *(_compute_inverse_root(torch.stack(axis).sum(0)) for axis in zip(*batches, strict=True))
        )
        for name, batches in moments.items()
    }
    return WhiteningPreconditioner(whiteners)
