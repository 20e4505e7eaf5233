"""Comparison of an extended model with the old one: by class, and in the old scenes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from yolore.continual.negatives.synthetic import generate_probe_images
from yolore.continual.replay.memory import merge_by_path
from yolore.continual.summaries import ClassChange, FalsePositiveSummary, ScoreChange
from yolore.continual.task import Task
from yolore.continual.transplant import TransplantResult, measure_transplant_recall
from yolore.continual.unlabelled import find_unlabelled_candidates
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.readable import filter_readable
from yolore.evaluation.intervals import compute_wilson_interval
from yolore.evaluation.matching import match_detections
from yolore.evaluation.operating_point import DEFAULT_CONF
from yolore.evaluation.scoring import Evaluation, compute_mean_ap, detect_samples, evaluate, measure_agreement
from yolore.inference.predictor import Predictor
from yolore.models.detector import Detector
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Detections, Sample, make_class_mask

_MAX_FALSE_POSITIVE_IMAGES = 500


@dataclass(frozen=True)
class ExtensionEvaluation:
    """The scores of an extended model and of the model that it came from."""

    evaluation: Evaluation | None
    """The extended model on the new and the old validation images."""
    classes: dict[str, ClassChange]
    old_classes: ScoreChange
    new_classes: ScoreChange
    false_positives: FalsePositiveSummary | None
    """Of the new classes in held-out old images. None if there are no such images."""
    unlabelled: dict[Sample, Detections]
    """Likely objects of the new classes in the old images."""
    transplant: TransplantResult | None
    """The new classes' recall in the old scenes. None if no object of theirs is held out."""
    is_old_network_frozen: bool
    """Whether every weight that the old classes depend on is unchanged."""
    old_preprocessing: Preprocessing
    new_preprocessing: Preprocessing

    @property
    def new_class_names(self) -> list[str]:
        """The classes that the extension added."""
        return [name for name, change in self.classes.items() if change.new]


def _compare_scores(
    before: Evaluation | None,
    after: Evaluation | None,
    names: Sequence[str],
    agreement: tuple[int, int] | None,
) -> ScoreChange:
    """The mean AP50 over those of `names` that have labels, and their counts at the default confidence."""
    old_score = compute_mean_ap(before.metrics, names) if before else None
    scored = [name for name in names if name in after.classes] if after else []
    if not (after and scored):
        return ScoreChange(
            before=old_score, after=None, interval=None, objects=None, tp=None, fp=None, agreement=agreement
        )
    matches = after.matches
    is_counted = (matches.scores >= DEFAULT_CONF) & make_class_mask(matches.names, scored)
    return ScoreChange(
        before=old_score,
        after=compute_mean_ap(after.metrics, scored),
        interval=after.compute_ap50_interval(scored),
        objects=sum(matches.object_counts[name] for name in scored),
        tp=int(matches.true_positives[is_counted, 0].sum()),
        fp=int(matches.false_positives[is_counted, 0].sum()),
        agreement=agreement,
    )


def measure_false_positives(
    predictor: Predictor, samples: Sequence[Sample], classes: Sequence[str]
) -> FalsePositiveSummary | None:
    """How often `predictor` reports one of `classes` in `samples` where no label confirms it."""
    samples = filter_readable(shuffle_by_name(samples)[:_MAX_FALSE_POSITIVE_IMAGES])
    if not samples or not classes:
        return None
    predictor = predictor.with_thresholds(replace(predictor.thresholds, classes=frozenset(classes)))
    detections = detect_samples(predictor, samples, "Counting false positives")
    matches = match_detections(samples, [each or Detections.from_unsorted() for each in detections])
    is_false_positive = matches.false_positives[:, 0]
    affected_count = len(set(matches.image_indices[is_false_positive]))
    return FalsePositiveSummary(
        conf=predictor.thresholds.conf,
        images=len(samples),
        images_with_alarm=affected_count,
        share=affected_count / len(samples),
        interval=compute_wilson_interval(affected_count, len(samples)),
        classes=dict(Counter(matches.names[is_false_positive])),
    )


def _select_agreement_samples(task: Task, old_model: Detector) -> list[Sample]:
    """The images on which the two models' detections of the old classes are compared."""
    if samples := task.replay.val or task.replay.train:
        return list(samples)
    # Inversion at the old model's size would take far longer than a run at a smaller size.
    is_smaller = task.model.preprocessing.imgsz < old_model.preprocessing.imgsz
    if old_model.preprocessing == task.model.preprocessing or is_smaller:
        return list(task.val)
    # The new images may show no old class, and a change of scale would then appear to have no cost.
    return [*task.val, *generate_probe_images(task, old_model)]


def _has_old_weights(model: Detector, old_model: Detector) -> bool:
    weights = model.state_dict()
    return all(
        name in weights and torch.equal(weights[name].cpu(), tensor.cpu())
        for name, tensor in old_model.state_dict().items()
    )


def evaluate_extension(
    task: Task, old_model: Detector, model: Detector, validated_model: Detector | None, protocol: str
) -> ExtensionEvaluation:
    """Compare an extended model with the old one.

    Args:
        task: The task that was learned.
        old_model: The old model, with its own preprocessing.
        model: The extended model.
        validated_model: If `model` has trained on validation images, the model to score on them instead.
        protocol: The definition of average precision.
    """
    scored_model = validated_model or model
    old_predictor, predictor = task.create_predictor(old_model), task.create_predictor(model)
    val = merge_by_path(task.replay.val, task.val)
    before = evaluate(old_predictor, val, protocol)
    after = evaluate(task.create_predictor(scored_model), val, protocol)
    new_classes = [name for name in model.names if name not in old_model.names]

    agreement = {}
    if unscored := [name for name in old_model.names if not before or name not in before.classes]:
        counts = measure_agreement(old_predictor, predictor, _select_agreement_samples(task, old_model))
        agreement = {name: pair for name, pair in counts.items() if name in unscored}
    total_agreement = sum(pair[0] for pair in agreement.values()), sum(pair[1] for pair in agreement.values())

    new_paths = {sample.path for sample in (*task.samples, *task.val)}
    old_samples = [
        sample for sample in (*task.replay.train, *task.replay.val) if sample.path not in new_paths
    ]
    candidates = find_unlabelled_candidates(
        predictor, task.samples, old_samples, new_classes, model.names_by_head[-1]
    )
    old_val_paths = {sample.path for sample in task.replay.val}
    old_val = [sample for sample in val if sample.path in old_val_paths]
    return ExtensionEvaluation(
        evaluation=after,
        classes={
            name: ClassChange(
                new=name in new_classes, **_compare_scores(before, after, [name], agreement.get(name))
            )
            for name in model.names
        },
        old_classes=_compare_scores(before, after, old_model.names, total_agreement if agreement else None),
        new_classes=_compare_scores(None, after, new_classes, None),
        false_positives=measure_false_positives(predictor, old_val, new_classes),
        unlabelled={sample: each.objects for sample, each in candidates.items() if each.objects},
        transplant=measure_transplant_recall(task, scored_model, protocol),
        is_old_network_frozen=_has_old_weights(model, old_model),
        old_preprocessing=old_model.preprocessing,
        new_preprocessing=model.preprocessing,
    )
