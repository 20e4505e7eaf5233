"""The loss terms that `build_distillation_data` builds, with online, cached and rescaled teachers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import (
    CPU,
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
    calibrate_batch_norm,
    make_test_batch,
)

from yolore.datasets.reading import read_dataset
from yolore.distillation.methods import DenseMethod, YoloxKdMethod, build_distillation_data
from yolore.structures.preprocessing import Preprocessing
from yolore.teachers.online import RescaledTeacher
from yolore.training.config import TrainConfig
from yolore.training.data.augment import NO_AUGMENTATION
from yolore.training.data.loader import BatchLoader
from yolore.training.data.render import render_batch


@pytest.fixture
def samples(tiny_dataset):
    return read_dataset(tiny_dataset).get_split("train")


def compute_losses(loss_term, student, batch):
    outputs = student.build_network()(batch.images)
    return loss_term.compute_losses(outputs, loss_term.source(batch), batch, None)


def make_noise_batch():
    return make_test_batch(torch.rand(2, 3, 64, 64), [], len(OLD_CLASSES))


@pytest.mark.parametrize(
    ("teacher_kind", "method"),
    [
        ("yolox", YoloxKdMethod()),
        ("yolox", DenseMethod(feature_gain=0)),
        ("branched", DenseMethod(feature_gain=0)),
    ],
)
def test_online_and_cached_teachers_give_the_same_losses(teacher_kind, method, samples, request):
    if teacher_kind == "branched":
        teacher = request.getfixturevalue("branched_run").model.detector
    else:
        teacher = calibrate_batch_norm(build_test_detector("yolox-nano-vit"))
    student = build_test_detector("yolox-nano-vit", OLD_CLASSES + NEW_CLASSES).train()
    config = TrainConfig(augmentation=NO_AUGMENTATION)
    losses_by_mode = []
    for is_online in True, False:
        data, loss_terms = build_distillation_data(student, [teacher], samples, method, is_online, CPU)
        loader = BatchLoader(student.names, data, config, student.preprocessing, CPU)
        spec = next(loader.iterate_epoch(0))[0]
        batch = render_batch(loader.sampler.device_cache.pixels, spec, 64, NO_AUGMENTATION)
        losses_by_mode.append([compute_losses(loss_term, student, batch) for loss_term in loss_terms])
    assert all(loss > 0 for losses in losses_by_mode[0] for loss in losses.values())
    torch.testing.assert_close(*losses_by_mode, rtol=5e-3, atol=0)


def test_cache_key_depends_on_teacher_images_and_input_size(tiny_dataset, capfd):
    directory = shutil.copytree(tiny_dataset, Path("data"))
    shutil.copy(directory / "images/val/0000.png", directory / "images/train/0000.png")
    teacher, other_teacher = (build_test_detector("yolov8n").eval() for _ in range(2))

    def is_cache_rebuilt(teacher, imgsz=64):
        student = teacher.with_classes(OLD_CLASSES)
        student.preprocessing = Preprocessing(imgsz)
        samples = read_dataset(directory).get_split("train")
        build_distillation_data(student, [teacher], samples, DenseMethod(), False, CPU)
        return " MB in " in capfd.readouterr().err

    assert is_cache_rebuilt(teacher)
    assert not is_cache_rebuilt(teacher)
    assert is_cache_rebuilt(other_teacher)
    assert is_cache_rebuilt(teacher, imgsz=96)
    shutil.copy(directory / "images/val/0001.png", directory / "images/train/0000.png")
    assert is_cache_rebuilt(teacher)


def test_student_equal_to_its_teacher_has_no_feature_loss(samples):
    model = calibrate_batch_norm(build_test_detector("yolov8n"))
    _, (loss_term,) = build_distillation_data(model, [model], samples, DenseMethod(), True, CPU)
    losses = compute_losses(loss_term, model, make_noise_batch())
    assert losses["pkd"] + losses["pkd_objects"] < 1e-3


@pytest.mark.parametrize(("imgsz", "expected_strides"), [(32, [4, 8, 16]), (96, [8, 16, 32])])
@torch.no_grad()
def test_rescaled_teacher_returns_boxes_in_student_coordinates(imgsz, expected_strides, yolov8_run, old_data):
    sample = read_dataset(old_data).get_split("val")[0]
    pixels = np.array(Image.open(sample.path).convert("RGB").resize((imgsz, imgsz)))
    images = torch.tensor(pixels).permute(2, 0, 1)[None] / 255
    outputs = RescaledTeacher(yolov8_run.model.detector.build_network(), 64).forward_images(images)
    assert outputs.level_strides == expected_strides and outputs.features["neck_8"].shape[-1] == imgsz // 8
    anchor_index = outputs.scores[0].amax(-1).argmax()
    box, point = outputs.boxes[0, anchor_index], outputs.points[anchor_index]
    assert np.abs(box.numpy() - sample.objects["box"] * imgsz / 64).max(1).min() < imgsz / 16
    assert (box[:2] - 8 < point).all() and (point < box[2:] + 8).all()


@pytest.mark.parametrize(
    ("teacher_name", "student_name"), [("yolox-nano", "yolov8n"), ("yolo26n", "yolo26n")]
)
def test_rescaled_teacher_supervises_all_student_levels(teacher_name, student_name, samples):
    teacher = calibrate_batch_norm(build_test_detector(teacher_name))
    teacher.preprocessing = Preprocessing(128)
    student = build_test_detector(student_name)
    _, (loss_term,) = build_distillation_data(student, [teacher], samples, DenseMethod(), True, CPU)
    losses = compute_losses(loss_term, student, make_noise_batch())
    assert set(loss_term.adapters) == {"backbone_8", "backbone_16", "neck_8", "neck_16"}
    assert losses["pkd"] > 0
    biases = [classifier.bias for classifier in student.heads[0].classifiers]
    assert all(gradient.any() for gradient in torch.autograd.grad(losses["kd_cls"], biases))
