"""Muon, SGD and AdamW on one flat tensor.

A step takes a few kernels and one all-reduce. Every scheduled value is a tensor, so a CUDA graph follows the
schedule. `torch.optim` does not support that for the momentum.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from yolore.training.config import OptimizerName, TrainConfig
from yolore.training.optim.newton_schulz import orthogonalize_matrices
from yolore.training.optim.schedule import Schedule

_ALIGNMENT = 16
"""In elements."""
_BETA2 = 0.99
_ADAMW_RMS = 0.2
"""The typical RMS of an AdamW update. Muon's updates are scaled to it, so both use one learning rate."""
_MIN_MUON_FAN_IN = 16
"""Below it AdamW applies. A depthwise kernel does not mix channels, so it has nothing to orthogonalise."""

Orthogonalizer = Callable[[Tensor, torch.dtype], Tensor]
"""Maps (n, rows, columns) momentum matrices to Muon's updates, computing in the given dtype."""


class Preconditioner(Protocol):
    """Replaces Muon's orthogonalisation for some kernels."""

    def get_group_key(self, name: str, kernel: Tensor) -> Hashable | None:
        """Return None if the parameter `kernel`, called `name`, is not preconditioned.

        Kernels with equal keys and equal matrix shapes are processed together.
        """

    def create_orthogonalizer(self, kernels: Mapping[str, Tensor]) -> Orthogonalizer:
        """Return the orthogonaliser for one group of `kernels`, by name and in the order of the matrices."""


class _Coefficients(NamedTuple):
    """The scalars of one update. All are 0 for a skipped update, which then changes nothing."""

    is_applied: Tensor
    lr: Tensor
    bias_lr: Tensor
    first_moment_rate: Tensor
    """1 - momentum."""
    second_moment_rate: Tensor


class _ParameterGroup(NamedTuple):
    """The properties shared by the parameters in one slice of the flat tensor."""

    algorithm: OptimizerName
    lr_scale: float
    is_bias: bool
    has_weight_decay: bool
    matrix_shape: tuple[int, int] | None
    """For Muon, a kernel's (outputs, fan-in). Kernels of one shape are orthogonalised as a batch."""
    preconditioner_key: Hashable | None


def _align_size(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT


class Optimizer:
    """Owns the storage of the trainable parameters, their gradients and their moments."""

    def __init__(
        self,
        named_parameters: Iterable[tuple[str, nn.Parameter]],
        config: TrainConfig,
        *,
        lr_scales: Mapping[Tensor, float] | None = None,
        final_layers: Collection[Tensor] = (),
        preconditioner: Preconditioner | None = None,
    ) -> None:
        """Make each trainable parameter a view of the flat tensor `weights`.

        Args:
            named_parameters: The parameters and their names. Those that need no gradient are skipped.
            config: Provides the algorithm, the weight decay and the clipping threshold.
            lr_scales: The factor on the learning rate by parameter. The default is 1.
            final_layers: Parameters that use AdamW under Muon, as norms, biases and depthwise kernels do.
            preconditioner: Applies to the parameters that use Muon.
        """
        self._config = config
        final_parameters = set(final_layers)
        groups: dict[_ParameterGroup, dict[str, nn.Parameter]] = defaultdict(dict)
        for name, parameter in named_parameters:
            if not parameter.requires_grad:
                continue
            algorithm = config.optimizer
            shape = len(parameter), parameter.numel() // len(parameter)
            if algorithm == "muon" and (parameter in final_parameters or shape[1] < _MIN_MUON_FAN_IN):
                algorithm = "adamw"
            is_muon = algorithm == "muon"
            group = _ParameterGroup(
                algorithm=algorithm,
                lr_scale=lr_scales.get(parameter, 1.0) if lr_scales else 1.0,
                is_bias=name.endswith("bias"),
                has_weight_decay=parameter.ndim > 1,
                matrix_shape=shape if is_muon else None,
                preconditioner_key=preconditioner.get_group_key(name, parameter)
                if preconditioner and is_muon
                else None,
            )
            groups[group][name] = parameter
        self.parameters = [parameter for members in groups.values() for parameter in members.values()]
        total_size = sum(_align_size(parameter.numel()) for parameter in self.parameters)
        self.weights = self.parameters[0].new_zeros(total_size)
        self.gradients = torch.zeros_like(self.weights)
        self.first_moments = torch.zeros_like(self.weights)

        self._slices: dict[_ParameterGroup, slice] = {}
        self._gradient_views: list[Tensor] = []
        self._second_moments: dict[_ParameterGroup, Tensor] = {}
        self._orthogonalizers: dict[_ParameterGroup, Orthogonalizer] = {}
        offset = 0
        for group, members in groups.items():
            start = offset
            for parameter in members.values():
                layout = parameter.shape, parameter.stride(), offset
                parameter.data = self.weights.as_strided(*layout).copy_(parameter.detach())
                self._gradient_views.append(self.gradients.as_strided(*layout))
                offset += _align_size(parameter.numel())
            self._slices[group] = slice(start, offset)
            if group.algorithm == "adamw":
                self._second_moments[group] = self.weights.new_zeros(offset - start)
            if preconditioner and group.preconditioner_key is not None:
                self._orthogonalizers[group] = preconditioner.create_orthogonalizer(members)

    def set_gradients(self, gradients: Sequence[Tensor]) -> None:
        """Copy `gradients`, one for each of `parameters`, into the flat gradient tensor."""
        torch._foreach_copy_(self._gradient_views, list(gradients))

    def clip_gradients(self) -> Tensor:
        """Limit the gradient's norm to the config's maximum, and return the scalar norm before clipping."""
        norm = self.gradients.dot(self.gradients).sqrt()
        self.gradients *= (self._config.max_gradient_norm / (norm + 1e-6)).clamp(max=1)
        return norm

    def apply_gradients(
        self, schedule: Schedule, update_count: Tensor, dtype: torch.dtype, is_finite: Tensor | None = None
    ) -> None:
        """Update `weights` from `gradients`, which are overwritten.

        Args:
            schedule: The learning rates and the momentum.
            update_count: The number of applied updates, including this one, for AdamW's bias correction.
            dtype: The network's compute dtype. Muon orthogonalises in bf16 if that is bf16, and else in fp32.
            is_finite: A boolean scalar. If it is false, the update changes nothing.
        """
        coefficients = _Coefficients(
            is_applied=torch.ones_like(schedule.lr),
            lr=schedule.lr,
            bias_lr=schedule.bias_lr,
            first_moment_rate=1 - schedule.momentum,
            second_moment_rate=torch.full_like(schedule.lr, 1 - _BETA2),
        )
        if is_finite is not None:
            # A CUDA graph cannot branch, so a skipped update runs with no gradient and all coefficients at 0.
            self.gradients.masked_fill_(~is_finite, 0)
            coefficients = _Coefficients(*(torch.stack(coefficients) * is_finite))
        bias_correction = (1 - _BETA2**update_count).sqrt() / (1 - self._config.momentum**update_count)
        # In fp16, products of small singular values would underflow.
        muon_dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        for group in self._slices:
            self._update_group(group, coefficients, bias_correction, muon_dtype)

    def _update_group(
        self,
        group: _ParameterGroup,
        coefficients: _Coefficients,
        bias_correction: Tensor,
        muon_dtype: torch.dtype,
    ) -> None:
        """Convert the gradients of `group` into its update in place, and apply that update."""
        weights = self.weights[self._slices[group]]
        gradients = self.gradients[self._slices[group]]
        first_moments = self.first_moments[self._slices[group]]
        weight_decay = self._config.weight_decay if group.has_weight_decay else 0
        if group.algorithm == "adamw":
            second_moments = self._second_moments[group].lerp_(
                gradients.square(), coefficients.second_moment_rate
            )
            first_moments.lerp_(gradients, coefficients.first_moment_rate)
            torch.div(first_moments, second_moments.sqrt().add_(1e-8), out=gradients).mul_(bias_correction)
        else:
            if group.algorithm == "sgd" and weight_decay:
                gradients.addcmul_(weights, coefficients.is_applied, value=weight_decay)
            momentum = 1 - coefficients.first_moment_rate
            first_moments.mul_(momentum).add_(gradients)
            gradients.addcmul_(first_moments, momentum)  # Nesterov momentum.
        if group.matrix_shape:
            size = math.prod(group.matrix_shape)
            matrices = gradients.view(-1, _align_size(size))[:, :size].unflatten(1, group.matrix_shape)
            matrices.copy_(self._orthogonalizers.get(group, orthogonalize_matrices)(matrices, muon_dtype))
            matrices *= _ADAMW_RMS * math.sqrt(max(group.matrix_shape))
        if group.algorithm != "sgd" and weight_decay:
            gradients.add_(weights, alpha=weight_decay)
        lr = coefficients.bias_lr if group.is_bias else coefficients.lr
        weights.addcmul_(gradients, lr, value=-group.lr_scale)

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors to checkpoint besides the parameters, without copying them."""
        state = {
            f"second_moments.{index}": tensor for index, tensor in enumerate(self._second_moments.values())
        }
        return state | {"first_moments": self.first_moments}
