"""`frozen`: new classes are learned in a side branch, and the existing network does not change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from yolore.continual.method import ContinualMethod, compute_batch_size
from yolore.continual.negatives.margin import BackgroundMarginLoss
from yolore.continual.negatives.mining import NegativeMiningHook, NegativeSearch
from yolore.continual.negatives.synthetic import generate_negatives, subsample_negatives
from yolore.continual.plan import BranchStep, ExtensionPlan, ExtensionRequest
from yolore.continual.task import Task
from yolore.datasets.crops import crop_samples
from yolore.datasets.dataset import Dataset
from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.training.data.training_data import AbsentClasses, Replay, TrainingData
from yolore.training.presets import EpochBudget, TrainPreset
from yolore.training.stage import Stage
from yolore.utils.errors import YoloreError

_MAX_EXAMPLE_COPIES = 4
_SMALL_DATASET_SIZE = 100
"""In a data set of fewer images, a held-out fifth shows objects and views that the rest lacks."""


def find_shareable_heads(task: Task) -> list[int]:
    """The indices of the last branches of the model of `task` whose classes all have labels to train on.

    Only the last branches can be merged without changing a class index.
    """
    labelled = task.replay.labelled_classes | set(task.known_classes)
    head_indices: list[int] = []
    for index in reversed(range(1, len(task.model.heads))):
        if not task.replay.train or not labelled.issuperset(task.model.names_by_head[index]):
            break
        head_indices.insert(0, index)
    return head_indices


def find_shareable_classes(task: Task) -> list[str]:
    """The classes of the shareable heads of `task`, in index order."""
    return [name for index in find_shareable_heads(task) for name in task.model.names_by_head[index]]


def select_reusable_val(datasets: Sequence[Dataset]) -> list[Sample]:
    """The validation images that were drawn from small `datasets`. A user's own split is never trained on."""
    small = [
        each
        for each in datasets
        if each.has_seeded_split and len(each.get_split("all")) < _SMALL_DATASET_SIZE
    ]
    return [sample for dataset in small for sample in dataset.splits["val"]]


@dataclass(frozen=True)
class BranchMethod(ContinualMethod):
    """Trains a branch against negatives: the old images, and synthetic ones if those are too few."""

    epoch_budget = EpochBudget(7000, 9, 100)

    rate: float = 1.5
    shares_branch: bool = field(default=True, metadata={"setting": "share"})
    """Whether earlier added classes join the new ones in one branch, if the old images label them."""
    negative_fraction: float = 3 / 11
    """The fraction of a batch that is negatives. They are also the backgrounds of pasted objects."""
    shared_replay_fraction: float = 0.5
    """The fraction of a batch that is old images, when the branch is shared."""
    min_old_images: int = 100
    """With fewer real old images, synthetic negatives are added to prevent overfitting."""
    class_gain: float = 3.0
    """The factor on the class loss, since classification converges far later than localization."""
    freeze_bn_fraction: float = 0.5
    """The final fraction of the run in which BatchNorm's statistics are frozen.

    A frozen trunk's activations can be very large in unfamiliar scenes. Batch statistics hide that during
    training, and `predict` would then give false positives throughout those scenes.
    """
    saturation_jitter: float = 0.25
    """Lower than usual, because a new class may differ from an old one only in colour."""
    shared_warmup_steps: int = 10
    """The minimum warm-up of a shared branch, whose weights are already trained."""
    final_epoch_fraction: float = 0.25
    """The length of the final stage on all images of a small data set, relative to the main stage."""
    final_lr_fraction: float = 0.4
    """The learning rate of that stage, relative to the main stage."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in (
            "negative_fraction",
            "shared_replay_fraction",
            "final_epoch_fraction",
            "final_lr_fraction",
        ):
            if not 0 < (value := getattr(self, name)) < 1:
                raise YoloreError(f"the setting {name} must be between 0 and 1, not {value}")

    def _find_shared_classes(self, task: Task) -> list[str]:
        return find_shareable_classes(task) if self.shares_branch else []

    def plan_step(self, task: Task, request: ExtensionRequest) -> BranchStep:
        """The step that trains this branch on `task`, with the checks that `request` allows."""
        return BranchStep(
            self,
            checks_forgetting=request.checks_forgetting and bool(self._find_shared_classes(task)),
            saves_best=not task.reusable_val,
            trains_on_all_images=bool(task.reusable_val),
        )

    def plan_steps(self, task: Task, request: ExtensionRequest, name: str) -> ExtensionPlan:
        """The plan `name` for `request`. Raises `YoloreError` if a branch can learn nothing from `task`."""
        shared_classes = self._find_shared_classes(task)
        if not task.new_classes and set(shared_classes).isdisjoint(task.known_classes):
            raise YoloreError("`frozen` only adds classes, and the model already has all classes of the data")
        return ExtensionPlan(
            method_name=name,
            branch=self.plan_step(task, request),
            skipped_classes=[name for name in task.known_classes if name not in shared_classes],
        )

    def _build_student(self, task: Task) -> Detector:
        """The model with a new branch, or with its shareable branches merged into the largest of them."""
        if not (shared_classes := self._find_shared_classes(task)):
            return task.model.add_branch(task.new_classes)
        head_indices, names_by_head = find_shareable_heads(task), task.model.names_by_head
        largest = max(head_indices, key=lambda index: (len(names_by_head[index]), index))
        unchanged_heads = dict(enumerate(names_by_head[: head_indices[0]]))
        return task.model.remap_head_classes(
            {**unchanged_heads, largest: [*shared_classes, *task.new_classes]}
        )

    def _oversample_examples(self, old_samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
        """Copies of the `old_samples` that show `classes`, so that they outnumber the negatives."""
        examples = [sample for sample in old_samples if not sample.present_classes.isdisjoint(classes)]
        negative_count = max(len(old_samples), self.min_old_images) - len(examples)
        return examples * min(negative_count // len(examples), _MAX_EXAMPLE_COPIES) if examples else []

    def _generate_negatives(self, task: Task, stage: Stage, real_count: int) -> list[Sample]:
        """Synthetic negatives for `stage`, if its `real_count` old images are too few."""
        has_old_scenes = not task.replay.classes.isdisjoint(task.model.names_by_head[0])
        if has_old_scenes and real_count >= self.min_old_images:
            return []
        batch_size = stage.config.batch_size
        image_count = stage.config.epochs * stage.data.count_steps_per_epoch(batch_size) * batch_size
        synthetic = generate_negatives(task, round(image_count * self.negative_fraction))
        # They must not displace the real images, which may be the only examples of the earlier classes.
        max_count = max(self.min_old_images - real_count, 0 if has_old_scenes else real_count)
        return subsample_negatives(synthetic, max_count) if real_count else synthetic

    def build_stage(self, task: Task) -> Stage:
        """The stage that trains the branch for `task`."""
        student = self._build_student(task)
        shared_classes = self._find_shared_classes(task)
        samples, old_samples = task.deduplicate_samples()
        replay = Replay(
            [*old_samples, *self._oversample_examples(old_samples, shared_classes)],
            "mixed",
            self.shared_replay_fraction if shared_classes else self.negative_fraction,
        )
        absent = AbsentClasses(in_new_images=shared_classes, in_replay=student.names_by_head[-1])
        stage = self._resolve_stage(
            task, TrainingData(samples, replay, assumed_absent=absent), student=student
        )

        assert stage.data.replay
        synthetic = self._generate_negatives(task, stage, len(old_samples))
        replay = replace(replay, samples=[*stage.data.replay.samples, *synthetic])
        search = NegativeSearch(
            student, samples, old_samples, synthetic, shared_classes, task.overrides.device
        )
        return replace(
            stage,
            data=replace(stage.data, replay=replay),
            loss_terms=[BackgroundMarginLoss(not old_samples, stage.config.epochs)],
            hooks=[NegativeMiningHook(search)],
        )

    def build_final_stage(self, task: Task, stage: Stage) -> Stage:
        """A short continuation of the trained `stage`, on its images and the `reusable_val` of `task`."""
        samples = [*stage.data.samples, *crop_samples(task.reusable_val, stage.student.preprocessing.tile)]
        config = replace(
            stage.config,
            epochs=math.ceil(self.final_epoch_fraction * stage.config.epochs),
            lr0=self.final_lr_fraction * stage.config.lr0,
            freeze_bn=True,
        )
        return replace(
            stage,
            data=replace(stage.data, samples=samples),
            config=config,
            loss_terms=[BackgroundMarginLoss(not task.deduplicate_samples()[1], config.epochs)],
            val_samples=(),
            saves_best=False,
        )

    def build_preset(self, task: Task, data: TrainingData) -> TrainPreset:
        """The training defaults for `task` on `data`."""
        return replace(
            super().build_preset(task, data),
            batch_size=compute_batch_size(data),
            class_gain=self.class_gain,
            freeze_bn_fraction=self.freeze_bn_fraction,
            copy_paste=1.0,
            saturation_jitter=self.saturation_jitter,
            min_warmup_steps=self.shared_warmup_steps if self._find_shared_classes(task) else 0,
        )
