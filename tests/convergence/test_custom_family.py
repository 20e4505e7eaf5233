"""A model family that is defined outside the package, through its `Family` alone."""

import numpy as np
import onnxruntime
import pytest
import torch
from support.helpers import NEW_CLASSES, OLD_CLASSES

import yolore
from yolore.models.blocks import Bottleneck, Conv
from yolore.models.families import FAMILIES
from yolore.models.families.builders import add_pan_neck
from yolore.models.families.spec import Family, ModelScale
from yolore.models.graph import LayerGraph
from yolore.models.heads.detect import DetectHead
from yolore.models.heads.task_aligned import compute_task_aligned_loss


def build_toy_trunk(scale, backbone):
    graph, width = LayerGraph(), scale.scale_channels(24)
    graph.add(Conv(3, width, 3, 2))
    levels = []
    for _ in range(4):
        graph.add(Conv(width, width, 3, 2, activation="ReLU"))
        levels.append(graph.add(Bottleneck.create_standard(width)))
    neck = add_pan_neck(
        graph, levels, lambda input_width, output_width, _: Conv(input_width, output_width, 1)
    )
    return graph.set_levels(backbone=levels, neck=neck)


TOY_FAMILY = Family(
    name="toy",
    scales={"toy-a": ModelScale(1, 1, imgsz=64), "toy-b": ModelScale(1, 0.5, imgsz=64)},
    build_trunk=build_toy_trunk,
    build_head=lambda scale, shapes, class_count: DetectHead.create_standard(
        shapes, class_count, bin_count=6
    ),
    compute_loss=compute_task_aligned_loss,
)


@pytest.fixture(autouse=True)
def register_toy_family(monkeypatch):
    monkeypatch.setitem(FAMILIES, "toy", TOY_FAMILY)


@pytest.mark.thorough
def test_family_with_four_levels_trains_extends_distils_and_exports(old_data, new_data, tiny_dataset):
    trained = yolore.train(model="toy-a", data=old_data, epochs=12, device="cpu")
    model = yolore.load(trained.folder)
    assert model.detector.heads[0].strides == (4, 8, 16, 32) and trained.metrics.map50 > 0.5

    extended = model.extend(new_data, method="frozen", epochs=15, device="cpu")
    assert extended.classes == [*OLD_CLASSES, *NEW_CLASSES] and extended.model.val(new_data).map50 > 0.4
    hybrid = model.extend(tiny_dataset, old_data=old_data, method="hybrid", epochs=1, device="cpu")
    assert hybrid.model.val(old_data).map50 > trained.metrics.map50 - 0.1

    for teacher, student, offline in (model, "yolox-nano", False), (extended.model, "toy-b", True):
        run = teacher.distill(tiny_dataset, model=student, offline=offline, epochs=1, device="cpu")
        header, row = (line.split(",") for line in (run.folder / "results.csv").read_text().splitlines())
        assert float(row[header.index("kd_box")]) > 0

    session = onnxruntime.InferenceSession(extended.model.export(shape=(64, 96)).model)
    images = torch.rand(1, 3, 64, 96)
    (output,) = session.run(None, {"images": images.numpy()})
    assert output.shape == (1, 4 + 5, 2 * (384 + 96 + 24 + 6))
    np.testing.assert_allclose(output, extended.model.detector(images).detach(), rtol=1e-3, atol=1e-2)
