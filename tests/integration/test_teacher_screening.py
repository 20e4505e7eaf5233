"""`distill` with teachers that hallucinate or detect nothing."""

from pathlib import Path

import pytest
from support.hallucination import write_corner_detector, write_red_square_images
from support.helpers import QUICK_TRAIN_OPTIONS, write_file
from support.toy_onnx import write_color_detector

import yolore
from yolore import YoloreError
from yolore.datasets.synthetic import write_synthetic_dataset
from yolore.training import session


def test_distill_rejects_a_second_teacher_that_hallucinates():
    photos = write_red_square_images()
    with pytest.raises(YoloreError, match=r"constant\.onnx' hallucinates star in .*photos: in 8 of 8"):
        yolore.distill(
            teacher=[write_color_detector(), write_corner_detector(["star"])],
            data=photos,
            **QUICK_TRAIN_OPTIONS,
        )
    assert not Path("runs").exists()


def test_hallucinations_are_dropped_if_another_dataset_has_the_class(monkeypatch):
    photos = write_red_square_images()
    stages, train_stage = [], session.train_stage

    def record_stage(stage, *arguments):
        stages.append(stage)
        return train_stage(stage, *arguments)

    monkeypatch.setattr(session, "train_stage", record_stage)
    star_dataset = write_synthetic_dataset(Path("stars"), ["star"], 2, 1, 64, seed=0)
    write_file(star_dataset / "labels/val/0000.txt", "")
    teachers = [write_color_detector(), write_corner_detector(["star"])]
    run = yolore.distill(teacher=teachers, data=[photos, star_dataset], epochs=1, **QUICK_TRAIN_OPTIONS)
    photo_samples = [each for each in stages[0].data.samples if each.path.parent.name == "photos"]
    assert [(each.present_classes, "star" in each.annotated) for each in photo_samples] == [
        ({"red"}, True)
    ] * 8
    assert "star" not in run.agreement and "red" in run.agreement
    assert "hallucinates star" in run.notes[0]
    assert "hallucinates star" in (run.folder / "report.html").read_text()


def test_distill_rejects_data_with_no_label_or_detection():
    photos = write_red_square_images()
    with pytest.raises(YoloreError, match="no training image has a label or a teacher's detection"):
        yolore.distill(teacher=write_corner_detector(["star"], score=0.3), data=photos, **QUICK_TRAIN_OPTIONS)
