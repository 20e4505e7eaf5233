"""One weight update: backward pass, loss scaling, all-reduce, optimiser step and weight averaging."""

import torch
from torch import Tensor, nn

from yolore.training.optim.loss_scale import LossScale
from yolore.training.optim.optimizer import Optimizer
from yolore.training.optim.running_statistics import RunningStatistics
from yolore.training.optim.schedule import Schedule
from yolore.training.optim.weight_average import WeightAverage
from yolore.utils import distributed


class WeightUpdater:
    """Runs an `Optimizer`, a `LossScale` and a `WeightAverage` in order, with no host synchronisation."""

    def __init__(self, module: nn.Module, optimizer: Optimizer, dtype: torch.dtype = torch.float32) -> None:
        """`optimizer` holds the parameters of `module`, whose forward pass computes in `dtype`."""
        self.optimizer = optimizer
        self.dtype = dtype
        """In fp16 the loss is scaled, and an update that overflows is skipped. All state is always fp32."""
        self.statistics = RunningStatistics(module, optimizer.weights.device)
        self.average = WeightAverage(optimizer.weights, self.statistics)
        self.loss_scale = LossScale(optimizer.weights.device)
        self._previous_statistics = self.statistics.read_values()

    def begin_step(self) -> None:
        """Call before the forward pass, so that BatchNorm's statistics can be restored after an overflow."""
        if self.dtype == torch.float16:
            self._previous_statistics.copy_(self.statistics.read_values())

    def update_weights(self, loss: Tensor, schedule_values: Tensor) -> Tensor | None:
        """Take one gradient step on the scalar `loss`, with `schedule_values` from `compute_schedule`.

        In fp16 it returns a boolean scalar, equal on all ranks, that is false if the update was skipped.
        """
        optimizer, schedule = self.optimizer, Schedule(*schedule_values)
        is_scaled = self.dtype == torch.float16
        scaled_loss = loss * self.loss_scale.factor if is_scaled else loss
        gradients = torch.autograd.grad(scaled_loss, optimizer.parameters, materialize_grads=True)
        with torch.no_grad():
            optimizer.set_gradients(gradients)
            if is_scaled:
                optimizer.gradients /= self.loss_scale.factor
                optimizer.gradients[:1] += 0 * loss  # A loss can overflow and still have finite gradients.
            distributed.all_reduce_mean(optimizer.gradients)
            norm = optimizer.clip_gradients()
            update_count = schedule.update_number - self.loss_scale.skipped_steps
            is_finite = norm.isfinite() if is_scaled else None
            average_rate = schedule.average_rate
            if is_finite is not None:
                statistics = torch.where(is_finite, self.statistics.read_values(), self._previous_statistics)
                self.statistics.write_values(statistics)
                self.loss_scale.update_factor(is_finite)
                average_rate = average_rate * is_finite
            optimizer.apply_gradients(schedule, update_count, self.dtype, is_finite)
            self.average.update_average(average_rate)
        return is_finite

    def synchronize_statistics(self) -> None:
        """Average BatchNorm's running statistics over the ranks, each of which has seen only its shard."""
        statistics = self.statistics.read_values()
        if len(statistics):
            distributed.all_reduce_mean(statistics)
            distributed.all_reduce_mean(self.average.statistics)
            self.statistics.write_values(statistics)

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors to checkpoint besides the module's. The keys do not depend on `dtype`."""
        return self.optimizer.get_state() | self.average.get_state() | self.loss_scale.get_state()
