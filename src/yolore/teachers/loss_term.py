"""A teacher as a loss term of the training step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from yolore.structures.class_names import find_class_indices
from yolore.structures.tensors import Batch, DistillationTerm, HeadOutputs, Losses
from yolore.teachers.grid_alignment import align_to_grids
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.loss_term import LossTerm, TargetSource


class TeacherLossTerm(LossTerm):
    """Distillation losses between the student and a frozen source of outputs, on their common classes."""

    teacher_indices: Tensor
    """The indices of the common classes among the teacher's classes."""
    student_indices: Tensor
    """Their indices among the student's classes."""

    def __init__(
        self,
        source: TargetSource,
        names: Sequence[str],
        student_names: Sequence[str],
        terms: Sequence[DistillationTerm],
        adapters: Mapping[str, nn.Module] | None = None,
        distilled_classes: Collection[str] | None = None,
    ) -> None:
        """Match the classes of the teacher and the student by name.

        Args:
            source: Computes the teacher's outputs.
            names: The classes of `source`.
            student_names: The student's classes.
            terms: The distillation losses.
            adapters: Trainable projections of the student's feature maps to the teacher's widths, by name.
            distilled_classes: The classes to distil. By default all common ones.
        """
        super().__init__(source, adapters)
        self.terms = tuple(terms)
        indices_by_name = find_class_indices(names)
        pairs = [
            (student_index, indices_by_name[name])
            for name, student_indices in find_class_indices(student_names).items()
            if name in indices_by_name and (distilled_classes is None or name in distilled_classes)
            for student_index in student_indices
        ]
        pairs.sort(key=lambda pair: pair[1])
        # If a name repeats, each row lists all outputs of a class, and is padded with its last.
        width = max((len(indices) for _, indices in pairs), default=1)
        rows = [indices + indices[-1:] * (width - len(indices)) for _, indices in pairs]
        self.register_buffer("teacher_indices", torch.tensor(rows).squeeze(-1))
        self.register_buffer("student_indices", torch.tensor([index for index, _ in pairs]))

    def compute_losses(
        self, outputs: HeadOutputs, targets: HeadOutputs | None, batch: Batch, spec: BatchSpec
    ) -> Losses:
        """Return the sum of each loss between the student's `outputs` and the teacher's `targets`.

        `batch` provides the annotation masks, and `spec` is unused. If both heads have one-to-one towers, the
        losses also apply to that pair. A student's one-to-one towers are never distilled from a one-to-many
        head, because they must not learn its duplicates.
        """
        assert targets is not None
        outputs = outputs.select_classes(self.student_indices)
        if self.adapters:
            features = {name: adapt(outputs.features[name].float()) for name, adapt in self.adapters.items()}
            outputs = replace(outputs, features=features)
        targets = align_to_grids(targets, outputs.grids).select_classes(self.teacher_indices)
        batch = batch.select_classes(self.student_indices)
        pairs = [(outputs, targets)]
        if outputs.one_to_one is not None and targets.one_to_one is not None:
            pairs.append((outputs.one_to_one, targets.one_to_one))
        losses: Losses = {}
        for student, teacher in pairs:
            for term in self.terms:
                for name, loss in term(student, teacher, batch).items():
                    losses[name] = losses[name] + loss if name in losses else loss
        return losses
