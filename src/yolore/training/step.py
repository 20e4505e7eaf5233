"""One training step, from a `BatchSpec` to updated weights, with fixed shapes and no host synchronisation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from yolore.models.network import Network
from yolore.structures.tensors import Batch, Features, HeadOutputs, Losses
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.data.render import render_batch
from yolore.training.execution.precision import select_dtype, select_memory_format, use_mixed_precision
from yolore.training.loss_term import LossTerm, TargetSource
from yolore.training.optim.optimizer import Optimizer
from yolore.training.optim.updater import WeightUpdater
from yolore.training.stage import Stage


def _run_module(module: nn.Module, inputs: Tensor | Features) -> Any:
    return module(inputs)


def _run_source(source: TargetSource, batch: Batch) -> HeadOutputs:
    return source(batch)


def _compute_losses(
    compute_supervised_losses: Callable[[HeadOutputs, Batch], Losses],
    class_gain: float,
    loss_terms: Sequence[LossTerm],
    outputs: HeadOutputs,
    targets_by_term: Sequence[HeadOutputs | None],
    batch: Batch,
    spec: BatchSpec,
) -> Losses:
    losses = compute_supervised_losses(outputs, batch)
    losses["cls"] = class_gain * losses["cls"]
    for term, targets in zip(loss_terms, targets_by_term, strict=True):
        for name, loss in term.compute_losses(outputs, targets, batch, spec).items():
            losses[name] = losses[name] + loss if name in losses else loss
    return losses


@cache
def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` once per process. It takes its modules as arguments, so all runs share the code."""
    return torch._dynamo.config.patch(recompile_limit=64)(torch.compile(function, dynamic=False))


def _create_optimizer(network: Network, adapters: nn.Module, stage: Stage) -> Optimizer:
    config, groups = stage.config, network.get_parameter_groups()
    lr_scales: dict[Tensor, float] = dict.fromkeys(groups.backbone, config.backbone_lr_scale)
    lr_scales |= dict.fromkeys(groups.class_towers, config.class_tower_lr_scale)
    lr_scales |= dict.fromkeys(groups.classifiers, config.classifier_lr_scale)
    return Optimizer(
        [*network.named_parameters(), *adapters.named_parameters("adapters")],
        config,
        lr_scales=lr_scales,
        final_layers=groups.final_layers,
        preconditioner=stage.preconditioner,
    )


class TrainStep:
    """Renders a batch, computes the targets, outputs and losses, and updates the weights."""

    def __init__(self, network: Network, stage: Stage, pixels: Tensor, cutouts: Tensor | None = None) -> None:
        """Move `network` and the loss terms to the device of `pixels`, and create the optimiser.

        Args:
            network: The trainable part of the stage's student, already in training or evaluation mode.
            stage: Provides the config, the image size, the loss terms and the preconditioner.
            pixels: The (P, 3) image cache.
            cutouts: The (P, 4) RGBA pixels for copy-paste, if it is enabled.
        """
        self.network = network
        self.config = stage.config
        self.device = pixels.device
        self._loss_terms = tuple(stage.loss_terms)
        self._pixels = pixels
        self._cutouts = cutouts
        self._imgsz = stage.student.preprocessing.imgsz
        dtype = select_dtype(self.device, self.config.precision)
        self._memory_format = select_memory_format(self.device, dtype)
        for module in network, *self._loss_terms:
            module.to(self.device, memory_format=self._memory_format)  # type: ignore[call-overload]
        adapters = nn.ModuleList(term.adapters for term in self._loss_terms)
        self._trainable_modules = nn.ModuleDict({"network": network, "adapters": adapters})
        self.updater = WeightUpdater(
            self._trainable_modules, _create_optimizer(network, adapters, stage), dtype
        )
        self.compile_level = "none"
        """`losses` compiles the augmentation and the losses, and `all` also compiles the networks."""
        self.loss_names: list[str] = []

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that a step modifies, without copying them."""
        return self._trainable_modules.state_dict() | self.updater.get_state()

    def _compile_at_levels[F: Callable[..., Any]](self, function: F, *levels: str) -> F:
        return compile_function(function) if self.compile_level in levels else function  # type: ignore[return-value]

    def _compute_targets(self, batch: Batch) -> list[HeadOutputs | None]:
        """Return each loss term's targets. A source that several terms share runs once."""
        sources = [term.source for term in self._loss_terms]
        run_source = self._compile_at_levels(_run_source, "all")
        targets = {
            source: run_source(source, batch) for source in dict.fromkeys(sources) if source is not None
        }
        return [None if source is None else targets[source] for source in sources]

    def __call__(self, spec: BatchSpec, schedule: Tensor) -> Tensor:
        """Train on the batch that `spec` describes, with the values `schedule` from `compute_schedule`.

        Returns the losses in the order of `loss_names`. They are 0 if the update was skipped.
        """
        network, config = self.network, self.config
        run_module = self._compile_at_levels(_run_module, "all")
        batch = self._compile_at_levels(render_batch, "losses", "all")(
            self._pixels, spec, self._imgsz, config.augmentation, self._cutouts
        )
        batch = replace(batch, images=batch.images.contiguous(memory_format=self._memory_format))
        self.updater.begin_step()
        with use_mixed_precision(self.device, self.updater.dtype):
            with torch.no_grad():
                targets = self._compute_targets(batch)
            outputs = run_module(network.head, run_module(network.body, batch.images))
        losses = self._compile_at_levels(_compute_losses, "losses", "all")(
            network.compute_loss, config.class_gain, self._loss_terms, outputs, targets, batch, spec
        )
        self.loss_names = list(losses)
        values = torch.stack(list(losses.values()))
        loss = values.sum() * config.batch_size if config.scales_loss_by_batch_size else values.sum()
        is_applied = self.updater.update_weights(loss, schedule)
        return values.detach() if is_applied is None else torch.where(is_applied, values.detach(), 0)
