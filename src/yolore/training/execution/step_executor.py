"""Execution of steps: compiled if the run is long enough, and replayed as one CUDA graph on a GPU."""

import torch
from torch import Tensor

from yolore.training.config import TrainConfig
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.execution.cuda_graph import CapturedGraph, CaptureStream
from yolore.training.execution.step_verification import (
    calibrate_loss_scale,
    describe_mismatch,
    measure_step_effect,
)
from yolore.training.optim.schedule import Schedule, compute_schedule
from yolore.training.step import TrainStep
from yolore.utils import distributed
from yolore.utils.console import warn
from yolore.utils.errors import get_first_line

# The work, in images of 640 px, from which compilation is estimated to save more time than it takes.
_COMPILE_LOSSES_MIN_WORK = 100_000
_COMPILE_ALL_MIN_WORK = 700_000
_LOSS_SCALE_CHECK_INTERVAL = 50
"""In steps. A check synchronises with the device."""


def select_compile_level(config: TrainConfig, step_count: int, imgsz: int, device: torch.device) -> str:
    """Resolve `config.compile` for `step_count` steps that share compiled code, at `imgsz` on `device`."""
    if config.compile != "auto":
        return config.compile
    work = step_count * config.batch_size * (imgsz / 640) ** 2 if device.type == "cuda" else 0
    return "all" if work > _COMPILE_ALL_MIN_WORK else "losses" if work > _COMPILE_LOSSES_MIN_WORK else "none"


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {get_first_line(error)}"


class StepExecutor:
    """Verifies fp16, compilation and the CUDA graph before using them, and disables any that fails.

    All ranks take each of those decisions together, because their all-reduces must match.
    """

    def __init__(self, step: TrainStep, use_graph: bool) -> None:
        """Execute `step`, as a CUDA graph if `use_graph` is set and the capture succeeds."""
        self.step = step
        self._device = step.device
        self._static_inputs: list[Tensor] = []
        self._stream = CaptureStream(self._device) if use_graph else None
        self._graph: CapturedGraph | None = None

    @property
    def has_graph(self) -> bool:
        """Whether steps currently replay a CUDA graph."""
        return self._graph is not None

    def __call__(self, spec: BatchSpec, schedule: Tensor) -> Tensor:
        """Run one step on `spec` with `schedule`. The returned losses are valid until the next call."""
        update_number = int(Schedule(*schedule).update_number)
        shapes = [value.shape for value in (*spec, schedule)]
        needs_preparation = shapes != [tensor.shape for tensor in self._static_inputs]
        if update_number % _LOSS_SCALE_CHECK_INTERVAL == 0 and self._fall_back_to_fp32():
            needs_preparation = True
        if needs_preparation:
            self._prepare_execution(spec, schedule, update_number)
        self._copy_inputs(spec, schedule)
        return self._graph() if self._graph else self._run_step()

    def release_graph(self) -> None:
        """Free the CUDA graph. The next step captures a new one."""
        if self._graph:
            self._graph.release_memory()
        self._graph = None
        self._static_inputs = []

    def _copy_inputs(self, spec: BatchSpec, schedule: Tensor) -> None:
        """Copy `spec` and `schedule` into the tensors that the graph reads."""
        # Only CUDA keeps host memory alive during an asynchronous copy. MPS reads it freed (pytorch#189690).
        non_blocking = self._device.type == "cuda"
        for tensor, value in zip(self._static_inputs, (*spec, schedule), strict=True):
            tensor.copy_(value, non_blocking=non_blocking)

    def _run_step(self) -> Tensor:
        return self.step(BatchSpec(*self._static_inputs[:-1]), self._static_inputs[-1])

    def _run_uncompiled_step(self) -> Tensor:
        level = self.step.compile_level
        self.step.compile_level = "none"
        try:
            return self._run_step()
        finally:
            self.step.compile_level = level

    def _prepare_execution(self, spec: BatchSpec, schedule: Tensor, update_number: int) -> None:
        """Calibrate, compile and capture for the shapes of `spec`, without changing the training state."""
        self.release_graph()
        self._static_inputs = [torch.empty_like(value, device=self._device) for value in (*spec, schedule)]
        needs_loss_scale = self.step.updater.dtype == torch.float16 and update_number == 1
        if not (needs_loss_scale or self.step.compile_level != "none" or self._stream):
            return
        # Compiled code draws different random noise, so the verification runs without noise.
        colour = spec.colour.clone()
        colour[:, 3] = 0
        # The first learning rate is close to 0, which would hide errors in the optimiser.
        config = self.step.config
        warm_schedule = compute_schedule(config, min(config.warmup_epochs, config.epochs / 2), update_number)
        self._copy_inputs(spec._replace(colour=colour), warm_schedule)
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            if needs_loss_scale:
                calibrate_loss_scale(self.step, self._run_uncompiled_step)
                self._fall_back_to_fp32()
            if self.step.compile_level != "none":
                self._verify_compilation()
            if self._stream:
                self._capture_verified_graph(self._stream)

    def _fall_back_to_fp32(self) -> bool:
        """Switch to fp32 if fp16 overflows at the minimum loss scale, and return whether it switched."""
        updater = self.step.updater
        if updater.dtype != torch.float16 or not updater.loss_scale.is_at_minimum():
            return False
        warn("The network overflows in fp16, so training continues in fp32")
        updater.dtype = torch.float32
        return True

    def _verify_compilation(self) -> None:
        expected = measure_step_effect(self.step, self._run_uncompiled_step)
        perturbed = measure_step_effect(self.step, self._run_uncompiled_step, perturb_weights=True)
        try:
            mismatch = describe_mismatch(measure_step_effect(self.step, self._run_step), expected, perturbed)
            failure = mismatch and f"The compiled step disagrees with the eager one ({mismatch})"
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A compiler back end may raise any type.
            failure = f"Compiling failed ({_format_error(error)})"
            # The other ranks wait in this step's all-reduce.
            measure_step_effect(self.step, self._run_uncompiled_step)
        if failure := distributed.gather_first_error(failure):
            warn(f"{failure}, so training continues without compiling")
            self.step.compile_level = "none"

    def _capture_verified_graph(self, stream: CaptureStream) -> None:
        with stream.activate():
            # The eager steps run first, because they and the graph might not fit into memory together.
            measure_step_effect(self.step, self._run_step)  # cuDNN selects its kernels here.
            expected = measure_step_effect(self.step, self._run_step)
            repeated = measure_step_effect(self.step, self._run_step)
            failure = None
            try:
                self._graph = stream.capture_graph(self._run_step)
            except RuntimeError as error:
                failure = f"CUDA graph capture failed ({_format_error(error)})"
            failure = distributed.gather_first_error(failure)
            if self._graph and not failure:
                # The second replay starts from the memory contents that the first one leaves.
                mismatches = [
                    describe_mismatch(measure_step_effect(self.step, self._graph), expected, repeated)
                    for _ in range(2)
                ]
                if mismatch := distributed.gather_first_error(mismatches[0] or mismatches[1]):
                    failure = f"The CUDA graph disagrees with the eager step ({mismatch})"
        if failure:
            warn(f"{failure}, so training continues eagerly")
            if self._graph:
                self._graph.release_memory()
            self._graph = None
            self._stream = None
