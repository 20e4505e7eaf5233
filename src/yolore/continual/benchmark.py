"""The NpM benchmark: a data set's classes arrive in tasks, and every method gets the same tasks."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch

from yolore.continual.pipeline import StageCallback, extend_detector
from yolore.continual.plan import ExtensionRequest
from yolore.continual.planning import parse_continual_method
from yolore.continual.replay.data import ReplayData
from yolore.continual.replay.memory import VAL_FRACTION, build_memory, merge_by_path, select_exemplars
from yolore.continual.replay.update import update_replay_memory
from yolore.continual.task import Task
from yolore.datasets.dataset import shuffle_by_name
from yolore.evaluation.metrics import Metrics
from yolore.evaluation.scoring import Evaluation, evaluate
from yolore.formats import native
from yolore.formats.loading import load_detector
from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.training.method_settings import parse_method
from yolore.training.overrides import UserOverrides
from yolore.training.presets import EpochBudget, TrainPreset
from yolore.training.session import MODEL_FILE, STATE_FILE, StageResult
from yolore.training.stage import Stage
from yolore.training.supervised import build_supervised_stage
from yolore.utils import distributed
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import write_json

_SHARED_PRESET = TrainPreset(EpochBudget(0, 100, 100, gpu_factor=1), optimizer="sgd", batch_size=16)
"""Every named method gets the paper's optimizer and length, so that the table compares only the methods."""
_METRICS_FILE = "metrics.json"

type ClassSplit = list[Sequence[str]]
"""The classes of each task."""


def split_classes(classes: Sequence[str], name: str) -> ClassSplit:
    """Split `classes` as `name` specifies: `15p5` is 15 classes, followed by tasks of 5."""
    match = re.fullmatch(r"([1-9]\d*)p([1-9]\d*)", name)
    if not match or int(match[1]) >= len(classes):
        raise YoloreError(
            f"{format_option('tasks', name)}: expected NpM, such as 15p5, "
            f"with N below the {len(classes)} classes"
        )
    first_count, step = map(int, match.groups())
    return [
        classes[:first_count],
        *(classes[start : start + step] for start in range(first_count, len(classes), step)),
    ]


def select_task_samples(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """The `samples` with an object of `classes`, annotated for only those classes."""
    selected = [
        sample.filter_classes(set(classes))
        for sample in samples
        if not sample.present_classes.isdisjoint(classes)
    ]
    if not selected:
        raise YoloreError(
            f"no training image contains {', '.join(classes)}; "
            f"raise {format_option('fraction')} or omit {format_option('classes')}"
        )
    return selected


def _split_validation(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Training and validation images, for a method that makes decisions on held-out data."""
    shuffled = shuffle_by_name(samples)
    val_count = int(VAL_FRACTION * len(shuffled))
    return shuffled[val_count:], shuffled[:val_count]


@dataclass(frozen=True)
class MethodEntry:
    """A row of the result table."""

    label: str
    request: ExtensionRequest | None
    """None for joint training."""
    memory_capacity: int

    @classmethod
    def parse(cls, text: str, default_capacity: int) -> Self:
        """The entry for `text`. A method with replay gets `default_capacity` unless it sets `memory`."""
        name, settings = parse_method(text)
        if name.partition("+")[0] == "joint":
            if text != "joint":
                raise YoloreError(f"{text}: joint training uses all data, so it takes no memory or setting")
            return cls(text, None, 0)
        given_capacity = settings.pop("memory", None)
        capacity = int(default_capacity if given_capacity is None else given_capacity)
        if name == "default":
            if settings:
                raise YoloreError(f"{text}: the only setting of the default method is memory")
            return cls(text, ExtensionRequest(), capacity)
        method_text = f"{name}:{','.join(f'{key}={value}' for key, value in settings.items())}"
        uses_replay = parse_continual_method(method_text)[1].requires_replay or name.endswith("+ocdm")
        if (given_capacity is not None and not uses_replay) or (uses_replay and not capacity):
            raise YoloreError(f"{text}: a memory needs both +ocdm and a size above 0")
        return cls(
            text, ExtensionRequest(method_text, checks_forgetting=False), capacity if uses_replay else 0
        )


@dataclass(kw_only=True)
class Benchmark:
    """The runs of one seed. Each has its own directory, and a finished run is not trained again."""

    train: Sequence[Sample]
    test: Sequence[Sample]
    """The images that the table is scored on. No method makes a decision on them."""
    protocol: str
    output_directory: Path
    overrides: UserOverrides
    first_epochs: int | None
    """The epochs of the first task and of joint training, if they differ from the other tasks'."""
    create_detector: Callable[[Sequence[str]], Detector]
    initial_preset: TrainPreset
    """The defaults that follow from the initial weights of `create_detector`."""
    train_stage: Callable[[Path, Stage], StageResult]
    _first_memories: dict[tuple[int, int], list[Sample]] = field(default_factory=dict)

    def run_method(self, split_name: str, split: ClassSplit, entry: MethodEntry) -> list[Metrics]:
        """Run `entry` on the tasks of `split`, named `split_name`. Returns the metrics after each task."""
        if entry.request is None:
            directory = self._train_first_task("joint", [name for task in split for name in task], self.train)
            return [_read_metrics(directory)] * len(split)
        samples = select_task_samples(self.train, split[0])
        directories = [self._train_first_task(f"first-{len(split[0])}", split[0], samples)]
        root = self.output_directory / split_name / re.sub(r"[^\w+.=-]", "_", entry.label)
        directories += [root / f"task{number}" for number in range(2, len(split) + 1)]
        if not _is_finished(directories[-1]):
            self._train_later_tasks(split, directories, entry.request, entry.memory_capacity)
        return [_read_metrics(directory) for directory in directories]

    def _train_later_tasks(
        self, split: ClassSplit, directories: Sequence[Path], request: ExtensionRequest, capacity: int
    ) -> None:
        previous: Task | None = None
        for classes, source, directory in zip(split[1:], directories, directories[1:], strict=False):
            model = load_detector(source / MODEL_FILE)
            task = Task(
                model=model,
                samples=select_task_samples(self.train, classes),
                classes=classes,
                overrides=self.overrides,
                get_output_directory=partial(Path, directory),
            )
            if request.method is None:
                task = self._apply_default_protocol(task, previous, capacity)
            else:
                task = self._apply_paper_protocol(task, previous, capacity)
            self._train_once(directory, partial(self._extend, task, request))
            previous = task

    def _apply_default_protocol(self, task: Task, previous: Task | None, capacity: int) -> Task:
        """As in a series of `extend` commands: their memories, presets and held-out training images."""
        if previous:
            memory = update_replay_memory(previous, task.model, capacity)
        else:
            first_split = _split_validation(select_task_samples(self.train, task.model.names))
            memory = build_memory(*first_split, task.model.names, capacity, self.overrides.seed)
        train, val = _split_validation(task.samples)
        replay = ReplayData(memory.samples, memory.val, frozenset(memory.classes))
        return replace(task, samples=train, val=val, replay=replay)

    def _apply_paper_protocol(self, task: Task, previous: Task | None, capacity: int) -> Task:
        """The shared preset and an OCDM memory. All methods share the memory of the first task."""
        model = task.model
        select = partial(
            select_exemplars,
            capacity=capacity,
            seed=self.overrides.seed,
            predictor=task.create_predictor(model),
        )
        if previous:
            memory = select(merge_by_path(previous.replay.train, previous.samples))
        else:
            if (key := (len(model.names), capacity)) not in self._first_memories:
                self._first_memories[key] = select(select_task_samples(self.train, model.names))
            memory = self._first_memories[key]
        return replace(
            task,
            val=self.test,
            replay=ReplayData(memory, classes=frozenset(model.names if memory else ())),
            shared_preset=replace(
                _SHARED_PRESET, has_pretrained_backbone=self.initial_preset.has_pretrained_backbone
            ),
        )

    def _extend(
        self, task: Task, request: ExtensionRequest, run_stage: StageCallback
    ) -> tuple[Detector, Evaluation | None]:
        result = extend_detector(task, request, run_stage)
        if task.val is self.test and result.stage_result:
            return result.model, result.stage_result.evaluation
        return result.model, evaluate(task.create_predictor(result.model), self.test, self.protocol)

    def _train_first_task(self, name: str, classes: Sequence[str], samples: Sequence[Sample]) -> Path:
        overrides = (
            self.overrides.with_values(epochs=self.first_epochs) if self.first_epochs else self.overrides
        )
        preset = replace(
            _SHARED_PRESET,
            has_random_weights=self.initial_preset.has_random_weights,
            has_pretrained_backbone=self.initial_preset.has_pretrained_backbone,
        )

        def train_model(run_stage: StageCallback) -> tuple[Detector, Evaluation | None]:
            stage = build_supervised_stage(
                self.create_detector(classes), samples, self.test, preset, overrides
            )
            return stage.student, run_stage(stage).evaluation

        self._train_once(self.output_directory / name, train_model)
        return self.output_directory / name

    def _train_once(
        self, directory: Path, train_model: Callable[[StageCallback], tuple[Detector, Evaluation | None]]
    ) -> None:
        """Write the model and the metrics of `train_model` to `directory`, unless they are there."""
        if _is_finished(directory):
            return
        log(f"\n{directory}")
        torch.manual_seed(self.overrides.seed)
        model, evaluation = train_model(partial(self.train_stage, directory))
        assert evaluation is not None
        metrics = evaluation.metrics
        distributed.run_on_main_rank(lambda: native.write_detector(model, directory / MODEL_FILE))
        distributed.run_on_main_rank(lambda: write_json(directory / _METRICS_FILE, metrics))
        distributed.run_on_main_rank((directory / STATE_FILE).unlink)
        log(f"mAP50 {100 * metrics.map50:.1f} ({metrics.protocol})")


def _is_finished(directory: Path) -> bool:
    return distributed.run_on_main_rank((directory / _METRICS_FILE).exists)


def _read_metrics(directory: Path) -> Metrics:
    return Metrics(**json.loads((directory / _METRICS_FILE).read_text()))
