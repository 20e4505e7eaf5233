"""The description of one run of the training loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from yolore.models.detector import Detector
from yolore.structures.samples import Sample
from yolore.training.config import TrainConfig
from yolore.training.data.training_data import TrainingData
from yolore.training.hooks import TrainerHook
from yolore.training.loss_term import LossTerm
from yolore.training.optim.optimizer import Preconditioner


@dataclass(frozen=True)
class Stage:
    """Everything that a `Trainer` needs besides the device."""

    student: Detector
    """The detector that is trained in place."""
    data: TrainingData
    config: TrainConfig
    val_samples: Sequence[Sample] = ()
    head_index: int = -1
    """The head that is trained, with all layers that feed it. The trunk under a branch stays frozen."""
    trains_head_only: bool = False
    """Whether all layers that feed the head stay frozen."""
    name: str = ""
    """The subdirectory for the stage's files. It is empty for a run's main stage."""
    saves_best: bool = True
    """Whether the weights with the best validation score are also saved."""
    loss_terms: Sequence[LossTerm] = ()
    """Added to the supervised loss, in this order."""
    hooks: Sequence[TrainerHook] = ()
    """Called in this order, after the hooks that `config` implies."""
    preconditioner: Preconditioner | None = None
    """For Muon's updates. Other optimisers ignore it."""
