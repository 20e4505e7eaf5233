"""Gradients, branches, timm backbones and inference of complete models."""

import pickle

import numpy as np
import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
    calibrate_batch_norm,
    make_test_batch,
)
from torch import nn

import yolore
from yolore.models.blocks import Conv
from yolore.models.fusion import fuse_conv_bn
from yolore.models.graph import LayerGraph
from yolore.models.heads import assignment, simota, task_aligned
from yolore.models.runtime import TorchRuntime

MODEL_NAMES = ["yolov8n", "yolo26n", "yolox-nano"]


@pytest.mark.parametrize(("name", "module"), [("yolov8n", task_aligned), ("yolox-nano", simota)])
def test_chunked_assignment_covers_thousands_of_boxes(name, module, monkeypatch):
    corners = torch.cartesian_prod(torch.arange(50.0), torch.arange(50.0)) * 8
    rows = torch.cat([torch.zeros(2500, 2), corners + 1, corners + 7], 1)
    images = torch.rand(1, 3, 416, 416)
    outputs = build_test_detector(name).eval().build_network()(images)
    batch = make_test_batch(images, rows, 3)
    expected = module.assign_anchors(outputs, batch)
    monkeypatch.setattr(assignment, "_MAX_PAIRS_PER_CHUNK", 500_000)
    assert torch.equal(module.assign_anchors(outputs, batch).anchor_indices, expected.anchor_indices)
    assert expected.positive_mask[-500:].any(1).float().mean() > 0.2  # The last boxes are assigned too.
    assert len(set(expected.anchor_indices[expected.positive_mask].tolist())) == expected.positive_mask.sum()


def test_every_vit_parameter_has_a_gradient():
    network, images = build_test_detector("yolox-nano-vit").build_network(), torch.rand(2, 3, 96, 160)
    sum(
        network.compute_loss(network(images), make_test_batch(images, [[0, 1, 5, 5, 90, 80]], 3)).values()
    ).backward()
    block = network.body.trunk.backbone_layers[-1].block
    assert type(block.inner).__name__ == "Transformer"
    for name, parameter in block.named_parameters():
        assert parameter.grad.abs().median() > 1e-5, name


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_timm_backbone_works_with_every_neck(name):
    model = build_test_detector(name, backbone="resnet10t").eval()
    assert model(torch.rand(1, 3, 64, 96)).shape == (1, 7, 126)


@pytest.mark.parametrize("backbone", ["no_such_net", "hf-hub:someone/net", "vit_tiny_patch16_224"])
def test_unsuitable_backbone_is_rejected(backbone):
    with pytest.raises(yolore.YoloreError, match=backbone):
        build_test_detector("yolov8n", backbone=backbone)


@pytest.mark.parametrize(
    ("index", "head_only", "expected_modules"),
    [
        (0, False, {"trunk", "heads.0"}),
        (0, True, {"heads.0"}),
        (1, False, {"branches", "heads.1"}),
        (1, True, {"heads.1"}),
    ],
)
def test_network_updates_only_its_trainable_modules(index, head_only, expected_modules):
    model, images = build_test_detector("yolo26n").add_branch(NEW_CLASSES), torch.rand(2, 3, 64, 64)
    initial_state = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    network = model.build_network(index, head_only).train()
    sum(
        network.compute_loss(
            network(images), make_test_batch(images, [[0, 1, 5, 5, 40, 30]], len(network.names))
        ).values()
    ).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    changed_keys = [
        key for key, tensor in model.state_dict().items() if not torch.equal(tensor, initial_state[key])
    ]
    assert {
        ".".join(key.split(".")[: 2 if key.startswith("heads") else 1]) for key in changed_keys
    } == expected_modules


@pytest.mark.parametrize(
    ("name", "backbone"), [("yolo11n", None), ("yolox-nano", None), ("yolov8n", "resnet10t")]
)
def test_branch_can_use_the_stride_4_feature_map(name, backbone):
    model = build_test_detector(name, backbone=backbone)
    branch, layer_index = LayerGraph(model.trunk), model.trunk.find_backbone_layer(4)
    branch.set_levels(neck=[branch.add(Conv(branch.shapes[layer_index].width, 8), layer_index)])
    output = model.add_branch(NEW_CLASSES, branch).eval()(torch.rand(1, 3, 64, 64))
    assert output.shape == (1, 9, 84 + 16 * 16)


def test_branch_gains_classes_and_is_removed_with_its_last_class():
    model = calibrate_batch_norm(build_test_detector("yolo26n").add_branch(NEW_CLASSES).add_branch(["moon"]))
    images = torch.rand(1, 3, 64, 64)
    expected = model(images)
    extended = model.with_head_classes(1, [*NEW_CLASSES, "sun"])
    assert extended.names == (*OLD_CLASSES, *NEW_CLASSES, "sun", "moon")
    torch.testing.assert_close(extended(images)[:, [*range(9), 10]], expected)
    selected = model.select_classes([*OLD_CLASSES, "moon"])
    assert len(selected.branches) == 1
    torch.testing.assert_close(
        selected(images), expected[:, [*range(7), 9]][..., [*range(84), *range(168, 252)]]
    )


@pytest.fixture(scope="module")
def fused_branched_detector():
    torch.manual_seed(0)
    detector = build_test_detector("yolov8n").add_branch(NEW_CLASSES)
    for head in detector.heads:
        for classifier in head.get_classifiers():
            nn.init.zeros_(classifier.bias)  # Every level then has anchors among the highest scores.
    return fuse_conv_bn(calibrate_batch_norm(detector))


@pytest.mark.parametrize("candidate_count", [0, 5, 1000])
def test_conf_changes_no_score_and_no_box_above_it(candidate_count, fused_branched_detector):
    images = torch.rand(2, 3, 192, 256)
    dense = fused_branched_detector(images).mT
    best_scores = dense[..., 4:].amax(-1)
    conf = best_scores.flatten().sort(descending=True).values[candidate_count].item()
    sparse = fused_branched_detector(images, conf).mT
    assert torch.equal(sparse[..., 4:], dense[..., 4:])
    torch.testing.assert_close(sparse[best_scores > conf], dense[best_scores > conf], rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "backbone"), [("yolo11n", None), ("yolox-nano", None), ("yolov8n", "mobilenetv4_conv_small")]
)
def test_runtime_matches_the_detector_at_any_shape_and_after_pickling(name, backbone):
    model = calibrate_batch_norm(build_test_detector(name, backbone=backbone))
    runtime = TorchRuntime(model, torch.device("cpu"))
    rng = np.random.default_rng(0)
    for shape in (1, 32, 32), (3, 96, 160), (2, 160, 64):
        images = rng.integers(256, size=(*shape, 3), dtype=np.uint8)
        with torch.no_grad():
            expected = model(torch.from_numpy(images).permute(0, 3, 1, 2) / 255).numpy()
        actual = runtime(images, 1)
        np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], atol=1e-3)
        np.testing.assert_allclose(actual[:, :4], expected[:, :4], rtol=1e-2, atol=0.1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(runtime))(images, 1), runtime(images, 1))
