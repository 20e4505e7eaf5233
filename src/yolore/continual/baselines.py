"""YOLO LwF, and the methods that "Teach YOLO to Remember" compares it with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from yolore.continual.method import ContinualMethod, build_teachers
from yolore.continual.plan import ExtensionPlan, ExtensionRequest
from yolore.continual.task import Task
from yolore.losses.erd import ErdLoss
from yolore.losses.features import FeatureMseLoss
from yolore.losses.lwf import LwfLoss, YoloLwfLoss
from yolore.structures.samples import Sample
from yolore.structures.tensors import DistillationTerm
from yolore.training.data.training_data import Replay, TrainingData
from yolore.training.stage import Stage


def _mark_all_annotated(task: Task) -> list[Sample]:
    """The new images, in which every unlabelled object of an old class counts as background."""
    return [sample.mark_annotated(task.all_classes) for sample in task.samples]


def _get_gain_factor(task: Task) -> int:
    """With replay, the paper sums the mean losses of new and old images, which is twice the batch mean."""
    return 2 if task.replay.train else 1


class _DistillingBaseline(ContinualMethod):
    """A method with one distillation term, and with the replay of Section 3.4."""

    def plan_steps(self, task: Task, request: ExtensionRequest, name: str) -> ExtensionPlan:
        """The plan for `request`. If `task` has old images, `name` gains `+ocdm`, as in `scenario`."""
        if task.replay.train:
            name = f"{name.removesuffix('+ocdm')}+ocdm"
        return super().plan_steps(task, request, name)

    def _build_stage_with_term(self, task: Task, samples: Sequence[Sample], term: DistillationTerm) -> Stage:
        """Replayed images have no augmentation and no labels, so only `term` supervises them."""
        unlabelled = [sample.filter_classes(()) for sample in task.replay.train]
        data = TrainingData(samples, Replay(unlabelled, "plain") if unlabelled else None)
        return self._resolve_stage(task, data, build_teachers(task, lambda _: [term]))


@dataclass(frozen=True)
class FinetuneMethod(ContinualMethod):
    """The lower bound: supervised training on the new images. With `+ocdm` it is plain replay."""

    replays_by_default = False

    def build_stage(self, task: Task) -> Stage:
        """The stage for `task`, with no teacher."""
        replay = Replay(task.replay.train, "apart") if task.replay.train else None
        return self._resolve_stage(task, TrainingData(_mark_all_annotated(task), replay))


@dataclass(frozen=True)
class LwfMethod(LwfLoss, _DistillingBaseline):
    """Learning without Forgetting (Li and Hoiem 2016)."""

    def build_stage(self, task: Task) -> Stage:
        """The stage for `task`, with the old model as the teacher."""
        term = replace(self, gain=self.gain * _get_gain_factor(task))
        return self._build_stage_with_term(task, _mark_all_annotated(task), term)


@dataclass(frozen=True)
class ErdMethod(ErdLoss, _DistillingBaseline):
    """Elastic Response Distillation (Feng et al. 2022)."""

    def build_stage(self, task: Task) -> Stage:
        """The stage for `task`, with the old model as the teacher."""
        factor = _get_gain_factor(task)
        term = replace(self, cls_gain=self.cls_gain * factor, reg_gain=self.reg_gain * factor)
        return self._build_stage_with_term(task, task.samples, term)


@dataclass(frozen=True)
class YoloLwfMethod(YoloLwfLoss, _DistillingBaseline):
    """YOLO LwF, the paper's own method."""

    mask: bool = True
    """Whether the old classes are excluded from the supervised class loss (Section 3.3)."""

    def build_stage(self, task: Task) -> Stage:
        """The stage for `task`, with the old model as the teacher."""
        factor = _get_gain_factor(task)
        term = replace(self, cls_gain=self.cls_gain * factor, reg_gain=self.reg_gain * factor)
        return self._build_stage_with_term(
            task, task.samples if self.mask else _mark_all_annotated(task), term
        )


@dataclass(frozen=True)
class RclpodMethod(FeatureMseLoss, ContinualMethod):
    """RCLPOD: label propagation in both directions, replay with masked classes, and feature distillation."""

    requires_replay = True

    def build_stage(self, task: Task) -> Stage:
        """The stage for `task`, with the old model's main head as the teacher."""

        def propagate_labels(samples: Sequence[Sample]) -> list[Sample]:
            return [sample.mark_annotated(task.model.names) for sample in task.add_pseudo_labels(samples)]

        teachers = build_teachers(task, lambda _: [self])[:1]
        data = TrainingData(
            propagate_labels(task.samples), Replay(propagate_labels(task.replay.train), "apart")
        )
        return self._resolve_stage(task, data, teachers)
