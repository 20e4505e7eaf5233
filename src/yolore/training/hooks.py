"""The interface for code that runs between epochs, and the hooks that a `TrainConfig` implies."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from yolore.models.interpolation import interpolate_weights
from yolore.training.config import TrainConfig

if TYPE_CHECKING:
    from yolore.training.trainer import Trainer


class TrainerHook:
    """Callbacks of a `Trainer`, on every rank. Each does nothing by default."""

    changes_final_weights: ClassVar[bool] = False
    """Whether `after_train` modifies the weights, which then need another validation."""

    def before_train(self, trainer: "Trainer") -> None:
        """Called first, also when `trainer` resumes. `trainer.network` has its initial weights.

        The optimiser does not exist yet, and the network has not been moved to the device.
        """

    def before_epoch(self, trainer: "Trainer", epoch_number: int) -> None:
        """Called before `trainer` starts the epoch `epoch_number`, which counts from 1."""

    def after_epoch(self, trainer: "Trainer", epoch_number: int) -> None:
        """Called after `trainer` has trained the epoch `epoch_number`, before validating and saving."""

    def after_train(self, trainer: "Trainer") -> None:
        """Called last, also after an early stop. `trainer.network` has the averaged weights."""

    def get_state(self) -> Any:
        """Return a JSON value to store in the checkpoint, or None if the hook has no state."""
        return None

    def load_state(self, trainer: "Trainer", state: Any) -> None:
        """Restore `state`, an earlier result of `get_state`, when `trainer` resumes."""


class BatchNormMomentumHook(TrainerHook):
    """Raises BatchNorm's momentum during training, so that the running statistics of a short run keep up."""

    def __init__(self, min_momentum: float) -> None:
        """Layers with a momentum above `min_momentum` keep theirs."""
        self._min_momentum = min_momentum
        self._original_momenta: dict[nn.BatchNorm2d, float] = {}

    def before_train(self, trainer: "Trainer") -> None:
        for module in trainer.network.modules():
            if isinstance(module, nn.BatchNorm2d) and module.momentum is not None:
                self._original_momenta[module] = module.momentum
                module.momentum = max(module.momentum, self._min_momentum)

    def after_train(self, trainer: "Trainer") -> None:
        for module, momentum in self._original_momenta.items():
            module.momentum = momentum


class FreezeBatchNormHook(TrainerHook):
    """Puts the network into evaluation mode, in which BatchNorm uses and keeps its running statistics."""

    def __init__(self, start_epoch: float) -> None:
        """The statistics are frozen once `start_epoch` epochs are complete."""
        self._start_epoch = start_epoch

    def before_train(self, trainer: "Trainer") -> None:
        if self._start_epoch == 0:  # Statistics that are frozen by now are left out of the weight average.
            trainer.network.eval()

    def before_epoch(self, trainer: "Trainer", epoch_number: int) -> None:
        if trainer.network.training and epoch_number - 1 >= self._start_epoch:
            trainer.network.eval()
            trainer.release_graph()


class WeightBlendHook(TrainerHook):
    """Interpolates the trained backbone and neck with their initial weights (Wortsman et al. 2022)."""

    changes_final_weights = True

    def __init__(self, fraction: float) -> None:
        """`fraction`, from 0 to 1, is the coefficient of the initial weights."""
        self._fraction = fraction
        self._initial_state: dict[str, Tensor] = {}

    def before_train(self, trainer: "Trainer") -> None:
        self._initial_state = {
            name: value.clone() for name, value in trainer.network.body.state_dict().items()
        }

    def after_train(self, trainer: "Trainer") -> None:
        trained_state = trainer.network.body.state_dict()
        # The step has changed the device and the memory format since `before_train`.
        initial_state = {
            name: torch.empty_like(value).copy_(self._initial_state[name])
            for name, value in trained_state.items()
        }
        interpolate_weights(trainer.network.body, trained_state, initial_state, self._fraction)


def build_config_hooks(config: TrainConfig) -> list[TrainerHook]:
    """Return the hooks that implement the BatchNorm and blending fields of `config`."""
    hooks: list[TrainerHook] = []
    if config.min_bn_momentum:
        hooks.append(BatchNormMomentumHook(config.min_bn_momentum))
    if frozen_fraction := 1 if config.freeze_bn else config.freeze_bn_fraction:
        hooks.append(FreezeBatchNormHook((1 - frozen_fraction) * config.epochs))
    if config.blend_fraction:
        hooks.append(WeightBlendHook(config.blend_fraction))
    return hooks
