"""Running a predictor on labelled images, and scoring its detections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from yolore.datasets.images import read_image
from yolore.evaluation import intervals, operating_point
from yolore.evaluation.ap import compute_coco_ap, compute_voc_ap
from yolore.evaluation.matching import MatchResult, match_detections
from yolore.evaluation.metrics import ClassMetrics, Metrics, OperatingPoint
from yolore.inference.predictor import Prediction, Predictor, Thresholds
from yolore.structures.samples import Array, Detections, Sample, find_present_classes, make_class_mask
from yolore.utils import distributed
from yolore.utils.console import show_progress, warn
from yolore.utils.errors import YoloreError

SCORING_THRESHOLDS = Thresholds(conf=0.001)
_COCO_MAX_DET = 100
_MAX_AGREEMENT_IMAGE_COUNT = 500


@dataclass(frozen=True)
class Evaluation:
    """A model's detections with the labels that they are scored against.

    A class is scored in an image if the model has the class and the image is annotated for it.
    """

    samples: Sequence[Sample]
    detections: Sequence[Detections]
    """Each image's detections as `predict` returns them. All counts at a threshold use these."""
    candidates: Sequence[Detections]
    """Each image's multi-label detections. AP uses these, as is usual in the literature."""
    classes: Sequence[str]
    """The model's classes that have a labelled object."""
    protocol: str
    """A key of `PROTOCOLS`."""
    max_det: int
    """The maximum number of detections per class and image that count in COCO's AP."""
    _bootstrap_scores: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_predictions(
        cls,
        samples: Sequence[Sample],
        predictions: Sequence[Prediction | Detections | None],
        model_classes: Sequence[str],
        protocol: str,
        max_det: int | None = None,
    ) -> Self:
        """Pair each image's predictions with its labels.

        Args:
            samples: The labelled images.
            predictions: One entry per sample. None marks an unreadable image, which is excluded.
            model_classes: The model's class names.
            protocol: A key of `PROTOCOLS`.
            max_det: The maximum number of detections per image. By default all count.

        Raises:
            YoloreError: If every prediction is None.
        """
        pairs = [
            (sample, each) for sample, each in zip(samples, predictions, strict=True) if each is not None
        ]
        if not pairs:
            raise YoloreError("none of the images to score could be read")
        # AP depends on the order of equal scores. Sorting by file name makes it independent of the format.
        pairs.sort(key=lambda pair: pair[0].path.name)
        model_class_set = set(model_classes)
        scored_samples, detections, candidates = [], [], []
        for sample, prediction in pairs:
            sample = sample.filter_classes(model_class_set)
            scored_samples.append(sample)
            image_detections = prediction.detections if isinstance(prediction, Prediction) else prediction
            detections.append(_select_annotated_classes(image_detections, sample)[:max_det])
            if isinstance(prediction, Prediction) and prediction.candidates is not None:
                candidates.append(_select_annotated_classes(prediction.candidates, sample)[:max_det])
            else:
                candidates.append(detections[-1])
        classes = find_scorable_classes(scored_samples, model_classes)
        limit = max_det or max(_COCO_MAX_DET, count_max_objects(samples))
        return cls(scored_samples, detections, candidates, classes, protocol, limit)

    @cached_property
    def matches(self) -> MatchResult:
        """The true and false positives among `detections`."""
        return match_detections(self.samples, self.detections)

    @cached_property
    def _candidate_matches(self) -> MatchResult:
        return match_detections(self.samples, self.candidates)

    @cached_property
    def metrics(self) -> Metrics:
        """AP under `protocol`, and the operating point at the default confidence threshold."""
        coco_metrics: dict[str, Any] = {}
        if self.protocol == "coco":
            classes = set(self.classes)
            candidates = [each[make_class_mask(each.names, classes)] for each in self.candidates]
            ap_table, coco_metrics = compute_coco_ap(self.samples, candidates, self.classes, self.max_det)
        else:
            ap_table = compute_voc_ap(self._candidate_matches, self.classes, self.protocol)
        object_counts = self.matches.object_counts
        return Metrics(
            protocol=self.protocol,
            map50=float(ap_table[:, 0].mean()),
            map=float(ap_table.mean()),
            **coco_metrics,
            images=len(self.samples),
            classes={
                name: ClassMetrics(ap50=float(row[0]), ap=float(row.mean()), objects=object_counts[name])
                for name, row in zip(self.classes, ap_table, strict=True)
            },
            suggested_conf=operating_point.find_best_f1_threshold(self.matches),
            **self.compute_operating_point(operating_point.DEFAULT_CONF),
        )

    def compute_operating_point(self, conf: float) -> OperatingPoint:
        """Return the counts and rates of `detections` at the confidence threshold `conf`."""
        return operating_point.compute_operating_point(self.matches, self.samples, conf)

    def compute_ap50_interval(self, classes: Iterable[str]) -> intervals.Interval | None:
        """Return the 95% interval of the mean AP50 over the scored ones of `classes`, or None if none is."""
        names = [name for name in classes if name in self.classes]
        for name in set(names).difference(self._bootstrap_scores):
            self._bootstrap_scores[name] = intervals.bootstrap_ap50(
                self._candidate_matches, self.samples, name, self.protocol
            )
        if (mean_ap := compute_mean_ap(self.metrics, names)) is None:
            return None
        bootstrap_scores = [self._bootstrap_scores[name] for name in names]
        object_counts = [self.matches.object_counts[name] for name in names]
        return intervals.compute_ap_interval(mean_ap, bootstrap_scores, object_counts)


def _select_annotated_classes(detections: Detections, sample: Sample) -> Detections:
    return detections[make_class_mask(detections.names, sample.annotated)]


def find_scorable_classes(samples: Sequence[Sample], model_classes: Sequence[str]) -> list[str]:
    """Return those of `model_classes` that have a labelled object in `samples`, without duplicates."""
    present_classes = find_present_classes(samples)
    return [name for name in dict.fromkeys(model_classes) if name in present_classes]


def compute_mean_ap(metrics: Metrics, classes: Iterable[str], key: str = "ap50") -> float | None:
    """Return the mean of the `ClassMetrics` field `key` over those of `classes` that `metrics` has."""
    scores = [metrics.classes[name][key] for name in classes if name in metrics.classes]
    return float(np.mean(scores)) if scores else None


def count_max_objects(samples: Sequence[Sample]) -> int:
    """Return the largest number of objects in one of `samples`."""
    return max((len(sample.objects) for sample in samples), default=0)


def make_scoring_thresholds(samples: Sequence[Sample]) -> Thresholds:
    """Return `SCORING_THRESHOLDS`, with `max_det` at least twice the object count of any of `samples`."""
    max_det = max(SCORING_THRESHOLDS.max_det, 2 * count_max_objects(samples))
    return replace(SCORING_THRESHOLDS, max_det=max_det)


def predict_samples(
    predictor: Predictor, samples: Sequence[Sample], title: str, include_candidates: bool = False
) -> list[Prediction | None]:
    """Return each image's prediction, or None if it cannot be read. All ranks must call this together.

    Args:
        predictor: The model and its thresholds.
        samples: The images, which are sharded across the ranks.
        title: The label of the progress bar.
        include_candidates: Whether to compute `Prediction.candidates`.
    """
    # Images of one aspect ratio have the same input shape, so they can share batches.
    order = sorted(range(len(samples)), key=lambda index: samples[index].size[0] / samples[index].size[1])
    shard = distributed.get_shard(order)
    scaling = predictor.preprocessing.scaling
    stream = predictor.predict_stream(
        shard, lambda index: read_image(samples[index].path, scaling), with_candidates=include_candidates
    )
    predictions: list[Prediction | None] = []
    for _, result in show_progress(stream, title, len(shard)):
        if isinstance(result, YoloreError):
            warn(f"Skipped {result}")
            predictions.append(None)
        else:
            predictions.append(result)
    prediction_by_index = dict(zip(order, distributed.gather_shards(predictions), strict=True))
    return [prediction_by_index[index] for index in range(len(samples))]


def detect_samples(predictor: Predictor, samples: Sequence[Sample], title: str) -> list[Detections | None]:
    """Return the detections of `predictor` in each of `samples`, or None where an image cannot be read.

    `title` is the label of the progress bar.
    """
    return [each.detections if each else None for each in predict_samples(predictor, samples, title)]


def evaluate(predictor: Predictor, samples: Sequence[Sample], protocol: str) -> Evaluation | None:
    """Score `predictor` on `samples` under `protocol`.

    Returns None if no readable image has an object of the predictor's classes.
    """
    names = predictor.names
    if not find_scorable_classes(samples, names):
        return None
    samples = [sample for sample in samples if not sample.annotated.isdisjoint(names)]
    predictor = predictor.with_thresholds(make_scoring_thresholds(samples))
    predictions = predict_samples(predictor, samples, "Validating", include_candidates=True)
    if not find_scorable_classes(list(compress(samples, predictions)), names):
        return None
    return Evaluation.from_predictions(samples, predictions, names, protocol)


def measure_agreement(
    reference: Predictor, predictor: Predictor, samples: Sequence[Sample]
) -> dict[str, tuple[int, int]]:
    """Return by class how many confident detections of `reference` `predictor` reproduces, and their total.

    It uses at most 500 evenly spaced `samples`.
    """
    samples = samples[:: len(samples) // _MAX_AGREEMENT_IMAGE_COUNT + 1]
    results = zip(
        *(detect_samples(each, samples, "Comparing") for each in (reference, predictor)), strict=True
    )
    pairs = [
        (expected, actual) for expected, actual in results if expected is not None and actual is not None
    ]
    return operating_point.count_agreement(
        [expected for expected, _ in pairs], [actual for _, actual in pairs]
    )
