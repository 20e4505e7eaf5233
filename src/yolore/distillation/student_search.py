"""The search for a student that reaches a measured speed-up, by pruning its teacher and reducing `imgsz`."""

import copy
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import torch

from yolore.datasets.dataset import shuffle_by_name
from yolore.distillation.calibration import load_calibration_batch
from yolore.distillation.task import DistillationTask, build_distillation_stage, score_student
from yolore.evaluation.latency import measure_latencies
from yolore.models.detector import Detector
from yolore.models.fusion import to_channels_last
from yolore.models.pruning.channel_removal import apply_pruning_plan, refit_weights
from yolore.models.pruning.dependency_graph import DependencyGraph
from yolore.models.pruning.importance import measure_importance
from yolore.models.pruning.planning import PruningPlan, build_pruning_plans
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample
from yolore.teachers.teacher_models import add_teacher_labels
from yolore.training.presets import resolve_epochs
from yolore.training.trainer import Trainer
from yolore.utils import distributed
from yolore.utils.console import log, show_progress, warn
from yolore.utils.errors import YoloreError, format_option


@dataclass(frozen=True)
class StudentSearchConfig:
    """The settings of the search, and of the training of a pruned student."""

    speedup_margin: float = 1.04
    """A factor on the requested speed-up. Without it, half of all later timings would fall short."""
    search_round_count: int = 3
    """The number of timing rounds for each step of a bisection."""
    confirmation_round_count: int = 9
    """The number of timing rounds that confirm the bisection's result."""
    max_calibration_image_count: int = 128
    min_imgsz: int = 64
    trial_fraction: float = 0.08
    """The length of each candidate's trial, as a fraction of the full run."""
    max_trial_image_count: int = 8000
    max_trial_val_image_count: int = 200
    """The maximum number of training images that are held out to score the trials."""
    max_final_val_image_count: int = 500
    """The maximum number of validation images on which the trained and the initial student are compared."""
    light_pruning_fraction: float = 0.5
    """A student that lost a smaller fraction of its parameters trains without mosaic, at a lower rate."""
    min_lr_scale: float = 0.25
    """The lower bound of the factor on that student's learning rate."""


@dataclass(frozen=True)
class SpeedupTarget:
    """A request for a student that runs `speedup` times as fast as `teacher` on `device`."""

    teacher: Detector
    speedup: float
    device: torch.device
    is_imgsz_fixed: bool = False
    config: StudentSearchConfig = field(default_factory=StudentSearchConfig)


def _with_imgsz(detector: Detector, imgsz: int) -> Detector:
    """Return a shallow copy of `detector` with the input size `imgsz`. It shares the weights."""
    resized = copy.copy(detector)
    resized.preprocessing = replace(detector.preprocessing, imgsz=imgsz)
    return resized


class _PruningSearch:
    """Prunes `unpruned` in ascending order of importance on `samples`, and times it against `target`."""

    def __init__(self, target: SpeedupTarget, unpruned: Detector, samples: Sequence[Sample]) -> None:
        self.target = target
        self.config = target.config
        self.unpruned = to_channels_last(copy.deepcopy(unpruned)).eval().requires_grad_(False)
        self.samples = samples
        self.teacher_predictor = create_predictor(target.teacher, target.device)
        self.graph = DependencyGraph(self.unpruned)
        batches = load_calibration_batch(samples, unpruned, self.config.max_calibration_image_count).split(4)
        progress = show_progress(batches, "Ranking the channels", len(batches))
        self.importance = measure_importance(self.unpruned, self.graph, progress)
        self.get_plans = cache(lambda imgsz: build_pruning_plans(self.graph, self.importance, imgsz))

    def measure_speedup(self, plan: PruningPlan, imgsz: int, round_count: int) -> float:
        """Return the speed-up of the student that `plan` gives at `imgsz`, over `round_count` timings."""
        student, _ = apply_pruning_plan(self.unpruned, self.graph, self.importance, plan)
        predictor = create_predictor(_with_imgsz(student, imgsz), self.target.device)
        teacher_seconds, student_seconds = measure_latencies([self.teacher_predictor, predictor], round_count)
        return teacher_seconds / student_seconds

    def _meets_target(self, plan: PruningPlan, imgsz: int, round_count: int | None = None) -> bool:
        speedup = self.measure_speedup(plan, imgsz, round_count or self.config.search_round_count)
        return speedup >= self.config.speedup_margin * self.target.speedup

    def find_student(self, imgsz: int) -> Detector | None:
        """Return the least pruned student that meets the target at `imgsz`, or None if none does."""
        plans = self.get_plans(imgsz)
        # Light pruning can increase latency through irregular widths, so bisection could miss the empty plan.
        start = 0
        if not self._meets_target(PruningPlan(), imgsz):
            start = bisect_left(plans, True, key=lambda plan: self._meets_target(plan, imgsz))
        # The bisection's short timings are noisy, so longer ones confirm the result.
        candidates = [*plans[start : -1 : len(plans) // 50 + 1], plans[-1]]
        round_count = self.config.confirmation_round_count
        plan = next((plan for plan in candidates if self._meets_target(plan, imgsz, round_count)), None)
        if plan is None:
            return None
        student, sources = apply_pruning_plan(self.unpruned, self.graph, self.importance, plan)
        student = _with_imgsz(student, imgsz)
        if plan != PruningPlan():
            images = load_calibration_batch(self.samples, student, self.config.max_calibration_image_count)
            refit_weights(student, self.unpruned, sources, images)
        return student.requires_grad_(True)

    def find_input_sizes(self) -> list[int]:
        """Return the largest size that meets the target if pruned, the largest unpruned, and two between."""
        max_imgsz = self.unpruned.preprocessing.imgsz
        min_imgsz = min(max(int(max_imgsz / self.target.speedup), self.config.min_imgsz), max_imgsz)
        sizes = range(max_imgsz, min_imgsz - 1, -max(self.unpruned.preprocessing.stride, 32))
        smallest_plan = self.get_plans(max_imgsz)[-1]
        first = bisect_left(sizes, True, key=lambda imgsz: self._meets_target(smallest_plan, imgsz))
        last = bisect_left(sizes, True, first, key=lambda imgsz: self._meets_target(PruningPlan(), imgsz))
        first, last = (min(index, len(sizes) - 1) for index in (first, last))
        indices = (round(first + (last - first) * step / 3) for step in range(4))
        return [sizes[index] for index in dict.fromkeys(indices)]


def _find_candidates(target: SpeedupTarget, unpruned: Detector, samples: Sequence[Sample]) -> list[Detector]:
    """Return up to four students that meet `target`, each at a different input size."""
    search = _PruningSearch(target, unpruned, samples)
    sizes = [unpruned.preprocessing.imgsz] if target.is_imgsz_fixed else search.find_input_sizes()
    log(
        f"Pruning until the network is {target.speedup:g} times as fast on {target.device}, at "
        f"{', '.join(map(str, sizes))} px"
    )
    students = [student for imgsz in sizes if (student := search.find_student(imgsz))]
    if not students:
        imgsz = sizes[-1]
        max_speedup = search.measure_speedup(
            search.get_plans(imgsz)[-1], imgsz, target.config.search_round_count
        )
        remedy = (
            f"omit {format_option('imgsz')}"
            if target.is_imgsz_fixed
            else f"choose a smaller {format_option('model')}"
        )
        raise YoloreError(
            f"{format_option('speedup', target.speedup)} is unreachable: the smallest student, at {imgsz} "
            f"px, is {max_speedup:.1f} times as fast as its teacher on {target.device}. Lower it, or {remedy}"
        )
    return students


def adapt_task_to_pruning(
    task: DistillationTask, target: SpeedupTarget, student: Detector
) -> DistillationTask:
    """Return `task` with the preset for `student`, which is a pruned copy of the teacher of `target`.

    A lightly pruned student starts close to its optimum, and mosaic and the full learning rate degrade it.
    """
    config = target.config
    pruned_fraction = 1 - student.parameter_count / target.teacher.parameter_count
    if pruned_fraction >= config.light_pruning_fraction:
        return task
    lr_scale = max(pruned_fraction / config.light_pruning_fraction, config.min_lr_scale)
    return replace(task, preset=replace(task.preset, lr_scale=lr_scale, mosaic=0))


def _run_trial(
    task: DistillationTask,
    target: SpeedupTarget,
    student: Detector,
    train_samples: Sequence[Sample],
    val_samples: Sequence[Sample],
) -> float:
    """Train a copy of `student` briefly, and return the higher of its scores before and after."""
    full_image_count = resolve_epochs(task.preset, task.overrides, len(task.samples)) * len(task.samples)
    config = target.config
    image_count = min(math.ceil(config.trial_fraction * full_image_count), config.max_trial_image_count)
    train_samples = train_samples[:image_count]
    overrides = task.overrides.with_values(epochs=round(image_count / len(train_samples)), compile="none")
    trial_task = replace(task, samples=train_samples, val_samples=(), overrides=overrides)
    stage = build_distillation_stage(
        adapt_task_to_pruning(trial_task, target, student), copy.deepcopy(student)
    )
    trainer = Trainer(stage, overrides.device)
    for _ in range(stage.config.epochs):
        trainer.record_epoch(trainer.train_epoch())
    trainer.finish()
    return max(score_student(task, stage.student, val_samples), score_student(task, student, val_samples))


def search_student(task: DistillationTask, target: SpeedupTarget, unpruned: Detector) -> Detector:
    """Return the untrained student that meets `target` and scores highest in a short trial on `task`.

    `unpruned` is the teacher as one network with the student's classes. The trials are scored on held-out
    training images, so the validation images do not affect the choice. Raises `YoloreError` if no student
    meets the target.
    """
    students = distributed.run_on_main_rank(lambda: _find_candidates(target, unpruned, task.samples))
    samples = shuffle_by_name(task.samples)
    val_count = min(len(samples) // 4, target.config.max_trial_val_image_count)
    if len(students) == 1 or not val_count:
        return students[0]
    scores = []
    for student in students:
        imgsz = student.preprocessing.imgsz
        log(f"A short trial of {student.parameter_count / 1e6:.2f}M parameters at {imgsz} px")
        scores.append(_run_trial(task, target, student, samples[val_count:], samples[:val_count]))
        log(f"Trial at {imgsz} px: score {100 * scores[-1]:.1f}")
    return students[scores.index(max(scores))]


def select_final_student(
    task: DistillationTask, trained: Detector, initial: Detector, config: StudentSearchConfig
) -> Detector:
    """Return the student with the higher validation score. A short run can degrade a lightly pruned one.

    Args:
        task: Provides the validation images, and the teachers that label them where labels are missing.
        trained: The student after training. It wins a tie.
        initial: The student before training.
        config: Limits the number of images.
    """
    samples = shuffle_by_name(task.val_samples)[: config.max_final_val_image_count]
    samples = add_teacher_labels(
        task.teachers, samples, trained.names, task.overrides.device, task.pseudo_label_config
    )
    trained_score, initial_score = (score_student(task, each, samples) for each in (trained, initial))
    if trained_score >= initial_score:
        return trained
    warn(
        f"Training lowered the validation score from {100 * initial_score:.1f} to {100 * trained_score:.1f}, "
        f"so the student is saved as it was before. Add images, or raise {format_option('epochs')}"
    )
    initial.origins = trained.origins
    return initial.eval()
