"""Students learn their teachers' classes from unlabelled images."""

import pytest
from support.helpers import NEW_CLASSES, OLD_CLASSES

import yolore


def rotate_class_names(model):
    """Return `model` with each output named as another class, so that all its detections are wrong."""
    return yolore.load(model, OLD_CLASSES[1:] + OLD_CLASSES[:1])


def test_student_learns_from_unlabelled_images(yolov8_run, old_data):
    student = rotate_class_names(yolov8_run.model)
    run = yolov8_run.model.distill(old_data / "images/train", model=student, epochs=5, device="cpu")
    assert run.metrics is None and set(run.agreement) == set(OLD_CLASSES)
    assert student.val(old_data).map50 < 0.2 and run.model.val(old_data).map50 > 0.8


@pytest.mark.thorough
def test_student_of_another_family_learns_from_unlabelled_images(yolov8_run, yolox_run, old_data):
    student = rotate_class_names(yolox_run.model)
    run = yolov8_run.model.distill(old_data / "images/train", model=student, epochs=8, device="cpu")
    assert run.metrics is None and set(run.agreement) == set(OLD_CLASSES)
    assert student.val(old_data).map50 < 0.2 and run.model.val(old_data).map50 > 0.8


@pytest.mark.thorough
def test_student_of_another_family_learns_from_random_weights(yolov8_run, old_data):
    run = yolov8_run.model.distill(old_data / "images/train", model="yolox-nano", epochs=30, device="cpu")
    assert run.model.val(old_data).map50 > 0.8


@pytest.mark.thorough
def test_student_learns_from_an_onnx_teacher(yolov8_run, old_data):
    teacher = yolov8_run.model.export(out="teacher.onnx", shape=64).model
    student = rotate_class_names(yolov8_run.model)
    run = yolore.distill(
        teacher=teacher, data=old_data / "images/train", model=student, epochs=5, device="cpu"
    )
    assert run.classes == OLD_CLASSES
    assert student.val(old_data).map50 < 0.2 and run.model.val(old_data).map50 > 0.8
    assert [origin.source for origin in run.model.detector.origins] == ["teacher.onnx"]


@pytest.mark.thorough
def test_branches_and_teachers_merge_into_one_head(yolov8_run, branched_run, old_data, new_data):
    second_teacher = yolore.Model("other", yolov8_run.model.detector.with_classes(["Disc", "moon"]))
    images = [old_data / "images/train", new_data / "images/train"]
    teachers = [branched_run.model, second_teacher]
    run = yolore.distill(teacher=teachers, model=branched_run.model, data=images, epochs=8)
    assert run.classes == [*OLD_CLASSES, *NEW_CLASSES, "moon"] and len(run.model.detector.heads) == 1
    assert run.model.val(old_data).map50 > 0.9 and run.model.val(new_data).map50 > 0.8
