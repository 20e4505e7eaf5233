"""The data, teachers and configs that continual methods build. Models run, but nothing is trained."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import (
    CPU,
    NEW_CLASSES,
    OLD_CLASSES,
    build_test_detector,
    calibrate_batch_norm,
    list_detections,
    make_test_batch,
    make_test_sample,
)
from support.stages import list_stages
from support.tasks import make_task, write_shapes

import yolore
from yolore.continual.baselines import RclpodMethod, YoloLwfMethod
from yolore.continual.negatives.clutter import ClutterGenerator, extract_background_crops
from yolore.continual.negatives.inversion import ModelInverter
from yolore.continual.replay.data import ReplayData
from yolore.datasets.reading import read_dataset
from yolore.teachers.merged_heads import MergedHeadsTeacher, merge_heads
from yolore.teachers.online import OnlineTeacher
from yolore.training.overrides import UserOverrides


def test_baselines_mask_and_replay_as_the_paper_does():
    old_sample = make_test_sample([[0, 0, 9, 9]], ["disc"], annotated=OLD_CLASSES, path="old.jpg")
    samples = [make_test_sample([[0, 0, 9, 9]], ["star"])]
    task = make_task(
        ["star"], model=build_test_detector("yolov8n"), samples=samples, replay=ReplayData([old_sample])
    )
    stage = YoloLwfMethod().build_stage(task)
    data = stage.data
    assert data.samples[0].annotated == {"star"} and data.replay.style == "plain"
    assert not data.replay.samples[0].annotated and not len(data.replay.samples[0].objects)
    assert (stage.loss_terms[0].terms[0].cls_gain, data.count_steps_per_epoch(2)) == (8000, 1)
    assert YoloLwfMethod(mask=False).build_stage(task).data.samples[0].annotated == {*OLD_CLASSES, "star"}
    assert RclpodMethod().build_stage(task).data.replay.samples[0].annotated == set(OLD_CLASSES)


def test_hybrid_consolidates_on_the_images_of_its_branch(tiny_dataset):
    samples = read_dataset(tiny_dataset).get_split("train")
    new = [sample.filter_classes(NEW_CLASSES) for sample in samples[:4]]
    old = [sample.filter_classes(OLD_CLASSES) for sample in samples[3:6]]
    task = make_task(
        NEW_CLASSES, epochs=1, model=build_test_detector("yolov8n"), samples=new, replay=ReplayData(old)
    )
    branch, plain = list_stages(task, "hybrid")
    assert (len(branch.student.heads), len(plain.student.heads)) == (2, 1)
    assert [teacher.student_indices.tolist() for teacher in plain.loss_terms] == [[0, 1, 2], [3, 4]]
    assert plain.loss_terms[0].source is plain.loss_terms[1].source
    # The image that is both old and new is no background for the new classes, and keeps its old labels.
    annotated = {sample.path: sample.annotated for sample in plain.data.samples}
    assert annotated[samples[3].path] == {*OLD_CLASSES, *NEW_CLASSES}
    replay_paths = [sample.path for sample in plain.data.replay.samples]
    assert replay_paths == [sample.path for sample in branch.data.replay.samples]
    assert samples[3].path not in replay_paths and len(replay_paths) > len(old)
    assert all(sample.annotated >= {*NEW_CLASSES} for sample in plain.data.replay.samples)


def build_last_stage(directory, classes, labelled_classes, method):
    """The last stage of `method`, with old images that are labelled for `labelled_classes`."""
    dataset = read_dataset(directory)
    examples = [
        next(s for s in dataset.get_split("train") if name in s.present_classes) for name in OLD_CLASSES
    ]
    replay = ReplayData(
        [s.filter_classes(labelled_classes) for s in examples] * 34, classes=frozenset(OLD_CLASSES)
    )
    assert replay.labelled_classes == set(labelled_classes)
    task = make_task(
        classes,
        model=build_test_detector("yolov8n"),
        samples=[sample.filter_classes(classes) for sample in dataset.get_split("val")],
        replay=replay,
        overrides=UserOverrides(CPU, {"epochs": 1, "optimizer": "sgd"}),
    )
    return list_stages(task, method)[-1]


@pytest.mark.parametrize(("classes", "gain"), [(NEW_CLASSES, 5), (OLD_CLASSES, 1)])
def test_unlabelled_gain_applies_only_to_a_consolidation(tiny_dataset, classes, gain):
    stage = build_last_stage(tiny_dataset, classes, (), "hybrid:unlabelled_gain=5")
    assert [term.unlabelled_gain for term in stage.loss_terms[0].terms[:2]] == [gain, gain]
    assert stage.config.blend_fraction == 0


def test_hybrid_relaxes_its_constraints_only_for_a_large_task_with_old_labels(tiny_dataset):
    cases = (NEW_CLASSES, OLD_CLASSES), (NEW_CLASSES[:1], OLD_CLASSES), (NEW_CLASSES, OLD_CLASSES[:2])
    large, *others = (build_last_stage(tiny_dataset, *case, "hybrid:feature_gain=6") for case in cases)
    assert [stage.loss_terms[0].terms[-1].gain for stage in (large, *others)] == [2, 6, 6]
    assert [large.config.lr0 / stage.config.lr0 for stage in others] == [2, 2]


def list_outputs_by_tower(outputs):
    return [outputs, [each.one_to_one for each in outputs]] if outputs[0].one_to_one else [outputs]


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n", "yolox-nano"])
def test_merged_heads_take_the_box_of_the_higher_score_and_discount_earlier_heads(name):
    model = build_test_detector(name).add_branch(NEW_CLASSES)
    for classifier in (*model.heads[0].get_classifiers(), *model.heads[1].get_classifiers()):
        classifier.reset_parameters()  # A new branch scores the mean of the old classes, so it never leads.
        torch.nn.init.zeros_(classifier.bias)
    model = calibrate_batch_norm(model)
    batch = make_test_batch(torch.rand(2, 3, 64, 64), [], 5)
    outputs = [
        MergedHeadsTeacher(model)(batch),
        *(OnlineTeacher(model.build_network(i))(batch) for i in (0, 1)),
    ]
    torch.testing.assert_close(outputs[0].features, outputs[1].features)
    for merged, main, branch in list_outputs_by_tower(outputs):
        branch_score = branch.scores.amax(-1, keepdim=True)
        expected = torch.cat([main.scores * (1 - branch_score), branch.scores], -1)
        torch.testing.assert_close(merged.scores, expected)
        is_branch_higher = branch_score[..., 0] > main.scores.amax(-1)
        assert is_branch_higher.any() and not is_branch_higher.all()
        for head, anchors in (branch, is_branch_higher), (main, ~is_branch_higher):
            torch.testing.assert_close(merged.boxes[anchors], head.boxes[anchors])
            torch.testing.assert_close(merged.regression[anchors], head.regression[anchors])


def test_merge_heads_follows_the_level_order_of_the_main_head():
    model = calibrate_batch_norm(build_test_detector("yolov8n").add_branch(NEW_CLASSES))
    images = torch.rand(1, 3, 64, 64)
    main, branch = (model.build_network(index)(images) for index in (0, 1))
    strides = [32, 8, 16]
    merged, expected = merge_heads([main.select_strides(strides), branch]), merge_heads([main, branch])
    torch.testing.assert_close(merged.scores, expected.select_strides(strides).scores)
    torch.testing.assert_close(merged.boxes, expected.select_strides(strides).boxes)


def test_background_crops_contain_no_labelled_object():
    samples = read_dataset(write_shapes(Path("stars"), ["star"], 0)).get_split("train")
    crops = extract_background_crops(np.random.default_rng(0), samples, 64, "adaptive")
    assert len(crops) > 40 and max(crop[..., 2].max() for crop in crops) < 180  # A star's red is above 220.


def test_inversion_raises_the_scores_of_the_old_classes(oracle_directory):
    model = yolore.load(oracle_directory / "yolov8n-voc.pt")
    rng = np.random.default_rng(0)
    clutter = [ClutterGenerator(rng, 96, []).generate_image() for _ in range(8)]
    inverted = ModelInverter(model.detector, CPU).invert_images(rng, clutter)

    def measure_top_score(images):
        detections = list_detections(
            model, list(images), model.names.values(), conf=0.001, imgsz=96, max_det=1
        )
        return np.mean([each[0]["conf"] if each else 0 for each in detections])

    assert measure_top_score(inverted) > 1.15 * measure_top_score(clutter)
