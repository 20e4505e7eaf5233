"""Dynamic loss scaling for fp16 (Micikevicius et al. 2018)."""

import torch
from torch import Tensor

_INITIAL_SCALE = 2.0**16
_MAX_SCALE = 2.0**24
_MIN_SCALE = 2.0**-6
"""A step that overflows even at this scale overflows in its forward pass, which no scale can prevent."""
_GROWTH_INTERVAL = 1000
"""The number of consecutive finite steps after which the scale doubles."""


class LossScale:
    """The factor on the loss that prevents fp16 gradients from underflowing. It halves after an overflow.

    `torch.amp.GradScaler` reads each step's outcome back to the host. This class keeps it on the device, so
    the step remains one CUDA graph.
    """

    def __init__(self, device: torch.device) -> None:
        """Allocate the state on `device`."""
        self.factor = torch.full((), _INITIAL_SCALE, device=device)
        self.skipped_steps = torch.zeros((), device=device)
        """The number of steps that have overflowed since the run began."""
        self._finite_steps = torch.zeros((), device=device)

    def update_factor(self, is_finite: Tensor) -> None:
        """Adjust the factor after a step. The scalar `is_finite` says whether its gradients were finite."""
        self.skipped_steps += ~is_finite
        self._finite_steps.add_(1).mul_(is_finite)
        should_double = self._finite_steps >= _GROWTH_INTERVAL
        self._finite_steps.masked_fill_(should_double, 0)
        self.factor *= torch.where(is_finite, 1.0 + should_double, 0.5)
        self.factor.clamp_(_MIN_SCALE, _MAX_SCALE)

    def is_at_minimum(self) -> bool:
        """Return whether the network overflows fp16 at every scale. This synchronises with the device."""
        return self.factor.item() <= _MIN_SCALE

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors to checkpoint, without copying them."""
        return {
            "loss_scale": self.factor,
            "skipped_steps": self.skipped_steps,
            "finite_steps": self._finite_steps,
        }
