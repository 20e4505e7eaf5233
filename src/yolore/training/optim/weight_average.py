"""The exponential moving average (EMA) of the weights and of BatchNorm's running statistics."""

import math

from torch import Tensor

from yolore.training.optim.running_statistics import RunningStatistics

_MAX_DECAY = 0.9999
_WARMUP_TIME_CONSTANT = 2000
"""In updates."""


def compute_average_rate(update_number: int) -> float:
    """Return 1 - decay for `update_number`. The decay starts at 0, to discount the early weights."""
    return 1 - _MAX_DECAY * (1 - math.exp(-update_number / _WARMUP_TIME_CONSTANT))


class WeightAverage:
    """An EMA on flat tensors, which takes two interpolations per step and can be captured in a CUDA graph."""

    def __init__(self, weights: Tensor, statistics: RunningStatistics) -> None:
        """Start at the current values of the optimiser's flat `weights` and of `statistics`."""
        self._live_weights = weights
        self._live_statistics = statistics
        self.weights = weights.clone()
        self.statistics = statistics.read_values()

    def update_average(self, rate: Tensor) -> None:
        """Move the average towards the current values by the scalar fraction `rate`."""
        self.weights.lerp_(self._live_weights, rate)
        self.statistics.lerp_(self._live_statistics.read_values(), rate)

    def swap_weights(self) -> None:
        """Exchange the network's weights and statistics with their averages. A second call undoes it."""
        weights = self._live_weights.clone()
        statistics = self._live_statistics.read_values()
        self._live_weights.copy_(self.weights)
        self._live_statistics.write_values(self.statistics)
        self.weights.copy_(weights)
        self.statistics.copy_(statistics)

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors to checkpoint, without copying them."""
        return {"averaged_weights": self.weights, "averaged_statistics": self.statistics}
