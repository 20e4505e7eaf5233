"""`extend` from end to end, in runs that are too short to converge."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support.helpers import (
    CPU,
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
    have_same_weights,
    list_detections,
    mark_thorough,
    measure_recall,
    write_file,
)
from support.tasks import write_shapes

import yolore
from yolore import YoloreError
from yolore.api.datasets import read_datasets
from yolore.continual.negatives.mining import mine_hard_negatives
from yolore.datasets.reading import read_dataset
from yolore.formats import native
from yolore.models.runtime import create_predictor


def test_listed_but_unlabelled_old_classes_are_not_annotated(yolov8_run, old_data, tiny_dataset):
    data = shutil.copytree(tiny_dataset, Path("data"))
    for path in data.glob("labels/*/*.txt"):
        write_file(path, "".join(line for line in path.read_text().splitlines(True) if line[0] in "34"))
    (dataset,) = read_datasets(data, (), OLD_CLASSES)
    assert {sample.annotated for sample in dataset.get_split("all")} == {frozenset(NEW_CLASSES)}
    assert (
        read_datasets([data, old_data], ())[0].classes
        == tuple(NEW_CLASSES)
        != read_datasets(data, ())[0].classes
    )
    assert list(yolov8_run.model.extend(data, epochs=1).metrics.classes) == NEW_CLASSES


def test_blend_interpolates_the_body_and_fixed_statistics_freezes_batch_norm(yolov8_run):
    data = write_shapes("discs", ["disc"], 0, train_count=8, val_count=2)

    def extend_state(settings):
        run = yolov8_run.model.extend(
            data, method=f"hybrid:{settings}", epochs=1, max_drop=100, old_data=data
        )
        return run.model.detector.state_dict()

    old = yolov8_run.model.detector.state_dict()
    trained, blended, unfrozen = map(extend_state, ("blend=0", "blend=0.25", "fixed_statistics=false"))
    key = "trunk.blocks.0.conv.weight"
    assert not torch.equal(old[key], trained[key])
    torch.testing.assert_close(blended[key], 0.25 * old[key] + 0.75 * trained[key])
    for state, is_frozen in (trained, True), (unfrozen, False):
        assert {torch.equal(old[key], state[key]) for key in old if "running" in key} == {is_frozen}


def test_keep_and_rename_select_the_classes(yolov8_run, new_data, old_data):
    run = yolov8_run.model.extend(
        new_data, keep=["triangle", "disc"], rename="star=sun", epochs=1, fraction=0.3
    )
    assert run.classes == ["disc", "triangle", "sun", "diamond"]
    assert run.model.val(old_data).classes["triangle"].ap == pytest.approx(
        yolov8_run.metrics.classes["triangle"].ap
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "rclpod"}, "needs old_data="),
        ({"keep": "zebra"}, "no class named zebra"),
        ({"rename": "zebra=disc"}, "no class named zebra"),
        ({"rename": {"star": "disc", "diamond": "disc"}}, "could lose square, triangle"),
    ],
)
def test_a_refused_run_writes_nothing(yolov8_run, new_data, options, message):
    with pytest.raises(YoloreError, match=message):
        yolov8_run.model.extend(new_data, **options)
    assert not Path("runs").exists()


def test_an_update_is_refused_if_old_images_show_none_of_the_other_classes(yolov8_run):
    new, old = write_shapes("new", ["disc"], 5, 8, 2), write_shapes("old", ["disc"], 6, 16, 4)
    with pytest.raises(YoloreError, match="could lose square, triangle; give old_data= that shows those"):
        yolov8_run.model.extend(new, old_data=old / "images/train")


def test_a_memory_with_the_teacher_file_of_an_earlier_release_is_read_whole(yolov8_run):
    memory = shutil.copytree(yolov8_run.folder / "memory", Path("memory"))
    expected = read_dataset(memory)
    shutil.copy(yolov8_run.model.path, memory / "teacher-0123456789abcdef.safetensors")
    actual = read_dataset(memory)
    assert actual.classes == expected.classes == tuple(OLD_CLASSES)
    assert [each.path for each in actual.get_split("all")] == [
        each.path for each in expected.get_split("all")
    ]


def test_without_old_images_the_report_states_what_was_not_measured(branched_run):
    assert list(branched_run.metrics.classes) == NEW_CLASSES and branched_run.false_alarms is None
    assert {(branched_run.change[name].before, branched_run.change[name].after) for name in OLD_CLASSES} == {
        (None, None)
    }
    report = (branched_run.folder / "report.html").read_text()
    assert "could not be measured" in report and "unlabelled photos" in report


def test_the_report_opens_with_the_verdict_and_gives_frozen_classes_one_row(branched_run):
    report = (branched_run.folder / "report.html").read_text()
    titles = "Verdict", "in their own scenes", "in generated scenes", "AP50 before and after", "star (new)"
    positions = [report.index(title) for title in titles]
    assert positions == sorted(positions) and report.index("<h2>") == positions[0] - len("<h2>")
    assert (branched_run.verdict[0], branched_run.verdict[-1]) == (
        "Added: star, diamond.",
        "Old classes: unchanged.",
    )
    assert report.count("<td>old classes</td>") == 1 and "<td>disc</td>" not in report
    recall = branched_run.old_scene_recall
    assert recall.scenes == "generated" and recall.tp / recall.images == recall.recall > 0.5
    assert len(list((branched_run.folder / "transplanted").iterdir())) == recall.images


def test_reported_counts_equal_those_of_predict(yolov8_run, old_data, new_data, capfd):
    """The run is short, so that the model has false positives and false negatives."""
    run = yolov8_run.model.extend(new_data, old_data=old_data, epochs=5, json=True)
    printed = json.loads(capfd.readouterr().out)
    assert run.method == "frozen" and len(run.model.detector.heads) == 2
    for name in NEW_CLASSES:
        change = run.change[name]
        assert (
            change.tp + change.fp
            == sum(map(len, list_detections(run.model, new_data / "images/val", [name])))
            > 0
        )
        assert change.tp / change.objects == pytest.approx(measure_recall(run.model, new_data, name, 0.25))
        assert change.interval[0] <= change.after <= change.interval[1]
    old_detections = list_detections(run.model, old_data / "images/val", NEW_CLASSES)
    assert (run.false_alarms.images, run.false_alarms.share) == (24, np.mean(list(map(bool, old_detections))))
    assert run.old_classes.before == run.old_classes.after == pytest.approx(yolov8_run.metrics.map50)
    assert printed["false_alarms"]["interval"][1] > 0.1
    assert printed["new_classes"]["objects"] == sum(
        printed["change"][name]["objects"] for name in NEW_CLASSES
    )


@pytest.mark.parametrize("has_old_images", [True, False])
def test_another_image_size_reports_its_cost(yolov8_run, old_data, has_old_images):
    data = write_shapes("stars", ["star"], 1, train_count=8, val_count=4)
    options = {"old_data": old_data, "memory": 8} if has_old_images else {}
    run = yolov8_run.model.extend(data, imgsz=192, epochs=1, **options)
    if has_old_images:
        assert run.old_classes.before == pytest.approx(yolov8_run.metrics.map50)
        assert (
            run.old_classes.after == pytest.approx(run.model.val(old_data).map50) != yolov8_run.metrics.map50
        )
    else:
        repeated_count, detection_count = run.old_classes.agreement
        assert detection_count >= 10 and repeated_count < 0.8 * detection_count
    assert any(note.startswith("imgsz=192 (the old model's own is 64) changes") for note in run.notes)


def test_a_smaller_image_size_generates_nothing_at_the_old_size(tiny_dataset):
    model = build_test_detector("yolov8n", ["crate"])
    model.preprocessing = replace(model.preprocessing, imgsz=320)
    native.write_detector(model, Path("old.safetensors"))
    run = yolore.extend(model="old.safetensors", data=tiny_dataset, imgsz=64, epochs=1)
    assert {cv2.imread(path).shape for path in (run.folder / "negatives").rglob("*.jpg")} == {(64, 64, 3)}


def test_without_a_memory_a_second_branch_preserves_all_earlier_detections(branched_run, tiny_dataset):
    run = branched_run.model.extend(write_shapes("cross", ["cross"], 3, 8, 4), epochs=1)
    expected = list_detections(branched_run.model, tiny_dataset / "images", OLD_CLASSES + NEW_CLASSES)
    assert len(run.model.detector.heads) == 3 and any(expected)
    assert list_detections(run.model, tiny_dataset / "images", OLD_CLASSES + NEW_CLASSES) == expected


def test_a_shared_branch_that_forgets_is_reverted(branched_run, new_data):
    options = {"old_data": branched_run.folder / "memory", "epochs": 1, "lr0": 1, "warmup_epochs": 0}
    run = branched_run.model.extend(write_shapes("cross", ["cross"], 3, 16, 4), **options)
    assert run.guard.separate_branch and run.guard.drop_as_trained > 0.1
    assert run.model.val(new_data).map50 == branched_run.metrics.map50
    assert run.classes == [*OLD_CLASSES, *NEW_CLASSES, "cross"]


def test_an_update_leaves_a_branch_unchanged(branched_run, old_data, tiny_dataset):
    run = branched_run.model.extend(write_shapes("more", ["disc"], 5, 16, 4), old_data=old_data, epochs=2)
    assert run.guard.images == 24
    for classes, is_unchanged in (NEW_CLASSES, True), (OLD_CLASSES, False):
        before, after = (
            list_detections(each.model, tiny_dataset / "images", classes) for each in (branched_run, run)
        )
        assert (before == after) == is_unchanged


@pytest.mark.parametrize("is_labelled", [mark_thorough(True), False])
def test_an_update_that_loses_more_than_a_point_is_rolled_back(yolov8_run, old_data, is_labelled):
    swapped = write_shapes("swapped", ["square", "triangle"], 5, 32, 4)
    write_file(swapped / "data.yaml", "names: [triangle, square]")
    old = old_data if is_labelled else old_data / "images/train"
    options = {"old_data": old, "epochs": 2, "lr0": 0.01, "warmup_epochs": 0}
    run = yolov8_run.model.extend(swapped, **options)
    assert run.guard.drop_as_trained > 0.05 and run.guard.against_labels == is_labelled
    assert yolore.val(model=run.folder, data=old_data).map50 >= yolov8_run.metrics.map50 - 0.01
    assert run.best is None and have_same_weights(run.model, yolov8_run.model) == (run.guard.kept_share == 0)
    if is_labelled:
        unlimited = yolov8_run.model.extend(swapped, max_drop=100, **options)
        expected = yolov8_run.metrics.map50 - run.guard.drop_as_trained
        assert unlimited.model.val(old_data).map50 == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("capacity", [mark_thorough(1), 12])
def test_the_memory_has_an_image_of_every_class_that_it_lists(yolov8_run, old_data, new_data, capacity):
    run = yolov8_run.model.extend(new_data, old_data=old_data / "images/train", epochs=1, memory=capacity)
    memory = read_dataset(run.folder / "memory")
    samples = memory.get_split("train")
    unlabelled = [sample.path for sample in samples if not sample.annotated]
    detections = list_detections(yolov8_run.model, unlabelled, OLD_CLASSES) if unlabelled else []
    visible = {detection["name"] for image in detections for detection in image}
    visible |= {name for sample in samples for name in sample.present_classes}
    assert len(samples) == capacity and set(memory.classes) == visible
    assert capacity == 1 or visible == {*OLD_CLASSES, *NEW_CLASSES}


def test_mine_hard_negatives_selects_the_images_with_detections(yolov8_run):
    discs = read_dataset(write_shapes("discs", ["disc"], 0, 4, 1)).get_split("train")
    squares = read_dataset(write_shapes("squares", ["square"], 1, 12, 1)).get_split("train")
    predictor = create_predictor(yolov8_run.model.detector, CPU)
    assert set(mine_hard_negatives(predictor, [*squares, *discs], ["disc"])) == set(discs)
