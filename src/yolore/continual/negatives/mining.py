"""Hard-negative mining, and the exclusion of unlabelled objects from the assumed background."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch

from yolore.continual.unlabelled import UnlabelledCandidates, find_unlabelled_candidates
from yolore.evaluation.scoring import detect_samples
from yolore.inference.predictor import Predictor
from yolore.models.detector import Detector
from yolore.models.runtime import create_predictor
from yolore.structures.samples import Sample, make_class_mask
from yolore.training.data.sampler import IgnoredRegions
from yolore.training.hooks import TrainerHook
from yolore.training.trainer import Trainer

_MINING_FRACTIONS = 0.2, 0.4, 0.6
"""The fractions of the run after which the images are searched."""
_HARD_NEGATIVE_FRACTION = 0.25
_MIN_RANKED_SCORE = 0.01


def get_mining_epochs(epochs: int) -> set[int]:
    """Return the numbers of the epochs after which negatives are mined, in a run of `epochs` epochs."""
    return {math.ceil(fraction * epochs) for fraction in _MINING_FRACTIONS} - {epochs}


class MiningResult(NamedTuple):
    """What the student detects in images that are assumed to be background."""

    ignored_regions: IgnoredRegions
    """Probable unlabelled objects."""
    hard_negatives: Sequence[str]
    """The paths of the images with false positives, which are replayed more often."""


class NegativeMiningHook(TrainerHook):
    """Searches the assumed background a few times during a run, and passes the result to the sampler."""

    def __init__(self, search: Callable[[bool], MiningResult]) -> None:
        """`search` runs while the student has its averaged weights. Its argument marks the last call."""
        self._search = search
        self._result = MiningResult({}, [])

    def before_train(self, trainer: Trainer) -> None:
        self._result = MiningResult({}, [])

    def after_epoch(self, trainer: Trainer, epoch_number: int) -> None:
        mining_epochs = get_mining_epochs(trainer.stage.config.epochs)
        if epoch_number in mining_epochs:
            with trainer.use_averaged_weights():
                result = self._search(epoch_number == max(mining_epochs))
            self._apply_result(trainer, result)

    def get_state(self) -> Any:
        return {
            "ignored_regions": self._result.ignored_regions,
            "hard_negatives": self._result.hard_negatives,
        }

    def load_state(self, trainer: Trainer, state: Any) -> None:
        self._apply_result(trainer, MiningResult(state["ignored_regions"], state["hard_negatives"]))

    def _apply_result(self, trainer: Trainer, result: MiningResult) -> None:
        self._result = result
        trainer.sampler.set_ignored_regions(result.ignored_regions)
        trainer.sampler.set_hard_negatives(result.hard_negatives)


def mine_hard_negatives(
    predictor: Predictor, negatives: Sequence[Sample], classes: Collection[str]
) -> list[Sample]:
    """The quarter of `negatives` in which `predictor` gives the highest scores to `classes`."""
    all_detections = detect_samples(
        predictor.with_score_threshold(_MIN_RANKED_SCORE), negatives, "Ranking negatives"
    )
    max_scores = {
        sample: each.scores[make_class_mask(each.names, classes)].max(initial=0) if each else 0
        for sample, each in zip(negatives, all_detections, strict=True)
    }
    return sorted(negatives, key=max_scores.__getitem__, reverse=True)[
        : round(_HARD_NEGATIVE_FRACTION * len(negatives))
    ]


def _classify_candidates(candidates: Mapping[Sample, UnlabelledCandidates], is_last: bool) -> MiningResult:
    """Ignore the likely objects. An image with only false positives is a hard negative.

    An early search also mistakes false positives for objects, and their scores would never decrease if they
    were all ignored. It therefore ignores them in only every second image. The scores of false positives then
    decrease in all images, while those of real objects stay high.
    """
    ignored_regions = {}
    hard_negatives = []
    for index, (sample, each) in enumerate(candidates.items()):
        objects = each.objects
        if objects and (is_last or index % 2):
            ignored_regions[str(sample.path)] = list(zip(objects.names, objects.boxes.tolist(), strict=True))
        elif each.overlaps_other_class.any() or not objects:
            hard_negatives.append(str(sample.path))
    return MiningResult(ignored_regions, hard_negatives)


@dataclass(frozen=True)
class NegativeSearch:
    """Searches the old images for the classes of the last branch, and the new images for its earlier ones."""

    student: Detector
    new_samples: Sequence[Sample]
    old_samples: Sequence[Sample]
    synthetic_samples: Sequence[Sample]
    earlier_classes: Sequence[str]
    device: torch.device

    def __call__(self, is_last: bool) -> MiningResult:
        """Search with the student's current weights. `is_last` marks the run's last search."""
        predictor = create_predictor(self.student, self.device)
        classes = self.student.names_by_head[-1]
        # Beside real old images, hard synthetic ones would suppress the unlabelled objects in those.
        if not self.old_samples:
            hard_negatives = mine_hard_negatives(predictor, self.synthetic_samples, classes)
            return MiningResult({}, [str(sample.path) for sample in hard_negatives])
        find = partial(find_unlabelled_candidates, predictor, head_classes=classes, is_early=not is_last)
        in_old_images = find([*self.new_samples, *self.old_samples], self.old_samples, classes)
        in_new_images = find(self.old_samples, self.new_samples, self.earlier_classes)
        return _classify_candidates(in_old_images | in_new_images, is_last)
