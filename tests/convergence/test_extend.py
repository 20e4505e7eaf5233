"""What `extend` learns and preserves, measured through `predict` on synthetic scenes."""

import csv
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    list_detections,
    measure_recall,
    write_file,
)
from support.tasks import write_shapes

import yolore
from yolore.datasets import synthetic
from yolore.datasets.images import write_image
from yolore.datasets.reading import read_dataset
from yolore.structures.box_arrays import compute_iou

MIN_RECALL = 0.9


def measure_false_positive_rate(model, directory, classes):
    return np.mean([bool(detections) for detections in list_detections(model, directory, classes)])


def test_a_branch_without_old_images_preserves_detections_and_adds_few(yolov8_run, branched_run, old_data):
    saved, images = yolore.load(branched_run.folder), old_data / "images"
    assert (branched_run.method, branched_run.classes) == ("frozen", OLD_CLASSES + NEW_CLASSES)
    assert branched_run.metrics.map50 > 0.9
    expected = list_detections(yolov8_run.model, images, OLD_CLASSES, conf=0.001, max_det=20)
    assert any(expected) and list_detections(saved, images, OLD_CLASSES, conf=0.001, max_det=20) == expected
    assert measure_false_positive_rate(saved, images, NEW_CLASSES) <= 0.05
    kinds = {path.stem.partition("-")[2] for path in (branched_run.folder / "negatives").iterdir()}
    assert kinds == {"clutter", "inverted"}


@pytest.mark.thorough
def test_hybrid_gives_one_plain_network_from_unlabelled_old_images(yolov8_run, old_data, new_data):
    run = yolov8_run.model.extend(new_data, old_data=old_data / "images/train", method="hybrid", epochs=20)
    assert len(run.model.detector.heads) == 1
    assert run.model.val(old_data).map50 > 0.9 and run.metrics.map50 > 0.8
    assert all(
        repeated >= 0.9 * total > 0
        for repeated, total in (run.change[name].agreement for name in OLD_CLASSES)
    )


@pytest.mark.parametrize("extension_count", [2, 5])
@pytest.mark.thorough
def test_extensions_with_a_memory_share_one_branch_and_keep_every_class(yolov8_run, extension_count):
    new_classes = ["star", "diamond", "cross", "bar", "wedge"][:extension_count]
    model, memory, first_scores = yolov8_run.model, yolov8_run.folder / "memory", {}
    mixed = write_shapes("mixed", [*OLD_CLASSES, *new_classes], 99, 1, 120)
    for seed, name in enumerate(new_classes, 10):
        run = model.extend(write_shapes(name, [name], seed, 32, 12), old_data=memory, epochs=20)
        shutil.rmtree(name)
        model, memory = yolore.load(run.folder), run.folder / "memory"
        scores = {name: row.ap50 for name, row in model.val(mixed).classes.items()}
        first_scores = scores | first_scores
        assert len(model.detector.heads) == 2
    assert list(model.names.values()) == [*OLD_CLASSES, *new_classes] == list(read_dataset(memory).classes)
    assert all(scores[name] >= 0.9 * first_scores[name] for name in first_scores), (first_scores, scores)
    assert all(scores[name] > 0.8 for name in new_classes), scores


@pytest.mark.thorough
def test_a_subtype_of_an_old_class_is_separated_from_it(yolov8_run, old_data):
    mixed, crates = (
        write_shapes("mixed", [*OLD_CLASSES, "crate"], 2, 1, 100),
        write_shapes("crates", ["crate"], 1),
    )
    assert sum(map(len, list_detections(yolov8_run.model, crates / "images/val", ["square"]))) >= 20
    run = yolov8_run.model.extend(crates, old_data=old_data / "images/train", epochs=60)
    assert measure_recall(run.model, mixed, "crate") >= MIN_RECALL
    # Half of these images contain a square.
    assert measure_false_positive_rate(run.model, old_data / "images/val", ["crate"]) <= 0.2
    assert run.model.val(mixed).classes["crate"].ap50 > 0.9 and len(run.to_label) < 10


@pytest.mark.thorough
def test_a_new_class_that_is_unlabelled_in_every_old_image_is_learned_and_listed(yolov8_run, old_data):
    rng, true_boxes = np.random.default_rng(0), {}
    for index in range(96):
        pixels, objects = synthetic.generate_scene(rng, ["star", *rng.choice(OLD_CLASSES, 2)], 64)
        write_image(Path(f"old/{index}.png"), pixels)
        true_boxes[f"{index}.png"] = objects["box"][0]
    run = yolov8_run.model.extend(write_shapes("stars", ["star"], 1), old_data="old", epochs=30)
    assert (
        measure_recall(run.model, write_shapes("mixed", [*OLD_CLASSES, "star"], 2, 1, 100), "star")
        >= MIN_RECALL
    )
    assert measure_false_positive_rate(run.model, old_data / "images/val", ["star"]) <= 0.1
    with (run.folder / "to-label.csv").open() as file:
        boxes = {
            Path(row["image"]).name: np.array([float(row[key]) for key in ("x1", "y1", "x2", "y2")])
            for row in csv.DictReader(file)
        }
    assert sum(compute_iou(box, true_boxes[name]) > 0.5 for name, box in boxes.items()) >= 0.9 * len(
        true_boxes
    )
    assert any("to-label.csv" in note for note in run.notes)


@pytest.mark.parametrize("has_new_class", [False, True])
@pytest.mark.thorough
def test_more_labels_update_a_known_class_and_preserve_the_others(yolov8_run, old_data, has_new_class):
    data = write_shapes("more", ["grey disc", "star"] if has_new_class else ["grey disc"], 5, val_count=40)
    write_file(data / "data.yaml", "names: [disc, star]" if has_new_class else "names: [disc]")
    run = yolov8_run.model.extend(data, old_data=old_data / "images/train", epochs=20)
    old_recall = measure_recall(yolov8_run.model, data, "disc", 0.25)
    assert measure_recall(run.model, data, "disc", 0.25) > max(old_recall + 0.15, 0.6)
    assert run.model.val(old_data).map50 >= yolov8_run.metrics.map50 - 0.01 and not run.guard.against_labels
    assert len(run.model.detector.heads) == 1 + has_new_class
    assert not has_new_class or measure_recall(run.model, data, "star", 0.25) > 0.9


def write_stars_on_stripes(directory):
    """The backgrounds are bright stripes, where those of other synthetic scenes are dark and smooth."""
    directory = write_shapes(directory, ["star"], 1)
    rng = np.random.default_rng(0)
    for path in directory.rglob("*.png"):
        pixels = cv2.imread(path)
        stripes = np.where(np.arange(64)[:, None, None] % 6 < 3, *rng.integers(190, 256, (2, 3)))
        cv2.imwrite(path, np.where(pixels[..., 2:] > 170, pixels, stripes).astype(np.uint8))
    return directory


@pytest.mark.parametrize("copy_paste", [None, 0])
def test_new_objects_are_detected_in_old_scenes_only_with_copy_paste(yolov8_run, old_data, copy_paste):
    data = write_stars_on_stripes("stripes")
    run = yolov8_run.model.extend(data, old_data=old_data, epochs=20, copy_paste=copy_paste)
    recall = measure_recall(
        run.model, write_shapes("old-scenes", [*OLD_CLASSES, "star"], 2, 1, 100), "star", 0.25
    )
    assert run.new_classes.after > 0.9 and run.false_alarms.share < 0.1 and not run.to_label
    assert run.old_scene_recall.scenes == "old" and run.old_scene_recall.objects >= 24
    is_flagged = "depend on their backgrounds" in run.verdict[-1]
    if copy_paste is None:
        assert min(recall, run.old_scene_recall.recall) > 0.5 and not is_flagged
    else:
        assert max(recall, run.old_scene_recall.recall) < 0.25 and is_flagged


def test_all_of_fifteen_images_train_the_result(yolov8_run, old_data):
    source = write_shapes("source", ["star"], 3, 15, 1)
    for kind in "images", "labels":
        shutil.copytree(source / kind / "train", Path("fifteen", kind))
    write_file("fifteen/classes.txt", "star")
    assert len(read_dataset(Path("fifteen")).get_split("val")) == 3
    run = yolov8_run.model.extend("fifteen", old_data=old_data, epochs=20)
    splits = read_dataset(run.folder / "memory").splits
    assert [sum("star" in sample.annotated for sample in splits[name]) for name in ("train", "val")] == [
        15,
        0,
    ]
    assert len((run.folder / "all-images" / "results.csv").read_text().splitlines()) == 1 + 5
    assert run.epochs == 20 and run.best is None
    assert run.new_classes.interval[0] < 0.75 and run.old_scene_recall.interval[0] < 0.75
    assert run.model.val(write_shapes("test", ["star"], 4, 1, 24)).map50 > 0.9


@pytest.mark.thorough
def test_data_sets_labelled_for_different_classes_train_as_one():
    """Both sets show both shapes, and each labels only one. The other must not become background."""
    for index, name in enumerate(["disc", "star"]):
        directory = write_shapes(name, ["disc", "star"], index)
        for path in directory.glob("labels/*/*.txt"):
            lines = path.read_text().splitlines()
            write_file(path, "".join(f"0{line[1:]}\n" for line in lines if line[0] == str(index)))
        write_file(directory / "data.yaml", f"names: [{name}]")
    run = yolore.train(model="yolov8n", data=["disc", "star"], imgsz=64, epochs=25, device="cpu")
    assert run.classes == ["disc", "star"] and run.metrics.map50 > 0.9 and run.metrics.recall > 0.9


@pytest.mark.thorough
def test_the_demo_shows_that_fine_tuning_forgets_and_extend_does_not():
    before, fine_tuned, extended = yolore.demo(out="demo").results
    assert before.old > 0.9 and fine_tuned.old < 0.7 < 0.9 < fine_tuned.new
    # A forgotten class can keep its AP by the order of scores near 0, which varies with the CPU's rounding.
    counts = [yolore.val(model=f"demo/{name}", data="demo/data/old").tp for name in ("before", "finetune")]
    assert counts[1] < 0.1 * counts[0]
    assert extended.old > 0.9 and extended.new > 0.9 and Path("demo/demo.png").exists()
