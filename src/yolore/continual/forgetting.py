"""Measurement of the accuracy that the old classes lose, and rollback of the weights to limit it."""

import copy
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

from yolore.continual.replay.memory import find_visible_classes
from yolore.continual.summaries import ForgettingSummary
from yolore.continual.task import Task
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.readable import filter_readable
from yolore.evaluation.expected_ap import compute_expected_ap50
from yolore.evaluation.scoring import detect_samples, evaluate, find_scorable_classes
from yolore.inference.predictor import Thresholds
from yolore.models.detector import Detector
from yolore.models.interpolation import interpolate_weights
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Detections, Sample

_COMPARISON_THRESHOLDS = Thresholds(conf=0.01, iou=0.5)
"""A low confidence, for AP, and a strict suppression, so that each detection is a distinct object."""
_MAX_IMAGE_COUNT = 500
_ROLLBACK_FRACTIONS = 0.75, 0.5, 0.25, 0.0
"""The fractions of a weight update to keep, in the order in which they are tried."""
_MIN_COVERAGE = 0.125
"""The fraction of the other classes that the old images must show for an update."""
_COVERAGE_CONF = 0.5


def find_unprotected_classes(task: Task) -> list[str]:
    """The classes of the main head that an update on `task` could lose without that being measured.

    Distillation preserves a class, and `ForgettingEvaluator` measures it, only in images that show it. All
    classes share the network, so a large enough fraction of visible classes represents the rest.
    """
    main_classes = task.model.names_by_head[0]
    other_classes = [name for name in main_classes if name not in task.classes]
    if undeclared := [name for name in other_classes if name not in task.replay.classes]:
        return undeclared
    if len(other_classes) in (0, len(main_classes)):
        return []
    samples = shuffle_by_name([*task.replay.train, *task.replay.val])[:_MAX_IMAGE_COUNT]
    predictor = task.create_predictor(task.model).with_score_threshold(_COVERAGE_CONF)
    visible = frozenset().union(*find_visible_classes(samples, predictor))
    absent = [name for name in other_classes if name not in visible]
    return absent if len(other_classes) - len(absent) < _MIN_COVERAGE * len(other_classes) else []


def update_summary(summary: ForgettingSummary, **changes: Any) -> ForgettingSummary:
    """A copy of `summary` with `changes` to its fields."""
    return ForgettingSummary(**summary | changes)


@dataclass(frozen=True)
class _Baseline:
    """The old model's results on `samples`."""

    samples: Sequence[Sample]
    labelled_classes: Sequence[str]
    unlabelled_classes: Sequence[str]
    detections: Sequence[Detections]
    """The reference for `unlabelled_classes`."""


class ForgettingEvaluator:
    """Scores models on the old classes, against labels or else against the old model's detections."""

    def __init__(
        self, old_model: Detector, samples: Sequence[Sample], max_drop: float, device: torch.device
    ) -> None:
        """Compare with `old_model` on `samples`, on `device`. `max_drop` is the allowed loss of mAP50."""
        self.max_drop = max_drop
        self._old_model = old_model
        self._samples = shuffle_by_name(samples)[:_MAX_IMAGE_COUNT]
        self._device = device
        self._baseline: _Baseline | None = None
        self._old_scores: dict[str, float] = {}

    @classmethod
    def from_task(cls, task: Task, max_drop: float) -> Self:
        """An evaluator with `max_drop` on the held-out old images of `task`.

        Without those it uses the replayed images, or else the new validation images.
        """
        samples = task.replay.val or task.replay.train or task.val
        return cls(task.model, samples, max_drop, task.overrides.device)

    @property
    def has_samples(self) -> bool:
        """Whether there is any image to measure on."""
        return bool(self._samples)

    def _detect_objects(self, model: Detector, samples: Sequence[Sample]) -> list[Detections]:
        predictor = create_predictor(model, self._device).with_thresholds(_COMPARISON_THRESHOLDS)
        return [
            each or Detections.from_unsorted() for each in detect_samples(predictor, samples, "Comparing")
        ]

    def _compute_ap50_by_class(
        self, model: Detector, detections: Sequence[Detections], baseline: _Baseline
    ) -> dict[str, float]:
        scores = compute_expected_ap50(baseline.detections, detections, baseline.unlabelled_classes)
        if evaluation := evaluate(create_predictor(model, self._device), baseline.samples, "voc"):
            scores |= {name: row.ap50 for name, row in evaluation.metrics.classes.items()}
        return scores

    def _update_baseline(self) -> _Baseline:
        """Score the old model on first use, and again if an image has become unreadable since."""
        model = self._old_model
        samples = [sample.filter_classes(model.names) for sample in filter_readable(self._samples)]
        if self._baseline is None or len(samples) != len(self._baseline.samples):
            labelled = find_scorable_classes(samples, model.names)
            unlabelled = [name for name in model.names if name not in labelled]
            detections = self._detect_objects(model, samples) if unlabelled else []
            self._baseline = _Baseline(samples, labelled, unlabelled, detections)
            self._old_scores = self._compute_ap50_by_class(model, detections, self._baseline)
        return self._baseline

    def measure(self, model: Detector) -> ForgettingSummary | None:
        """The old classes' loss of mAP50 in `model`. None if the images show no old class."""
        baseline = self._update_baseline()
        if not self._old_scores:
            return None
        detections = self._detect_objects(model, baseline.samples) if baseline.unlabelled_classes else []
        scores = self._compute_ap50_by_class(model, detections, baseline)
        drop = statistics.fmean(score - scores[name] for name, score in self._old_scores.items())
        return ForgettingSummary(
            images=len(baseline.samples),
            against_labels=len(self._old_scores) == len(baseline.labelled_classes),
            drop=drop,
            drop_as_trained=drop,
            kept_share=1.0,
            separate_branch=False,
        )

    def roll_back(self, model: Detector, initial_model: Detector) -> ForgettingSummary | None:
        """Interpolate `model` in place towards `initial_model`, until the drop is at most `max_drop`."""
        as_trained = self.measure(model)
        if as_trained is None or as_trained.drop <= self.max_drop:
            return as_trained
        trained_state = copy.deepcopy(model.state_dict())
        summary = as_trained
        for fraction in _ROLLBACK_FRACTIONS:
            interpolate_weights(model, initial_model.state_dict(), trained_state, fraction)
            summary = self.measure(model) or summary
            if summary.drop <= self.max_drop:
                break
        return update_summary(summary, drop_as_trained=as_trained.drop, kept_share=fraction)
