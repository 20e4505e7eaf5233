"""95% confidence intervals, for metrics that are measured on few objects or images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolore.evaluation.ap import compute_average_precision
from yolore.evaluation.matching import MatchResult
from yolore.structures.samples import Array, Sample

_Z_SCORE = 1.959964
_RESAMPLE_COUNT = 200


class Interval(NamedTuple):
    """The bounds of a confidence interval."""

    low: float
    high: float


def compute_wilson_interval(success_count: float, trial_count: float) -> Interval:
    """Return Wilson's (1927) score interval for `success_count` / `trial_count`. It is valid at 0 and 1."""
    if not trial_count:
        return Interval(0.0, 1.0)
    centre = success_count + _Z_SCORE**2 / 2
    variance = success_count * (trial_count - success_count) / trial_count + _Z_SCORE**2 / 4
    radius = _Z_SCORE * math.sqrt(variance)
    denominator = trial_count + _Z_SCORE**2
    return Interval(max((centre - radius) / denominator, 0.0), min((centre + radius) / denominator, 1.0))


def bootstrap_ap50(matches: MatchResult, samples: Sequence[Sample], class_name: str, protocol: str) -> Array:
    """Return one class's AP50 on each of 200 resamples of the images, or NaN where one has no such object.

    The resamples depend only on the number of images, so the results of several classes can be averaged.

    Args:
        matches: The matched detections of `samples`.
        samples: The labelled images.
        class_name: The class to score.
        protocol: A key of `PROTOCOLS`.
    """
    rows = np.flatnonzero(matches.names == class_name)
    tp_indices = np.flatnonzero(matches.true_positives[rows, 0])
    rows = rows[: tp_indices.max(initial=-1) + 1]  # False positives after the last true one do not affect AP.
    true_positives = matches.true_positives[rows, 0]
    false_positives = matches.false_positives[rows, 0]
    image_indices = matches.image_indices[rows]
    object_counts = np.array([np.count_nonzero(sample.targets["name"] == class_name) for sample in samples])
    rng = np.random.default_rng(0)
    scores = np.full(_RESAMPLE_COUNT, np.nan)
    for index in range(_RESAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(len(samples), size=len(samples)), minlength=len(samples))
        if object_count := int(draw_counts @ object_counts):
            weights = draw_counts[image_indices]
            scores[index] = compute_average_precision(
                weights * true_positives, weights * false_positives, object_count, protocol
            )
    return scores


def compute_ap_interval(
    mean_ap: float, bootstrap_scores: Sequence[Array], object_counts: Sequence[int]
) -> Interval:
    """Return the interval of `mean_ap`, given each class's `bootstrap_scores` and `object_counts`.

    A bootstrap cannot sample an error that does not occur in the images, so with few objects its interval is
    too narrow. The result therefore also covers the binomial interval for that many objects (Boyd et al.
    2013).
    """
    scores = np.array(bootstrap_scores)
    low, high = np.quantile(np.nanmean(scores[:, ~np.isnan(scores).all(0)], 0), [0.025, 0.975]).tolist()
    effective_count = len(object_counts) ** 2 / sum(1 / count for count in object_counts)
    binomial = compute_wilson_interval(min(mean_ap, 1) * effective_count, effective_count)
    return Interval(min(low, binomial.low), max(high, binomial.high))
