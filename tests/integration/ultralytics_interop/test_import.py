"""Checkpoints that Ultralytics wrote, compared with its outputs, losses and graphs."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.helpers import (
    OLD_CLASSES,
    build_test_detector,
    have_same_weights,
    make_test_batch,
    mark_thorough,
)
from support.ultralytics_runner import (
    COUNT_CASES,
    LABELS,
    SUPPORTED_CASES,
    THOROUGH_CASES,
    THOROUGH_COUNT_CASES,
    create_checkpoints,
    requires_ultralytics,
)

import yolore
from yolore import YoloreError
from yolore.formats import initialization
from yolore.models.fusion import fuse_conv_bn

pytestmark = requires_ultralytics

CASES_BY_OLD_RELEASE = {"8.1.47": ["yolov5n", "yolov8n"], "8.3.40": ["yolov8n", "yolo11n"]}


def load_expected(checkpoint_path):
    return np.load(checkpoint_path.with_suffix(".npz"))


@torch.no_grad()
def assert_same_outputs(checkpoint_path, images):
    model = yolore.load(checkpoint_path).detector
    expected = load_expected(checkpoint_path)["output"][:, : 4 + len(model.names)]
    assert expected[:, 4:].std(0).mean() > 1e-3, "the scores must depend on the image"
    for network in model, fuse_conv_bn(model):
        output = network(images)
        np.testing.assert_allclose(output[:, :4], expected[:, :4], rtol=1e-3, atol=1e-2)
        np.testing.assert_allclose(output[:, 4:], expected[:, 4:], rtol=1e-3)


@pytest.mark.parametrize("case", [*SUPPORTED_CASES, *map(mark_thorough, THOROUGH_CASES)])
def test_outputs_match(case, get_checkpoint, images):
    assert_same_outputs(get_checkpoint(case), images)
    assert "ultralytics" not in sys.modules


@pytest.mark.parametrize("release", CASES_BY_OLD_RELEASE)
def test_outputs_match_for_older_releases(release, images, tmp_path):
    create_checkpoints(tmp_path, images, CASES_BY_OLD_RELEASE[release], release)
    for case in CASES_BY_OLD_RELEASE[release]:
        assert_same_outputs(tmp_path / f"oracle-{case}.pt", images)


def test_fused_nms_free_checkpoint_predicts_with_its_remaining_towers(get_checkpoint, images):
    path = get_checkpoint("yolo26n+nmsfree+fused")
    best_detections = load_expected(path)["output"][:, 0]
    scores = yolore.load(path).detector(images)[:, 4:].detach()
    np.testing.assert_allclose(scores.amax((1, 2)), best_detections[:, 4], rtol=1e-3)


@pytest.mark.parametrize("case", [case for case in SUPPORTED_CASES if "+loss" in case])
@torch.no_grad()
def test_losses_match(case, get_checkpoint, images):
    path = get_checkpoint(case)
    network = yolore.load(path).detector.build_network()
    outputs = network(images)
    for progress, expected in zip((0.0, 0.4), load_expected(path)["losses"], strict=True):
        batch = replace(make_test_batch(images, LABELS, 3), progress=torch.tensor(progress))
        np.testing.assert_allclose(list(network.compute_loss(outputs, batch).values()), expected, rtol=1e-3)


@pytest.mark.parametrize("case", [*COUNT_CASES, *map(mark_thorough, THOROUGH_COUNT_CASES)])
def test_named_model_has_the_same_parameter_count(case, get_checkpoint):
    expected = json.loads(get_checkpoint(case).with_name("create.json").read_text())[case]
    with torch.device("meta"):
        model = build_test_detector(case.removesuffix("+count"), list(map(str, range(80))))
    constant_count = 16 if case.startswith("yolo11") else 0  # Ultralytics stores the bin values as weights.
    assert model.parameter_count + constant_count == expected


@pytest.mark.parametrize(
    "case", ["yolov8n+loss", "yolo11n+loss", "yolo26n+loss", "yolo11m", mark_thorough("yolo26m")]
)
def test_named_model_has_the_same_graph(case, get_checkpoint):
    imported = yolore.load(get_checkpoint(case)).detector
    with torch.device("meta"):
        named = build_test_detector(imported.architecture.name)
    assert named.trunk.to_description() == imported.trunk.to_description()
    assert named.heads[0].to_description() == imported.heads[0].to_description()


def test_omitted_masks_are_logged(get_checkpoint, capfd):
    yolore.load(get_checkpoint("yolo11n-seg"))
    assert "box detector: its masks are left out" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("yolo11n-obb", "head OBB"),
        ("yolov10n", "head v10Detect"),
        ("yolov9t", "layer 2: unsupported block ELAN1"),
        ("yolo11n-cls", "backbone="),
    ],
)
def test_unsupported_checkpoint_is_rejected_with_the_reason(case, message, get_checkpoint):
    with pytest.raises(YoloreError, match=rf"oracle-{case}\.pt: .*{message}"):
        yolore.load(get_checkpoint(case))


def test_classifier_initializes_the_backbone(get_checkpoint):
    classifier_path = str(get_checkpoint("yolo11n-cls"))
    detector = initialization.initialize_from_name("yolo11n", OLD_CLASSES, classifier_path)
    assert detector.origins[0].licence == "AGPL-3.0"
    assert all(block.norm.num_batches_tracked > 0 for block in detector.trunk.blocks[:2])
    with pytest.raises(YoloreError, match="yolo11n-cls does not fit model='yolo11s'"):
        initialization.initialize_from_name("yolo11s", OLD_CLASSES, classifier_path)


def test_imported_graph_round_trips_through_the_native_format(get_checkpoint):
    for case in "custom", "yolo12n", "yolo26n-p6", "yolo11n+fused":
        model = yolore.load(get_checkpoint(case))
        model.save("copy.safetensors")
        loaded = yolore.load("copy.safetensors")
        assert (
            have_same_weights(model, loaded)
            and loaded.detector.trunk.to_description() == model.detector.trunk.to_description()
        )
