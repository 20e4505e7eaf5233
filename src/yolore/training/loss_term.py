"""The interface for losses that a stage adds to the supervised loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from torch import nn

from yolore.structures.tensors import Batch, HeadOutputs, Losses
from yolore.training.data.batch_spec import BatchSpec

TargetSource = Callable[[Batch], HeadOutputs]
"""Computes a loss term's targets for a batch, for example with a frozen network."""


class LossTerm(nn.Module, ABC):
    """An additional loss inside the training step, which moves it to the device.

    The step may be compiled and captured as a CUDA graph. A term must therefore keep its tensor shapes fixed,
    hold its tensors as buffers, and never read a value back to the host.
    """

    def __init__(
        self, source: TargetSource | None = None, adapters: Mapping[str, nn.Module] | None = None
    ) -> None:
        """`source` runs before the student's forward pass, without gradients, and only once if shared.

        `adapters` are trained and checkpointed with the student, but are not saved in the model.
        """
        super().__init__()
        self.source = source
        self.adapters = nn.ModuleDict(adapters)

    @abstractmethod
    def compute_losses(
        self, outputs: HeadOutputs, targets: HeadOutputs | None, batch: Batch, spec: BatchSpec
    ) -> Losses:
        """Return scalar losses by name. The step sums losses that have the same name.

        Args:
            outputs: The student's outputs.
            targets: The result of `source`, or None for a term without one.
            batch: The augmented images and their labels.
            spec: The specification from which `batch` was rendered.
        """
