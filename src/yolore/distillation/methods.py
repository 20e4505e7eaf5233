"""The distillation methods, and the training data and loss terms that they produce."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from yolore.datasets.crops import crop_samples
from yolore.distillation.calibration import load_calibration_batch
from yolore.losses.features import FeatureCorrelationLoss
from yolore.losses.responses import DenseResponseLoss, YoloxKdLoss
from yolore.models.detector import Detector
from yolore.models.fusion import fuse_conv_bn
from yolore.models.network import Network
from yolore.models.pruning.channel_removal import solve_least_squares
from yolore.structures.samples import Sample
from yolore.structures.tensors import DistillationTerm
from yolore.teachers.cached import load_teacher_cache
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.online import OnlineTeacher, RescaledTeacher, compute_teacher_imgsz, get_teacher_networks
from yolore.training.data.training_data import TrainingData
from yolore.utils.console import log
from yolore.utils.errors import YoloreError, format_option

_ADAPTER_IMAGE_COUNT = 32


class DistillationMethod(ABC):
    """A distillation method. Subclasses are frozen dataclasses whose fields are the method's settings."""

    name: ClassVar[str]
    supports_rescaling: ClassVar[bool] = True
    """Whether a teacher may run at another input size, which invalidates its undecoded box outputs."""

    @property
    def uses_features(self) -> bool:
        """Whether an online teacher's feature maps are distilled, which needs adapters."""
        return False

    @abstractmethod
    def build_losses(
        self, student: Detector, teacher: Detector, class_count: int, is_online: bool
    ) -> list[DistillationTerm]:
        """Return the losses for one head of a teacher.

        Args:
            student: The model to train.
            teacher: The model that has the head.
            class_count: The number of classes that the head shares with the student.
            is_online: Whether the teacher runs inside the training step. A cached one has no feature maps.

        Raises:
            YoloreError: If the method does not apply to these models.
        """


@dataclass(frozen=True)
class DenseMethod(DenseResponseLoss, DistillationMethod):
    """`DenseResponseLoss` and, with an online teacher, `FeatureCorrelationLoss`."""

    name: ClassVar[str] = "dense"
    feature_gain: float = 20.0
    """The gain of the feature loss over all cells."""
    object_share: float = 0.3
    """The gain of the feature loss at the teacher's objects, as a fraction of `feature_gain`."""

    @property
    def uses_features(self) -> bool:
        return self.feature_gain > 0

    def build_losses(
        self, student: Detector, teacher: Detector, class_count: int, is_online: bool
    ) -> list[DistillationTerm]:
        if not self.uses_features:
            return [self]
        if not is_online:
            log("Cached teacher outputs have no feature maps, so only scores and boxes are distilled")
            return [self]
        return [self, FeatureCorrelationLoss(self.feature_gain, self.feature_gain * self.object_share)]


@dataclass(frozen=True)
class YoloxKdMethod(YoloxKdLoss, DistillationMethod):
    """`YoloxKdLoss`, between two YOLOX models."""

    name: ClassVar[str] = "yolox-kd"
    supports_rescaling: ClassVar[bool] = False

    def build_losses(
        self, student: Detector, teacher: Detector, class_count: int, is_online: bool
    ) -> list[DistillationTerm]:
        if not (student.heads[0].has_objectness and teacher.heads[0].has_objectness):
            raise YoloreError(
                f"yolox-kd needs YOLOX's outputs in both models; use {format_option('method', 'dense')} "
                "across families"
            )
        if class_count == 1 and self.cls_gain:
            raise YoloreError(
                "yolox-kd's class term is a softmax, which is always zero for one class; use "
                f"{format_option('method', 'dense')} or {format_option('method', 'yolox-kd:cls_gain=0')}"
            )
        return [self]


DISTILLATION_METHODS: dict[str, type[DistillationMethod]] = {
    DenseMethod.name: DenseMethod,
    YoloxKdMethod.name: YoloxKdMethod,
}


class _TeacherHead(NamedTuple):
    detector: Detector
    network: Network
    losses: list[DistillationTerm]


@torch.no_grad()
def _build_adapters(student: Detector, teacher: OnlineTeacher, images: Tensor | None) -> dict[str, nn.Module]:
    """Return a 1x1 convolution from the `student` width to the `teacher` width for each common feature map.

    With `images`, each is initialised with the least-squares fit on them. The first gradients through a
    random adapter would damage a trained student's features.
    """
    imgsz = student.preprocessing.imgsz
    inputs = torch.zeros(1, 3, imgsz, imgsz) if images is None else images
    teacher_maps = teacher.forward_images(inputs).features
    adapters: dict[str, nn.Module] = {}
    for name, student_map in fuse_conv_bn(student.build_network().body)(inputs).items():
        if (teacher_map := teacher_maps.get(name)) is None:
            continue
        adapters[name] = adapter = nn.Conv2d(student_map.shape[1], teacher_map.shape[1], 1, bias=False)
        if torch.equal(student_map, teacher_map):
            nn.init.dirac_(adapter.weight)
        elif images is not None:
            sources, targets = (each.permute(0, 2, 3, 1).flatten(0, 2) for each in (student_map, teacher_map))
            adapter.weight.copy_(solve_least_squares(sources, targets)[..., None, None])
    return adapters


def _build_cached_data(
    student: Detector, heads: Sequence[_TeacherHead], samples: Sequence[Sample], device: torch.device
) -> tuple[TrainingData, list[TeacherLossTerm]]:
    imgsz = student.preprocessing.imgsz
    for head in heads:
        if imgsz % (stride := head.detector.preprocessing.stride):
            raise YoloreError(
                f"with {format_option('offline', True)}, {format_option('imgsz')} must be a multiple of the "
                f"teacher's stride, {stride}, but is {imgsz}"
            )
    cache, sources = load_teacher_cache(
        [head.network for head in heads], samples, student.preprocessing, device
    )
    loss_terms = [
        TeacherLossTerm(source, head.network.names, student.names, head.losses)
        for source, head in zip(sources, heads, strict=True)
    ]
    return TrainingData(samples, sample_data=cache), loss_terms


def build_distillation_data(
    student: Detector,
    teachers: Sequence[Detector],
    samples: Sequence[Sample],
    method: DistillationMethod,
    is_online: bool,
    device: torch.device,
    *,
    is_pretrained: bool = False,
) -> tuple[TrainingData, list[TeacherLossTerm]]:
    """Return the training data, and a loss term for each teacher head that shares a class with the student.

    Args:
        student: The model to train.
        teachers: The models that provide dense outputs.
        samples: The training images. They are cropped to the student's tiles, if it uses tiling.
        method: Provides the losses.
        is_online: Whether the teachers run inside the training step. Otherwise their outputs are cached.
        device: The device that fills the cache.
        is_pretrained: Whether the student has trained weights, to which the adapters are then fitted.
    """
    heads = []
    for teacher in teachers:
        for network in get_teacher_networks(teacher, student.names):
            class_count = len({*network.names} & {*student.names})
            losses = method.build_losses(student, teacher, class_count, is_online)
            heads.append(_TeacherHead(teacher, network, losses))
    crops = crop_samples(samples, student.preprocessing.tile)
    if heads and not is_online:
        return _build_cached_data(student, heads, crops, device)
    images = (
        load_calibration_batch(samples, student, _ADAPTER_IMAGE_COUNT) if is_pretrained and heads else None
    )
    loss_terms = []
    for teacher, network, losses in heads:
        imgsz = student.preprocessing.imgsz
        if method.supports_rescaling:
            imgsz = compute_teacher_imgsz(teacher.preprocessing, imgsz)
        source = RescaledTeacher(network, imgsz)
        adapters = _build_adapters(student, source, images) if method.uses_features else None
        loss_terms.append(TeacherLossTerm(source, network.names, student.names, losses, adapters))
    return TrainingData(crops), loss_terms
