"""The base class of continual-learning methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from yolore.continual.plan import ExtensionPlan, ExtensionRequest, NetworkStep
from yolore.continual.task import Task
from yolore.models.detector import Detector
from yolore.structures.tensors import DistillationTerm
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.online import OnlineTeacher, get_teacher_networks
from yolore.training.data.augment import Augmentation
from yolore.training.data.training_data import TrainingData
from yolore.training.loss_term import LossTerm
from yolore.training.presets import EpochBudget, TrainPreset, resolve_config
from yolore.training.stage import Stage
from yolore.utils.errors import YoloreError, format_option

_NEW_IMAGES_PER_BATCH = 8


def compute_batch_size(data: TrainingData) -> int:
    """The batch size at which the replayed images of `data` are added to a fixed number of new images."""
    replay_fraction = data.replay.fraction if data.replay else 0
    return round(_NEW_IMAGES_PER_BATCH / (1 - replay_fraction))


def build_teachers(
    task: Task, build_terms: Callable[[int], Sequence[DistillationTerm]]
) -> list[TeacherLossTerm]:
    """One teacher for each head of the model of `task`. `build_terms` receives the head's class count."""
    return [
        TeacherLossTerm(
            OnlineTeacher(network), network.names, task.all_classes, build_terms(len(network.names))
        )
        for network in get_teacher_networks(task.model, task.all_classes)
    ]


def require_replay_for_max_drop(task: Task, request: ExtensionRequest) -> None:
    """Raise `YoloreError` if `request` sets `max_drop` and `task` has no old images to measure it on."""
    if request.max_drop is not None and not task.replay.train:
        raise YoloreError(
            f"{format_option('max_drop')} is measured on old images, so it needs {format_option('old_data')}"
        )


@dataclass(frozen=True, kw_only=True)
class ContinualMethod(ABC):
    """An algorithm that trains a detector on a task. Its fields are the settings of `NAME:SETTING=VALUE`."""

    requires_replay: ClassVar[bool] = False
    """Whether the method cannot run without old images."""
    replays_by_default: ClassVar[bool] = True
    """Whether old images are replayed without the suffix `+ocdm`. Otherwise they only measure forgetting."""
    epoch_budget: ClassVar[EpochBudget] = EpochBudget(5000, 10, 200)

    rate: float = 1.0
    """The factor on the default learning rate of all layers except the class towers."""
    blend: float = 0.0
    """The fraction by which the body is interpolated back to its old weights (Wortsman et al. 2022)."""

    def __post_init__(self) -> None:
        if not self.rate or self.blend > 1:
            raise YoloreError(
                f"a method's rate must be above 0 and its blend at most 1, not {self.rate} and {self.blend}"
            )

    def plan_steps(self, task: Task, request: ExtensionRequest, name: str) -> ExtensionPlan:
        """The plan for `task` when `request` selects this method by `name`."""
        require_replay_for_max_drop(task, request)
        # Naming a method that changes the network accepts its forgetting, unless a limit is given.
        step = NetworkStep(
            self,
            checks_forgetting=request.max_drop is not None,
            uses_replay=self.replays_by_default or name.endswith("+ocdm"),
        )
        return ExtensionPlan(method_name=name, network=step)

    @abstractmethod
    def build_stage(self, task: Task) -> Stage:
        """The untrained stage that learns `task`."""

    def build_preset(self, task: Task, data: TrainingData) -> TrainPreset:
        """The training defaults for `task` on `data`, before `rate`, `blend` and the user's overrides."""
        # A small data set shows its objects at few scales, so even a short run needs the full jitter.
        return TrainPreset(self.epoch_budget, min_scale_jitter=Augmentation.scale)

    def _resolve_stage(
        self,
        task: Task,
        data: TrainingData,
        loss_terms: Sequence[LossTerm] = (),
        student: Detector | None = None,
    ) -> Stage:
        """The stage with this method's config. By default `student` is one plain network for all classes."""
        if student is None:
            student = task.model.with_classes(task.all_classes)
        data = data.crop_to_tiles(student.preprocessing.tile)
        preset = self.build_preset(task, data)
        preset = replace(
            preset,
            body_lr_scale=self.rate * preset.body_lr_scale,
            blend_fraction=self.blend,
        )
        if shared := task.shared_preset:
            preset = replace(
                preset,
                epoch_budget=shared.epoch_budget,
                optimizer=shared.optimizer,
                batch_size=compute_batch_size(data),
                has_pretrained_backbone=shared.has_pretrained_backbone,
            )
        config = resolve_config(student, data, preset, task.overrides)
        return Stage(student, data, config, task.val, loss_terms=loss_terms)
