"""`label` and `check --model`, end to end."""

import json
import shutil
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import pytest
import supervision
from PIL import Image
from support.helpers import list_file_names, list_objects_by_stem, make_voc_xml, write_file, write_test_image
from support.labels import read_split_stems
from support.toy_onnx import draw_color_cells, get_cell_box, write_color_detector, write_test_video
from support.xtf import write_recording

import yolore
from yolore import YoloreError
from yolore.datasets.crops import compute_tile_windows
from yolore.datasets.images import read_image, write_image
from yolore.datasets.reading import read_dataset

EXIF_ORIENTATION_TAG = 274


def write_moving_object_video():
    frames = [draw_color_cells(red=[(1 + index % 6, 3)]) for index in range(20)]
    return write_test_video("yard.mp4", frames)


def read_frame_indices(directory):
    return {split: [int(stem[-6:]) for stem in stems] for split, stems in read_split_stems(directory).items()}


def read_all_objects(path):
    return list_objects_by_stem(read_dataset(path).get_split("all"))


def test_label_writes_video_frames_with_model_boxes():
    result = yolore.label(source=write_moving_object_video(), model=write_color_detector(), every=2, out="d")
    assert (result.folder, result.images, result.boxes) == (Path("d"), 10, 10)
    assert read_frame_indices("d") == {"train": [0, 2, 4, 6, 8, 10, 12, 14], "val": [16, 18]}
    expected = {f"yard_{index:06}": [("red", get_cell_box(1 + index % 6, 3))] for index in range(0, 20, 2)}
    assert read_all_objects("d") == expected
    assert read_image(Path("d/images/val/yard_000016.jpg"))[28, 44, 2] > 200
    check_result = yolore.check(data="d")
    assert (check_result.classes, check_result.model_labelled) == (["red", "blue"], 10)
    assert {problem.kind for problem in check_result.problems} <= {"duplicate across splits"}
    write_file("d/labels/val/yard_000016.txt", "1 0.5 0.5 0.2 0.2")
    assert "9 images are model-labelled" in read_dataset("d").format_summary()

    oracle = supervision.DetectionDataset.from_yolo("d/images/train", "d/labels/train", "d/data.yaml")
    boxes = {Path(path).stem: detections.xyxy.round().tolist() for path, _, detections in oracle}
    assert (oracle.classes, boxes["yard_000002"]) == (["red", "blue"], [get_cell_box(3, 3)])


def test_label_studio_tasks_round_trip():
    classes = ["Blue", "RED", "fork & lift"]
    yolore.label(source=write_moving_object_video(), model=write_color_detector(), classes=classes, out="d")
    assert read_dataset("d").classes == ("blue", "red", "fork & lift")
    assert 'value="fork &amp; lift"' in Path("d/label-studio.xml").read_text()
    tasks = json.loads(Path("d/label-studio.json").read_text())
    assert all(Path(unquote(task["data"]["image"].partition("?d=")[2])).is_file() for task in tasks)
    export = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    export_path = write_file("d/export.json", export)
    assert read_dataset(export_path).problems == []
    assert read_split_stems(export_path) == read_split_stems("d")
    assert read_all_objects(export_path) == read_all_objects("d")


@pytest.mark.parametrize("segment_lengths", [(14, 16), (5, 9, 7, 9), (22, 3, 5)])
@pytest.mark.parametrize("is_single_file", [True, False])
def test_label_keeps_each_video_segment_in_one_split(segment_lengths, is_single_file):
    segments = [
        [draw_color_cells(red=[(frame_index % 8, 0)]) | 60 * segment_index for frame_index in range(length)]
        for segment_index, length in enumerate(segment_lengths)
    ]
    for index, frames in enumerate([np.concatenate(segments)] if is_single_file else segments):
        write_test_video(f"in/{index}.mp4", frames, "mpeg4")
    yolore.label(source="in", out="d")
    segment_ids = {
        split: {round(np.median(read_image(sample.path)) / 60) for sample in samples}
        for split, samples in read_dataset("d").splits.items()
    }
    assert segment_ids["val"] and segment_ids["train"]
    assert segment_ids["val"].isdisjoint(segment_ids["train"])


def test_label_makes_stems_unique_applies_exif_and_reports_corrupt_images():
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = 6
    write_test_image("in/x/a.jpg")
    write_test_image("in/y/a.jpg", exif=exif)
    write_test_image("in/y/a.tif")
    write_file("in/empty.jpg", b"")
    result = yolore.label(source="in", out="in/d")
    paths = {path.name: path for path in Path("in/d/images").glob("*/*")}
    assert sorted(paths) == ["x_a.jpg", "y_a.jpg", "y_a_tif.png"] and "empty.jpg" in result.skipped[0]
    assert paths["x_a.jpg"].read_bytes() == Path("in/x/a.jpg").read_bytes()
    assert cv2.imread(str(paths["y_a.jpg"]), cv2.IMREAD_IGNORE_ORIENTATION).shape == (100, 50)
    assert (yolore.check(data="in/d").problems, yolore.label(source="in").images) == ([], 3)
    with pytest.raises(YoloreError, match="exists already"):
        yolore.label(source="in", out="in/d")


def test_label_count_drops_near_duplicates_and_prefers_uncertain_images():
    for index in range(6):
        intensity = 0.55 if index in (1, 4) else 1
        pixels = (draw_color_cells(red=[(index + 1, 3)]) * intensity).astype(np.uint8)
        for copy_index in range(3):
            write_image(Path(f"in/{index}_{copy_index}.png"), np.maximum(pixels, copy_index))

    def select_images(**options):
        directory = yolore.label(source="in", **options).folder
        samples = read_dataset(directory).get_split("all")
        assert len(list(directory.glob("images/*/*"))) == len(samples)
        return sorted(sample.path.stem[0] for sample in samples)

    assert select_images(count=10) == list("012345")
    assert select_images(count=2, model=write_color_detector()) == list("14")


@pytest.mark.parametrize("tile", [None, 96])
def test_label_tiles_equal_windows_of_predicted_waterfall(tile):
    yolore.predict(model=write_color_detector(), source=write_recording(), out="out")
    waterfall = cv2.imread("out/annotated/survey.png")
    yolore.label(source=write_recording(nav_units=0), tile=tile, out="d")
    splits = read_dataset("d").splits
    tiles = {sample.path.stem: read_image(sample.path) for samples in splits.values() for sample in samples}
    expected_windows = compute_tile_windows((256, 400), tile or 128)
    assert len(tiles) == len(expected_windows)
    for x1, y1, x2, y2 in expected_windows:
        assert np.array_equal(tiles[f"survey_y{y1:07}_x{x1:05}"], waterfall[y1:y2, x1:x2])
    rows = {split: {sample.path.stem[:15] for sample in samples} for split, samples in splits.items()}
    assert max(rows["train"]) < min(rows["val"])


def test_label_leaves_no_files_if_no_image_is_readable():
    with pytest.raises(YoloreError, match=r"empty\.mp4"):
        yolore.label(source=write_file("empty.mp4", b""), out="d")
    assert list_file_names("d") == []


def test_label_rejects_conf_without_model():
    with pytest.raises(YoloreError, match="conf= requires model="):
        yolore.label(source=write_test_image("a.jpg"), conf=0.5)


def test_check_finds_each_kind_of_label_error():
    true_box = get_cell_box(3, 3)
    objects_by_stem = {
        "correct": [("Red", true_box)],
        "missing label": [],
        "wrong class": [("blue", true_box)],
        "misplaced box": [("Red", get_cell_box(5, 3))],
        "no object": [("Red", true_box), ("blue", get_cell_box(6, 6))],
        "difficult": [("Red", true_box, "<difficult>1</difficult>")],
        "unknown to the model": [("Red", true_box), ("crate", get_cell_box(6, 6))],
    }
    write_image(Path("image.png"), draw_color_cells(red=[(3, 3)]))
    for stem, objects in objects_by_stem.items():
        label_path = write_file(f"d/{stem}.xml", make_voc_xml(objects, (64, 64)))
        shutil.copy("image.png", label_path.with_suffix(".png"))
    result = yolore.check(data="d", model=write_color_detector(), out="out")
    findings = [
        (Path(finding.file).stem, finding.kind, finding.name, finding.label, finding.xyxy)
        for finding in result.findings
    ]
    assert sorted(findings[:2]) + findings[2:] == [
        ("missing label", "missing label", "red", None, true_box),
        ("wrong class", "wrong class", "red", "blue", true_box),
        ("misplaced box", "misplaced box", "red", "red", true_box),
        ("no object", "no object", None, "blue", get_cell_box(6, 6)),
    ]
    assert len(Path("out/findings.csv").read_text().splitlines()) == 5
    assert cv2.imread("out/findings-1.jpg").shape[0] == 272
