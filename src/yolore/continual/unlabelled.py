"""Search for unlabelled objects of a new class in the images that serve as its negatives.

The model is trained against those images. A false positive differs from the labelled objects, so its score
decreases. A real object resembles them, so its score stays as high as theirs.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yolore.datasets.dataset import shuffle_by_name
from yolore.evaluation.matching import match_detections
from yolore.evaluation.scoring import detect_samples
from yolore.inference.predictor import Predictor
from yolore.structures.box_arrays import compute_iou
from yolore.structures.samples import Array, Detections, Sample, make_class_mask
from yolore.teachers.pseudo_labels import detect_unannotated_samples, select_unannotated_samples

_MIN_SCORE = 0.25
_MIN_SCORE_RATIO = 0.5
"""A detection may be an object if it reaches this fraction of the labelled objects' median score."""
_MIN_OVERLAPPING_SCORE_RATIO = 0.84
"""Scores on objects of other classes decrease slowly, so their median must reach this higher fraction."""
_MATCH_IOU_THRESHOLD = 0.5
_CALIBRATION_IMAGE_COUNT = 64
_MAX_SEARCHED_IMAGE_COUNT = 2000


@dataclass(frozen=True)
class UnlabelledCandidates:
    """One image's detections of classes that it is not annotated for."""

    detections: Detections
    overlaps_other_class: Array
    """(N,) whether each detection overlaps a label, or a detection of another head."""
    is_object: Array
    """(N,) whether each detection is classified as a real object."""

    @property
    def objects(self) -> Detections:
        """The detections that are classified as real objects."""
        return self.detections[self.is_object]


def _measure_median_score(
    predictor: Predictor, labelled: Sequence[Sample], classes: Collection[str]
) -> float:
    """The median score of the true positives of `classes`."""
    examples = [sample for sample in labelled if not sample.present_classes.isdisjoint(classes)]
    samples = shuffle_by_name(examples)[:_CALIBRATION_IMAGE_COUNT]
    detections = detect_samples(predictor, samples, "Calibrating")
    matches = match_detections(samples, [each or Detections.from_unsorted() for each in detections])
    scores = matches.scores[matches.true_positives[:, 0] & make_class_mask(matches.names, classes)]
    return float(np.median(scores)) if len(scores) else 0.0


def _overlaps_any(boxes: Array, others: Array) -> Array:
    return compute_iou(boxes[:, None], others).max(1, initial=0) >= _MATCH_IOU_THRESHOLD


def find_unlabelled_candidates(
    predictor: Predictor,
    labelled: Sequence[Sample],
    searched: Sequence[Sample],
    classes: Collection[str],
    head_classes: Collection[str],
    is_early: bool = False,
) -> dict[Sample, UnlabelledCandidates]:
    """The detections of classes in images that are not annotated for them.

    Args:
        predictor: The model that is trained against `searched`.
        labelled: Images with labels of `classes`, which calibrate the scores.
        searched: The images to search. A detection on a labelled object is never an unlabelled object.
        classes: The classes to search for.
        head_classes: All classes of the head that detects `classes`.
        is_early: Whether training is too early to test the scores on objects of other classes.
    """
    requested = frozenset(classes)
    searched = select_unannotated_samples(searched, requested)[:_MAX_SEARCHED_IMAGE_COUNT]
    if not searched:
        return {}
    predictor = predictor.with_score_threshold(_MIN_SCORE)
    median_score = _measure_median_score(predictor, labelled, requested)
    candidates = {}
    all_detections = detect_unannotated_samples(predictor, searched, requested, "Searching for objects")
    for sample, detections in all_detections.items():
        if not (selected := detections[make_class_mask(detections.names, requested - sample.annotated)]):
            continue
        is_labelled = _overlaps_any(selected.boxes, sample.targets["box"])
        other_head_boxes = detections.boxes[~make_class_mask(detections.names, head_classes)]
        candidates[sample] = UnlabelledCandidates(
            selected,
            overlaps_other_class=is_labelled | _overlaps_any(selected.boxes, other_head_boxes),
            is_object=(selected.scores >= _MIN_SCORE_RATIO * median_score) & ~is_labelled,
        )

    overlapping = [
        each.detections.scores[each.overlaps_other_class & each.is_object] for each in candidates.values()
    ]
    scores = np.concatenate([[], *overlapping])
    if not is_early and len(scores) and np.median(scores) < _MIN_OVERLAPPING_SCORE_RATIO * median_score:
        return {
            sample: replace(each, is_object=each.is_object & ~each.overlaps_other_class)
            for sample, each in candidates.items()
        }
    return candidates
