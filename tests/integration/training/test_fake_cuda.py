"""Checks, without a GPU, that a CUDA graph can capture the step of every method and model family.

Fake CUDA tensors have a device, a shape and a dtype, but no values. They run the CUDA code paths under the
real autocast. Autograd needs a driver for them, so the backward pass runs on the meta device instead.
"""

from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle

import pytest
import torch
from support.helpers import CPU, NEW_CLASSES, OLD_CLASSES, build_test_detector
from support.stages import build_shallow_detector, build_tiny_stage
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from yolore.continual.planning import CONTINUAL_METHODS
from yolore.distillation.methods import DISTILLATION_METHODS
from yolore.losses.erd import ErdLoss
from yolore.losses.features import FeatureCorrelationLoss, FeatureMseLoss, ReplayFeatureLoss
from yolore.losses.lwf import LwfLoss, WeightedLogitLoss, YoloLwfLoss
from yolore.losses.responses import DenseResponseLoss
from yolore.models.families import get_families_by_model_name
from yolore.teachers.loss_term import TeacherLossTerm
from yolore.teachers.online import OnlineTeacher
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.data.loader import BatchLoader
from yolore.training.step import TrainStep

CUDA, META = torch.device("cuda", 0), torch.device("meta")
GPUS = {"H100": ((9, 0), torch.bfloat16), "T4": ((7, 5), torch.float16), "P100": ((6, 0), torch.float32)}
"""The compute capability and the expected dtype."""
GPU_BY_FAMILY = {"yolov8n": "T4", "yolo11n": "H100", "yolo26n": "P100", "yolox-nano-vit": "H100"}
"""Each family uses one GPU, because a fake operator is slow the first time for each shape and dtype."""
METHODS = *CONTINUAL_METHODS, *DISTILLATION_METHODS, "offline"


class NotCapturableError(AssertionError):
    pass


class CaptureChecker(TorchDispatchMode):
    """Rejects what a CUDA graph cannot contain: host computation, host copies and data-dependent results."""

    def __init__(self, device):
        super().__init__()
        self.device = device
        self.convolution_dtypes = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "prim":
            return operator(*args, **kwargs)
        is_integer_indexing = operator is torch.ops.aten.index.Tensor and all(
            index is None or index.dtype != torch.bool for index in args[1]
        )
        if torch.Tag.data_dependent_output in operator.tags:
            raise NotCapturableError(f"{operator} reads a value back to the host")
        if torch.Tag.dynamic_output_shape in operator.tags and not is_integer_indexing:
            raise NotCapturableError(f"{operator} has a data-dependent output shape")
        self.reject_host_tensors(operator, (args, kwargs))
        result = operator(*args, **kwargs)
        self.reject_host_tensors(operator, result)
        if operator is torch.ops.aten.convolution.default:
            self.convolution_dtypes.add(result.dtype)
        return result

    def reject_host_tensors(self, operator, values):
        for value in tree_leaves(values):
            if isinstance(value, torch.Tensor) and value.device != self.device:
                raise NotCapturableError(f"{operator} uses a tensor on the host")


def make_empty_like(tensor, device):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def move_without_values(module, device, memory_format):
    """Replaces `Module.to`, which cannot create fake tensors. Neither moves tensors in plain attributes."""
    for submodule in module.modules():
        for name, parameter in list(submodule.named_parameters(recurse=False)):
            setattr(
                submodule,
                name,
                torch.nn.Parameter(make_empty_like(parameter, device), parameter.requires_grad),
            )
        for name, buffer in list(submodule.named_buffers(recurse=False)):
            setattr(submodule, name, make_empty_like(buffer, device))


def run_checked_step(stage, gpu="H100", optimizer="muon", devices=(META, CUDA)):
    """Return the names of the losses. Raises `NotCapturableError` if the step cannot be captured."""
    capability, dtype = GPUS[gpu]
    stage = replace(stage, config=replace(stage.config, optimizer=optimizer))
    network = stage.student.build_network(-1).train(not stage.config.freeze_bn)
    loader = BatchLoader(network.names, stage.data, stage.config, stage.student.preprocessing, CPU)
    loader.uses_fixed_shapes = True
    spec, _ = next(loader.iterate_epoch(0))
    for device in devices:
        fake_mode = FakeTensorMode(allow_non_fake_inputs=True) if device == CUDA else nullcontext()
        with fake_mode, pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.nn.Module, "to", move_without_values)
            if device == CUDA:
                patch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
                patch.setattr(torch.cuda, "is_bf16_supported", lambda **_: capability >= (8, 0))
                patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
                patch.setattr(
                    torch.autograd, "grad", lambda _, inputs, **__: list(map(torch.empty_like, inputs))
                )
            pixels = make_empty_like(loader.sampler.device_cache.pixels, device)
            step = TrainStep(network, stage, pixels, make_empty_like(loader.sampler.cutouts, device))
            *fields, schedule = (make_empty_like(tensor, device) for tensor in (*spec, torch.empty(5)))
            with CaptureChecker(device) as checker:
                losses = step(BatchSpec(*fields), schedule)
        assert losses.device == device and losses.dtype == torch.float32
        assert device == META or dtype in checker.convolution_dtypes
    return step.loss_names


def test_cases_cover_every_family():
    families = get_families_by_model_name()
    assert {families[name].name for name in GPU_BY_FAMILY} == {family.name for family in families.values()}


@pytest.mark.parametrize(
    ("method", "family", "optimizer"),
    list(zip(METHODS, cycle(GPU_BY_FAMILY), cycle(["muon", "adamw", "sgd"]))),
)
def test_step_of_each_method_is_capturable(method, family, optimizer, tiny_dataset):
    family = "yolox-nano-vit" if method == "yolox-kd" else family
    gpu = GPU_BY_FAMILY[family] if method in CONTINUAL_METHODS else "T4"
    loss_names = run_checked_step(build_tiny_stage(family, method, tiny_dataset), gpu, optimizer)
    assert ("margin" in loss_names) == (method == "frozen")


@pytest.mark.parametrize(("family", "gpu"), GPU_BY_FAMILY.items())
def test_full_network_of_each_family_is_capturable_with_every_loss(family, gpu, tiny_dataset):
    """Methods depend on the family only through their losses, so this covers the remaining combinations."""
    stage = build_tiny_stage(family, "train", tiny_dataset, build_test_detector)
    terms = LwfLoss(), ErdLoss(), YoloLwfLoss(), WeightedLogitLoss(), DenseResponseLoss()
    terms += FeatureMseLoss(), FeatureCorrelationLoss(), ReplayFeatureLoss()
    source = OnlineTeacher(build_shallow_detector(family).build_network())
    teacher = TeacherLossTerm(source, OLD_CLASSES, OLD_CLASSES + NEW_CLASSES, terms)
    # Muon dispatches operators for each distinct kernel shape, and the test above covers it.
    loss_names = run_checked_step(replace(stage, loss_terms=[teacher]), gpu, "sgd")
    assert {"lwf", "erd_reg", "lwf_reg", "logits", "kd_box", "features", "pkd"} < set(loss_names)


HOST_GAINS = torch.ones(5)
UNCAPTURABLE_OPERATIONS = {
    "host tensor created inside the step": lambda x: x * torch.tensor(2.0),
    "host tensor created before the step": lambda x: x * HOST_GAINS[0],
    "tensor from a list": lambda x: x * x.new_tensor([1.0, 2, 3, 4, 5]),
    "list indices": lambda x: x[..., [0, 2]],
    ".to(device)": lambda x: x * HOST_GAINS.to(x.device),
    ".item()": lambda x: x / max(x.sum().item(), 1),
    "branching on a value": lambda x: x if x.any() else -x,
    "boolean mask as an index": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
}


@pytest.mark.parametrize("name", UNCAPTURABLE_OPERATIONS)
def test_injected_uncapturable_operation_is_detected(name, tiny_dataset):
    """The operation is in the network's first layer, so the step ends early."""
    stage = build_tiny_stage("yolov8n", "train", tiny_dataset)

    def run_operation(module, inputs):
        UNCAPTURABLE_OPERATIONS[name](inputs[0][..., :5])

    stage.student.trunk.blocks[0].register_forward_pre_hook(run_operation)
    with pytest.raises(NotCapturableError):
        run_checked_step(stage, devices=[CUDA])
