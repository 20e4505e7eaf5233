"""`hybrid`: one plain network of the old size, for new classes or for more labels of known classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from yolore.continual.branch import BranchMethod
from yolore.continual.method import ContinualMethod, build_teachers, require_replay_for_max_drop
from yolore.continual.plan import (
    BRANCH_STAGE,
    BranchStep,
    ConsolidationStep,
    ExtensionPlan,
    ExtensionRequest,
    NetworkStep,
)
from yolore.continual.task import Task
from yolore.losses.features import ReplayFeatureLoss
from yolore.losses.lwf import WeightedLogitLoss, YoloLwfLoss
from yolore.losses.responses import DenseResponseLoss
from yolore.models.detector import Detector
from yolore.structures.box_arrays import compute_iou
from yolore.structures.samples import Sample, make_class_mask
from yolore.structures.tensors import DistillationTerm
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.merged_heads import MergedHeadsTeacher
from yolore.teachers.pseudo_labels import add_pseudo_labels
from yolore.training.data.training_data import Replay, TrainingData
from yolore.training.optim.whitening import measure_whitening
from yolore.training.presets import EpochBudget, TrainPreset
from yolore.training.stage import Stage
from yolore.utils import distributed

_MATCH_IOU_THRESHOLD = 0.7
_LARGE_TASK_CLASS_RATIO = 0.5
"""The ratio of new to old classes from which a less constrained student gains more than it forgets."""


def _has_old_labels(task: Task) -> bool:
    return task.replay.labelled_classes.issuperset(task.model.names)


def is_large_task(task: Task) -> bool:
    """Whether `task` adds so many classes that the body must change, and has labels for all old classes."""
    return len(task.new_classes) >= _LARGE_TASK_CLASS_RATIO * len(task.model.names) and _has_old_labels(task)


def _drop_conflicting_pseudo_labels(sample: Sample) -> Sample:
    """Remove the pseudo-labels that overlap a labelled object, which the old model has misclassified.

    Their classes are marked as annotated. Otherwise distillation would preserve the misclassification.
    """
    is_label = make_class_mask(sample.objects["name"], sample.annotated)
    overlaps = compute_iou(sample.objects["box"][:, None], sample.objects["box"][is_label])
    is_conflict = ~is_label & (overlaps >= _MATCH_IOU_THRESHOLD).any(1)
    conflicting_classes = set(sample.objects["name"][is_conflict])
    return replace(sample, objects=sample.objects[~is_conflict]).mark_annotated(conflicting_classes)


def _build_data(task: Task, samples: Sequence[Sample], replay_samples: Sequence[Sample]) -> TrainingData:
    return TrainingData(
        [_drop_conflicting_pseudo_labels(sample) for sample in task.add_pseudo_labels(samples)],
        Replay(replay_samples, "mixed") if replay_samples else None,
    )


@dataclass(frozen=True)
class HybridMethod(ContinualMethod):
    """YOLO LwF with higher gains, pseudo-labels from the old model, and labelled replay in the mosaics.

    New classes are first learned in a branch, which has spare capacity and nothing to preserve. The branch
    is then distilled into the old network, which learns faster from its scores than from the labels alone.
    """

    epoch_budget = EpochBudget(7500, 12, 300)

    rate: float = 0.25
    reg_gain: float = 2000.0
    cls_gain: float = 1000.0
    """Per old class, so that the constraint on each does not weaken as classes are added."""
    logit_gain: float = 0.25
    feature_gain: float = 30.0
    """On the feature maps of old images, in a consolidation. A large task uses a third of it."""
    unlabelled_gain: float = 4.0
    """On the old model's outputs in unlabelled old images, in a consolidation.

    Nothing else supervises the old classes there. The same gain in new images would slow the new classes.
    """
    branch_gain: float = 6.0
    """On the branch's scores."""
    fixed_statistics: bool = True
    """Whether BatchNorm's statistics are frozen, so that the student starts with its teacher's outputs."""
    lr_scale: float = 0.5
    """The factor on the optimizer's default learning rate. A large task uses twice this."""
    body_lr_scale: float = 4.0
    """A factor on `rate` in a consolidation. By default the body then learns as fast as the class towers."""
    update_warmup_steps: int = 50
    """The minimum warm-up without new classes. With frozen statistics nothing absorbs the first steps."""
    consolidation_warmup_steps: int = 20

    def plan_steps(self, task: Task, request: ExtensionRequest, name: str) -> ExtensionPlan:
        """The plan `name` for `request`: a branch and its consolidation if `task` has new classes."""
        require_replay_for_max_drop(task, request)
        if not task.new_classes:
            return ExtensionPlan(method_name=name, network=NetworkStep(self, request.checks_forgetting))
        return ExtensionPlan(
            method_name=name,
            branch=BranchStep(BranchMethod(shares_branch=False), saves_best=False, stage_name=BRANCH_STAGE),
            consolidation=ConsolidationStep(self, checks_forgetting=request.max_drop is not None),
        )

    def _build_old_class_terms(
        self, class_count: int, unlabelled_gain: float = 1.0
    ) -> list[DistillationTerm]:
        return [
            YoloLwfLoss(self.reg_gain, self.cls_gain * class_count, unlabelled_gain=unlabelled_gain),
            WeightedLogitLoss(self.logit_gain, unlabelled_gain),
        ]

    def _build_update_stage(self, task: Task, student: Detector | None) -> Stage:
        data = _build_data(task, task.samples, task.add_pseudo_labels(task.replay.train))
        return self._resolve_stage(task, data, build_teachers(task, self._build_old_class_terms), student)

    def build_stage(self, task: Task) -> Stage:
        """The stage for a `task` with no new class."""
        return self._build_update_stage(task, None)

    def _build_consolidation_teachers(self, task: Task, branched: Detector) -> list[TeacherLossTerm]:
        """The `branched` model, with one set of terms for the old classes and one for the new."""
        source = MergedHeadsTeacher(branched)
        old_terms = self._build_old_class_terms(len(task.model.names), self.unlabelled_gain)
        old_terms.append(ReplayFeatureLoss(self.feature_gain * (1 / 3 if is_large_task(task) else 1)))
        new_terms = [DenseResponseLoss(self.branch_gain)]
        return [
            TeacherLossTerm(
                source, branched.names, task.all_classes, old_terms, distilled_classes=task.model.names
            ),
            TeacherLossTerm(
                source, branched.names, task.all_classes, new_terms, distilled_classes=task.new_classes
            ),
        ]

    def build_consolidation_stage(self, task: Task, branch_stage: Stage) -> Stage:
        """The stage that distils the trained student of `branch_stage` into the network of `task`."""
        assert branch_stage.data.replay
        branched = branch_stage.student
        student = task.model.with_classes(task.all_classes)
        samples, old_samples = task.deduplicate_samples()
        old_paths = {sample.path for sample in old_samples}
        synthetic = [sample for sample in branch_stage.data.replay.samples if sample.path not in old_paths]
        # Old images are background for the new classes, except where the branch detects one.
        old_samples = add_pseudo_labels(old_samples, task.create_predictor(branched), task.new_classes)
        replay_samples = [sample.mark_annotated(task.new_classes) for sample in (*old_samples, *synthetic)]
        teachers = self._build_consolidation_teachers(task, branched)
        data = replace(_build_data(task, samples, replay_samples), pasted_classes=task.new_classes)
        stage = self._resolve_stage(task, data, teachers, student)
        if stage.config.optimizer != "muon":
            return stage
        assert stage.data.replay
        measure = partial(measure_whitening, student, stage.data.replay.samples)
        return replace(stage, preconditioner=distributed.run_on_main_rank(measure))

    def build_preset(self, task: Task, data: TrainingData) -> TrainPreset:
        """The training defaults for `task` on `data`."""
        preset = replace(
            super().build_preset(task, data), lr_scale=self.lr_scale, freeze_bn=self.fixed_statistics
        )
        if not task.new_classes:
            return replace(preset, min_warmup_steps=self.update_warmup_steps)
        if is_large_task(task):
            preset = replace(
                preset,
                lr_scale=2 * preset.lr_scale,
                pretrained_backbone_lr_scale=2 * preset.pretrained_backbone_lr_scale,
            )
        return replace(
            preset,
            class_gain=BranchMethod.class_gain,
            copy_paste=1.0,
            body_lr_scale=self.body_lr_scale,
            min_warmup_steps=self.consolidation_warmup_steps,
            uses_weight_decay=False,  # With frozen statistics, decay would change the network's function.
        )


@dataclass(frozen=True)
class UpdateMethod(HybridMethod):
    """`hybrid` on the classes of the main head. Any branches stay unchanged."""

    epoch_budget = EpochBudget(2500, 5, 60, gpu_factor=1)  # A longer update only forgets more.

    def build_stage(self, task: Task) -> Stage:
        """The stage that learns the labels of `task` for the classes of the main head."""
        main_classes = task.model.names_by_head[0]
        main_task = replace(
            task,
            model=task.model.with_classes(main_classes),
            classes=[name for name in task.classes if name in main_classes],
            samples=[sample.filter_classes(main_classes) for sample in task.samples],
        )
        stage = self._build_update_stage(main_task, task.model.select_classes(task.model.names))
        # Branches read the trunk's features, so with a branch the trunk stays frozen.
        return replace(stage, head_index=0, trains_head_only=bool(task.model.branches))
