"""Each method's stage at a tiny size, and the objects that run steps on it."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from support.helpers import CPU, NEW_CLASSES, OLD_CLASSES, build_test_detector
from yolore.continual.pipeline import run_extension
from yolore.continual.plan import ExtensionRequest
from yolore.continual.planning import plan_extension
from yolore.continual.replay.data import ReplayData
from yolore.continual.task import Task
from yolore.datasets.reading import read_dataset
from yolore.distillation.methods import DISTILLATION_METHODS, build_distillation_data
from yolore.models.blocks import Conv
from yolore.models.detector import Detector
from yolore.models.graph import LayerGraph
from yolore.training.config import TrainConfig
from yolore.training.data.augment import Augmentation
from yolore.training.data.loader import BatchLoader
from yolore.training.data.training_data import TrainingData
from yolore.training.overrides import UserOverrides
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.training.step import TrainStep

TINY_CONFIG = TrainConfig(
    2, 4, optimizer="muon", augmentation=Augmentation(mixup=0.5, copy_paste=1, noise=0.1)
)


def build_shallow_detector(family, names=OLD_CLASSES):
    """Return the head and the losses of `family` on a trunk of three layers, which runs quickly."""
    detector, trunk = build_test_detector(family, names), LayerGraph()
    neck_shapes = detector.trunk.neck_shapes
    levels = []
    for shape in neck_shapes:
        input_shape = trunk.shapes[max(trunk.shapes)]
        # On a CPU, PyTorch 2.16 corrupts memory when it trains a strided 1x1 convolution of an RGB image.
        levels.append(trunk.add(Conv(input_shape.width, shape.width, 3, shape.stride // input_shape.stride)))
    head = detector.heads[0].create_without_towers(neck_shapes, len(names))
    return Detector(
        detector.architecture, [trunk.set_levels(neck=levels)], [head], names, detector.preprocessing
    )


def build_tiny_stage(family, method, dataset_directory, build_detector=build_shallow_detector):
    """Return the last stage of `method` for a model of `family`, with `TINY_CONFIG`.

    `method` may also be `train`, or `offline` for `dense` with cached teacher outputs.
    """
    dataset = read_dataset(dataset_directory)
    samples = dataset.get_split("train")
    if method == "train":
        return Stage(build_detector(family, OLD_CLASSES + NEW_CLASSES), TrainingData(samples), TINY_CONFIG)
    old_model = build_detector(family).eval()
    if method in (*DISTILLATION_METHODS, "offline"):
        return _build_distillation_stage(build_detector("yolox-nano-vit"), old_model, method, samples)
    stage = _build_continual_stage(old_model, method, samples, dataset.get_split("val"))
    return replace(stage, config=replace(TINY_CONFIG, freeze_bn=stage.config.freeze_bn))


def _build_distillation_stage(student, teacher, method_name, samples):
    method = DISTILLATION_METHODS[method_name.replace("offline", "dense")]()
    data, loss_terms = build_distillation_data(
        student, [teacher], samples, method, method_name != "offline", CPU
    )
    return Stage(student, data, TINY_CONFIG, loss_terms=loss_terms)


def _build_continual_stage(old_model, method_name, new_samples, old_samples):
    replay_samples = [sample.filter_classes(OLD_CLASSES) for sample in old_samples]
    if method_name in ("frozen", "hybrid"):
        replay_samples *= 10  # With 100 replay images, a branch generates no synthetic negatives.
    task = Task(
        model=old_model,
        samples=[sample.filter_classes(NEW_CLASSES) for sample in new_samples],
        classes=NEW_CLASSES,
        overrides=UserOverrides(CPU, {"epochs": 1, "batch": 4}),
        get_output_directory=Path,
        replay=ReplayData(replay_samples, classes=frozenset(OLD_CLASSES)),
    )
    return list_stages(task, f"{method_name}+ocdm")[-1]


def list_stages(task, method):
    """Return the stages that `method` runs for `task`, without training them."""
    stages = []

    def record_stage(stage):
        stages.append(stage)
        return StageResult(stage, [], None)

    run_extension(task, plan_extension(task, ExtensionRequest(method, checks_forgetting=False)), record_stage)
    return stages


def build_loader_and_step(stage, device=CPU):
    """Return the `BatchLoader` and the `TrainStep` of `stage`, without a trainer or its hooks."""
    network = stage.student.build_network(-1).train(not stage.config.freeze_bn)
    loader = BatchLoader(network.names, stage.data, stage.config, stage.student.preprocessing, device)
    return loader, TrainStep(network, stage, loader.sampler.device_cache.pixels, loader.sampler.cutouts)


class FakeCaptureStream:
    """Replaces `CaptureStream` on a CPU. Its graphs call the captured function again."""

    def __init__(self, device):
        self.activate = nullcontext

    def capture_graph(self, function):
        def replay_graph():
            return function()

        replay_graph.release_memory = lambda: None
        return replay_graph
