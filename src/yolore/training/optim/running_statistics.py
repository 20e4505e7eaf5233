"""BatchNorm's running statistics as one flat tensor."""

import torch
from torch import Tensor, nn


class RunningStatistics:
    """Reads and writes the running means and variances of a module's BatchNorm layers."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        """Cover the layers of `module`, which is on `device`, that are currently in training mode."""
        layers = (layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d) and layer.training)
        self._buffers = [
            buffer for layer in layers for buffer in layer.buffers(False) if buffer.is_floating_point()
        ]
        self._device = device

    def read_values(self) -> Tensor:
        """Return a flat copy of the statistics. It is empty if no layer is covered."""
        return torch.cat(self._buffers) if self._buffers else torch.empty(0, device=self._device)

    def write_values(self, values: Tensor) -> None:
        """Copy `values`, in the layout of `read_values`, into the layers."""
        if self._buffers:
            torch._foreach_copy_(self._buffers, values.split([len(buffer) for buffer in self._buffers]))
