"""The training loop for one stage. Methods extend it only through loss terms and hooks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch

from yolore.training.checkpoint import Checkpointer, EpochRecord, TrainingProgress, build_fingerprint
from yolore.training.data.loader import BatchLoader
from yolore.training.execution.precision import DTYPES
from yolore.training.execution.step_executor import StepExecutor, select_compile_level
from yolore.training.hooks import build_config_hooks
from yolore.training.optim.schedule import compute_schedule
from yolore.training.stage import Stage
from yolore.training.step import TrainStep
from yolore.utils import distributed
from yolore.utils.console import log, show_progress
from yolore.utils.errors import YoloreError, format_option

_UNTIMED_STEP_COUNT = 3
"""The first steps compile, capture and fill caches, so the time estimate excludes them."""
_SECONDS_BEFORE_ESTIMATE = 20
"""If the first epoch takes longer, the remaining time is logged before that epoch ends."""


@contextmanager
def _enable_cudnn_benchmark() -> Iterator[None]:
    """cuDNN's autotuning benefits the fixed shape of training, but would stall on every validation shape."""
    was_enabled = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = was_enabled


class Trainer:
    """Trains a stage. Call `train_epoch` and `record_epoch` once for each epoch, and then `finish`."""

    def __init__(
        self, stage: Stage, device: torch.device, checkpoint_path: Path | None = None, repeat_count: int = 1
    ) -> None:
        """Prepare the data, the optimiser and the hooks, and restore the checkpoint if there is one.

        Args:
            stage: What to train.
            device: The device of this rank.
            checkpoint_path: The file to save to and resume from. None disables checkpoints.
            repeat_count: The number of similar runs that share compiled code, for `select_compile_level`.
        """
        self.stage = stage
        self.device = device
        config, preprocessing = stage.config, stage.student.preprocessing
        self.network = stage.student.build_network(stage.head_index, stage.trains_head_only).train()
        """The trainable part of the student, with which it shares its parameters."""
        self._loader = BatchLoader(self.network.names, stage.data, config, preprocessing, device)
        self.sampler = self._loader.sampler
        self.hooks = [*build_config_hooks(config), *stage.hooks]
        for hook in self.hooks:
            hook.before_train(self)

        self._step = TrainStep(self.network, stage, self.sampler.device_cache.pixels, self.sampler.cutouts)
        step_count = repeat_count * config.epochs * self._loader.steps_per_epoch
        self._step.compile_level = select_compile_level(config, step_count, preprocessing.imgsz, device)
        if self._step.compile_level != "none":
            self._loader.uses_fixed_shapes = True
        self._executor = StepExecutor(self._step, use_graph=device.type == "cuda")
        self._is_estimate_pending = True

        fingerprint = build_fingerprint(config, self.network.names, len(stage.data.samples))
        self._checkpointer = Checkpointer(checkpoint_path, self._step.get_state(), fingerprint)
        progress = self._checkpointer.restore()
        self.history = list(progress.history)
        """The recorded epochs, including those restored from the checkpoint."""
        for index, hook in enumerate(self.hooks):
            if str(index) in progress.hook_states:
                hook.load_state(self, progress.hook_states[str(index)])

    @property
    def execution_mode(self) -> str:
        """How steps currently run, such as `bf16, compiled (losses), CUDA graph`."""
        parts = [name for name, dtype in DTYPES.items() if dtype == self._step.updater.dtype]
        if self._step.compile_level != "none":
            parts.append(f"compiled ({self._step.compile_level})")
        if self._executor.has_graph:
            parts.append("CUDA graph")
        return ", ".join(parts)

    def train_epoch(self) -> EpochRecord:
        """Train the next epoch. Raises `YoloreError` if the losses or the weights are no longer finite."""
        number = len(self.history) + 1
        config, updater, step_count = self.stage.config, self._step.updater, self._loader.steps_per_epoch
        torch.manual_seed(
            np.random.SeedSequence([config.seed, distributed.get_rank(), number]).generate_state(1)[0]
        )
        for hook in self.hooks:
            hook.before_epoch(self, number)
        start_time = time.perf_counter()
        skipped_before = updater.loss_scale.skipped_steps.item()
        with _enable_cudnn_benchmark():
            loss_sums, wait_seconds = self._run_steps(number - 1)
        update_count = max(step_count - (updater.loss_scale.skipped_steps.item() - skipped_before), 1)
        distributed.all_reduce_mean(loss_sums)
        updater.synchronize_statistics()
        losses = dict(zip(self._step.loss_names, (loss_sums / update_count).tolist(), strict=True))
        if not (loss_sums.isfinite().all() and updater.optimizer.weights.isfinite().all()):
            raise YoloreError(
                f"training diverged in epoch {number} ({losses}) and was not saved; "
                f"lower {format_option('lr0')}"
            )
        epoch = EpochRecord(
            number=number,
            losses=losses,
            lr=config.get_rates(number).lr,
            images=step_count * config.batch_size,
            seconds=time.perf_counter() - start_time,
            waiting=wait_seconds,
            stage=self.stage.name,
        )
        for hook in self.hooks:
            hook.after_epoch(self, number)
        return epoch

    def _run_steps(self, epoch_index: int) -> tuple[torch.Tensor, float]:
        """Return the losses summed over the steps, and the seconds that the device waited for data."""
        config, step_count = self.stage.config, self._loader.steps_per_epoch
        is_cuda = self.device.type == "cuda"
        loss_sums = torch.zeros((), device=self.device)
        wait_seconds = 0.0
        start_time = time.perf_counter()
        previous_step_event = None
        specs = self._loader.iterate_epoch(epoch_index)
        for index in show_progress(range(step_count), f"Epoch {epoch_index + 1}/{config.epochs}", step_count):
            request_time = time.perf_counter()
            spec, upload = next(specs)
            if previous_step_event is None or previous_step_event.query():  # Only an idle device is waiting.
                wait_seconds += time.perf_counter() - request_time
            if upload:
                self.sampler.device_cache.apply_upload(upload)
            # The schedule is evaluated at the step's midpoint, so that the first warm-up rate is not 0.
            schedule = compute_schedule(
                config, epoch_index + (index + 0.5) / step_count, epoch_index * step_count + index + 1
            )
            loss_sums = loss_sums + self._executor(spec, schedule.pin_memory() if is_cuda else schedule)
            if is_cuda:
                # The host stays at most one step ahead, or pinned uploads would accumulate.
                if previous_step_event:
                    previous_step_event.synchronize()
                previous_step_event = torch.cuda.current_stream().record_event()
            if is_cuda and self._is_estimate_pending and index == 0:
                log(f"Steps run in {self.execution_mode}")
            if index == _UNTIMED_STEP_COUNT:
                start_time = time.perf_counter()
            elif self._is_estimate_pending and index > _UNTIMED_STEP_COUNT:
                elapsed = time.perf_counter() - start_time
                if elapsed > _SECONDS_BEFORE_ESTIMATE:
                    remaining_steps = (config.epochs - epoch_index) * step_count - index
                    remaining_seconds = elapsed / (index - _UNTIMED_STEP_COUNT) * remaining_steps
                    log(f"About {timedelta(seconds=round(remaining_seconds))} left")
                    self._is_estimate_pending = False
        self._is_estimate_pending = False
        return loss_sums, wait_seconds

    def release_graph(self) -> None:
        """Discard the captured CUDA graph. A hook calls this after it changes the operations of a step."""
        self._executor.release_graph()

    @contextmanager
    def use_averaged_weights(self) -> Iterator[None]:
        """Give the student the moving average of its weights for the duration of the `with` block."""
        self._step.updater.average.swap_weights()
        try:
            yield
        finally:
            self._step.updater.average.swap_weights()

    def _get_progress(self) -> TrainingProgress:
        states = {str(index): hook.get_state() for index, hook in enumerate(self.hooks)}
        return TrainingProgress(
            self.history, {key: state for key, state in states.items() if state is not None}
        )

    def record_epoch(self, epoch: EpochRecord) -> None:
        """Append `epoch`, the latest result of `train_epoch`, to `history`, and save a checkpoint if due."""
        self.history.append(epoch)
        self._checkpointer.save_if_due(self._get_progress())

    def finish(self) -> None:
        """Save a checkpoint, and leave the student on the CPU in evaluation mode, with its final weights."""
        self._checkpointer.save(self._get_progress())
        self.release_graph()
        self._step.updater.average.swap_weights()
        for hook in self.hooks:
            hook.after_train(self)
        # As a view of the optimiser's flat tensor, each parameter would be pickled with that whole tensor.
        for parameter in self.stage.student.cpu().eval().parameters():
            parameter.data = parameter.data.clone()
