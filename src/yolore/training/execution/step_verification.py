"""Steps that are run and rolled back, to compare a compiled or captured step with the eager one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from yolore.training.step import TrainStep

StepEffect = dict[str, Tensor]
"""A step's losses and its change to each part of the state, as flat tensors."""

_BF16_ROUNDING_ERROR = 2**-8
"""The relative error of the least precise format that training uses."""
_RELATIVE_TOLERANCE = 0.05
_NOISE_TOLERANCE_FACTOR = 3
_MAX_NORM_RATIO = 3
_LOSS_SCALE_HEADROOM = 4


@contextmanager
def restore_state_on_exit(step: TrainStep) -> Iterator[None]:
    """Restore all tensors that `step` modifies when the `with` block ends."""
    tensors = list(step.get_state().values())
    saved_tensors = [tensor.clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, saved in zip(tensors, saved_tensors, strict=True):
            tensor.copy_(saved)


def measure_step_effect(
    step: TrainStep, run_step: Callable[[], Tensor], perturb_weights: bool = False
) -> StepEffect:
    """Call `run_step`, return its effect on the state of `step`, and restore that state.

    `perturb_weights` first adds noise of the size of a bf16 rounding error to the weights.
    """
    updater, weights = step.updater, step.updater.optimizer.weights

    def copy_state() -> StepEffect:
        return {
            "gradients": updater.optimizer.first_moments.clone(),
            "weights": weights.clone(),
            "BatchNorm statistics": updater.statistics.read_values(),
        }

    with restore_state_on_exit(step):
        # Near the limit of fp16's range, rounding alone would decide which of two steps is skipped.
        updater.loss_scale.factor /= _LOSS_SCALE_HEADROOM
        if perturb_weights:
            weights.addcmul_(weights, torch.randn_like(weights), value=_BF16_ROUNDING_ERROR)
        before = copy_state()
        losses = run_step().clone()
        return {"losses": losses} | {name: after - before[name] for name, after in copy_state().items()}


def describe_mismatch(actual: StepEffect, expected: StepEffect, noisy: StepEffect) -> str | None:
    """Describe how `actual` differs from `expected`, or return None if it is within the tolerance.

    `noisy` is a second correct result, and its distance from `expected` sets the tolerance. A fixed one does
    not work: a trained network reproduces its gradients closely, and a random one amplifies rounding errors.
    """
    for name, values in expected.items():
        expected_norm = values.norm().item()
        noise = (noisy[name] - values).norm().item()
        difference = (actual[name] - values).norm().item()
        tolerance = _RELATIVE_TOLERANCE * expected_norm + _NOISE_TOLERANCE_FACTOR * noise
        if values.isfinite().all() and not actual[name].isfinite().all():
            return f"its {name} are not finite"
        # Noise can change a gradient's direction arbitrarily, but hardly its norm.
        actual_norm = actual[name].norm().item()
        has_other_norm = max(expected_norm, actual_norm) > _MAX_NORM_RATIO * min(expected_norm, actual_norm)
        if difference > tolerance or has_other_norm:
            return f"its {name} differ by {difference / max(expected_norm, 1e-12):.0%}"
    return None


def calibrate_loss_scale(step: TrainStep, run_step: Callable[[], Tensor]) -> None:
    """Lower the loss scale of `step` until `run_step` does not overflow, so that no steps are skipped."""
    loss_scale = step.updater.loss_scale
    has_overflowed = True
    while has_overflowed and not loss_scale.is_at_minimum():
        with restore_state_on_exit(step):
            skipped_before = loss_scale.skipped_steps.item()
            run_step()
            has_overflowed = loss_scale.skipped_steps.item() > skipped_before
        loss_scale.factor /= _LOSS_SCALE_HEADROOM  # Also after the first finite step, because batches vary.
