"""Training a stage in an output directory: logging, validation, early stopping and result files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import torch

from yolore.evaluation.scoring import Evaluation, evaluate
from yolore.formats import native
from yolore.models.runtime import create_predictor
from yolore.training.checkpoint import EpochRecord
from yolore.training.stage import Stage
from yolore.training.trainer import Trainer
from yolore.utils import distributed
from yolore.utils.console import log
from yolore.utils.errors import explain_out_of_memory, format_option
from yolore.utils.files import rewrite_file, write_csv, write_json

MODEL_FILE = "model.safetensors"
BEST_MODEL_FILE = "best.safetensors"
STATE_FILE = "state.safetensors"
RESULTS_FILE = "results.csv"
CONFIG_FILE = "recipe.json"

_VALIDATION_COST_RATIO = 0.4
"""The time to validate an image, divided by the time to train on one."""
_MAX_VALIDATION_TIME_FRACTION = 0.03


@dataclass(frozen=True)
class ValidationConfig:
    """When and how a stage is validated, and when it stops early."""

    protocol: str = "coco"
    interval: int | None = None
    """The epochs between validations. 0 validates only the last. None limits validation to 3% of the time."""
    patience: int | None = None
    """The number of epochs without a higher validation score after which training stops."""
    callbacks: Sequence[Callable[[EpochRecord], object]] = ()
    """Called on the main rank after each epoch. If one returns True, the stage ends."""

    def get_interval(self, stage: Stage) -> int:
        """Return the number of epochs between validations of `stage`, or 0 for none before the last epoch."""
        if self.interval is not None:
            return self.interval
        if self.patience:
            return 1
        images_per_epoch = stage.data.count_steps_per_epoch(stage.config.batch_size) * stage.config.batch_size
        cost_in_epochs = _VALIDATION_COST_RATIO * len(stage.val_samples) / images_per_epoch
        return math.ceil(cost_in_epochs / _MAX_VALIDATION_TIME_FRACTION)

    def should_stop_early(self, history: Sequence[EpochRecord]) -> bool:
        """Return whether the last epoch of `history` was validated, `patience` or more after the best one."""
        best = find_best_epoch(history)
        if not self.patience or best is None or history[-1].map50 is None:
            return False
        return history[-1].number - best.number >= self.patience


@dataclass(frozen=True)
class StageResult:
    """A trained stage with its history."""

    stage: Stage
    epochs: Sequence[EpochRecord]
    evaluation: Evaluation | None
    """The final weights' scores on the validation images, or None if those label none of the classes."""

    @property
    def images_per_second(self) -> float:
        return sum(epoch.images for epoch in self.epochs) / sum(epoch.seconds for epoch in self.epochs)


def find_best_epoch(history: Sequence[EpochRecord]) -> EpochRecord | None:
    """Return the first epoch of `history` with the highest validation score, or None if none has a score."""
    validated = [epoch for epoch in history if epoch.map50 is not None]
    return max(validated, key=lambda epoch: epoch.map50 or 0, default=None)


def _write_results(path: Path, history: Sequence[EpochRecord]) -> None:
    header = "epoch", *history[0].losses, "lr", "seconds", "images_per_second", "map50"
    rows = [
        (
            epoch.number,
            *epoch.losses.values(),
            epoch.lr,
            epoch.seconds,
            epoch.images / epoch.seconds,
            epoch.map50,
        )
        for epoch in history
    ]
    rewrite_file(path, lambda target: write_csv(target, header, rows))


def _format_epoch(epoch: EpochRecord, epoch_count: int) -> str:
    parts = [f"{epoch.number:>4}/{epoch_count}"]
    parts += [f"{name} {value:.3f}" for name, value in epoch.losses.items()]
    if epoch.map50 is not None:
        parts.append(f"mAP50 {100 * epoch.map50:.1f}")
    parts.append(f"{epoch.images / epoch.seconds:.0f} images/s")
    if epoch.number < epoch_count:
        parts.append(f"{timedelta(seconds=round(epoch.seconds * (epoch_count - epoch.number)))} left")
    return "  ".join(parts)


class _TrainingSession:
    def __init__(self, trainer: Trainer, validation: ValidationConfig, output_directory: Path) -> None:
        self._trainer = trainer
        self._stage = trainer.stage
        self._validation = validation
        self._output_directory = output_directory
        self.evaluation: Evaluation | None = None
        """The scores of the latest epoch, if it was validated."""

    def evaluate_student(self) -> Evaluation | None:
        predictor = create_predictor(self._stage.student, self._trainer.device)
        return evaluate(predictor, self._stage.val_samples, self._validation.protocol)

    def run_epoch(self) -> bool:
        """Train, validate and record one epoch. Return whether a callback requests a stop."""
        epoch = self._trainer.train_epoch()
        interval = self._validation.get_interval(self._stage)
        self.evaluation = None
        if epoch.number == self._stage.config.epochs or (interval and epoch.number % interval == 0):
            epoch = self._validate_epoch(epoch)
        self._trainer.record_epoch(epoch)
        log(_format_epoch(epoch, self._stage.config.epochs))

        def report_epoch() -> bool:
            _write_results(self._output_directory / RESULTS_FILE, self._trainer.history)
            results = [callback(epoch) for callback in self._validation.callbacks]
            return any(result is True for result in results)

        return distributed.run_on_main_rank(report_epoch)

    def _validate_epoch(self, epoch: EpochRecord) -> EpochRecord:
        with self._trainer.use_averaged_weights():
            self.evaluation = self.evaluate_student()
            if self.evaluation is None:
                return epoch
            epoch = replace(epoch, map50=self.evaluation.metrics["map50"])
            # On equal scores the later epoch is preferred, because it has trained for longer.
            is_best = find_best_epoch([epoch, *self._trainer.history]) is epoch
            if is_best and self._stage.saves_best and distributed.get_rank() == 0:
                best_path = self._output_directory / BEST_MODEL_FILE
                rewrite_file(best_path, lambda path: native.write_detector(self._stage.student, path))
        return epoch


def train_stage(
    stage: Stage,
    output_directory: Path,
    device: torch.device,
    validation: ValidationConfig,
    repeat_count: int = 1,
) -> StageResult:
    """Train a stage's student in place. It has final weights even after an early stop. The caller saves them.

    Args:
        stage: What to train.
        output_directory: Receives the config, the results and the checkpoint. A checkpoint there is resumed.
        device: The device of this rank.
        validation: The validation schedule and the conditions for an early stop.
        repeat_count: The number of similar runs that share compiled code.
    """
    config = stage.config
    log(
        f"Training {stage.student.architecture.name} on {len(stage.data.samples):,} images for "
        f"{config.epochs} epochs: {stage.student.preprocessing.imgsz} px, batch {config.batch_size}, "
        f"{config.optimizer} at {config.lr0:g}, {device}"
    )
    remedy = f"lower {format_option('batch', config.batch_size)} or {format_option('imgsz')}"
    with explain_out_of_memory(f"{device} is out of memory; {remedy}"):
        trainer = Trainer(stage, device, output_directory / STATE_FILE, repeat_count)
        if distributed.get_rank() == 0:
            write_json(output_directory / CONFIG_FILE, config.to_json())
        if trainer.history:
            log(f"Resuming after epoch {len(trainer.history)}")
        session = _TrainingSession(trainer, validation, output_directory)
        while len(trainer.history) < config.epochs:
            if validation.should_stop_early(trainer.history):
                log(f"Stopping early: mAP50 has not improved for {validation.patience} epochs")
                break
            if session.run_epoch():
                log("Stopping early: a callback returned True")
                break
        trainer.finish()
    if distributed.get_rank() == 0:
        _write_results(output_directory / RESULTS_FILE, trainer.history)
    evaluation = session.evaluation
    if evaluation is None or any(hook.changes_final_weights for hook in trainer.hooks):
        evaluation = session.evaluate_student()
    result = StageResult(stage, trainer.history, evaluation)
    wait_fraction = sum(epoch.waiting for epoch in result.epochs) / sum(
        epoch.seconds for epoch in result.epochs
    )
    log(f"{result.images_per_second:,.1f} images a second, waiting for data {wait_fraction:.1%} of the time")
    return result
