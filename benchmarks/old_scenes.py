"""The default `extend` of a COCO checkpoint, scored in the new classes' scenes and in the old scenes.

    python benchmarks/old_scenes.py cards aquarium [--without-old-data] [--model coco-v8n.pt] [--out PATH]
    python benchmarks/old_scenes.py few-cards update speed

Each run is one command at 320 px. The old data is the first 200 VOC trainval images, unlabelled. False
positives are counted in the first 500 VOC test images. The reference `transplant.py` pastes the validation
objects into the next 300, independently of yolore's copy-paste code.

`few-cards` is 15 images of cards as one class. `update` is 40 labelled VOC images of known classes, and is
scored on the other classes in `coco-tiny`. `speed` times `predict` with and without the branch for cards.
A completed run in --out is scored again without training.
"""

import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
from common import (
    VOC_TO_COCO,
    WORK_DIRECTORY,
    copy_voc_images,
    extract_dataset,
    get_reference_directory,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
    read_voc_ids,
    run_process,
    run_yolore,
)

import yolore
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.reading import read_dataset

IMGSZ = 320


def prepare_voc_subset(split: str, start: int, count: int, with_labels: bool = False) -> Path:
    """Return a directory of `count` images of VOC's `split` from index `start`, `with_labels` or without."""
    directory = WORK_DIRECTORY / f"voc-{split}-{start}"
    if not directory.exists():
        copy_voc_images(read_voc_ids(split)[start : start + count], directory, with_labels)
    return directory


def make_transplanted_dataset(dataset_name: str) -> Path:
    """Paste the validation objects of `dataset_name` into VOC test images, and return their directory."""
    directory = ARGUMENTS.out / f"transplanted-{dataset_name}"
    if not directory.exists():
        script = get_reference_directory() / "transplant.py"
        backgrounds = prepare_voc_subset("test", 500, 300)
        run_process([sys.executable, script, extract_dataset(dataset_name), backgrounds, directory])
    return directory


def run_extend(run_name: str, data: Path, renames: dict[str, str]) -> dict:
    """Return the JSON and `cpu_seconds` of `extend` on `data` with `renames`, cached by `run_name`."""
    directory = ARGUMENTS.out / f"{run_name}-{CHECKPOINT.stem}{'-alone' * ARGUMENTS.without_old_data}"
    result_path = directory.with_suffix(".json")
    if not result_path.exists():
        options = {"model": CHECKPOINT, "data": data, "imgsz": IMGSZ, "out": directory, "json": True}
        if not ARGUMENTS.without_old_data:
            options["old_data"] = prepare_voc_subset("trainval", 0, 200)
        rename_arguments = ["--rename", *(f"{old}={new}" for old, new in renames.items())] if renames else []
        process = run_yolore("extend", *rename_arguments, **options)
        result_path.write_text(json.dumps(json.loads(process.stdout) | {"cpu_seconds": process.cpu_seconds}))
    return json.loads(result_path.read_text())


def predict_test_images(model_path: Path | str) -> list[np.ndarray]:
    """Return the detections of `model_path` in each test image, as (N, 6): corners, confidence and class."""
    results = yolore.load(model_path).predict(prepare_voc_subset("test", 0, 500), imgsz=IMGSZ, verbose=False)
    return [np.asarray(result.boxes.data) for result in results]


def score_added_classes(run_name: str, dataset_name: str, data: Path, renames: dict[str, str]) -> None:
    """Extend the checkpoint, and print the table row.

    Args:
        run_name: The name of the row and of the run directory.
        dataset_name: The reference data set whose validation objects are scored.
        data: The training data.
        renames: The new name of each class of `data` that is renamed.
    """
    result = run_extend(run_name, data, renames)
    model = yolore.load(result["model"])
    original, transplanted = (
        model.val(directory, rename=renames, protocol="coco", verbose=False)
        for directory in (extract_dataset(dataset_name), make_transplanted_dataset(dataset_name))
    )
    old_class_count = len(yolore.load(CHECKPOINT).names)
    pairs = list(zip(predict_test_images(CHECKPOINT), predict_test_images(result["model"]), strict=True))
    false_positive_rate = np.mean([(after[:, 5] >= old_class_count).any() for _, after in pairs])
    is_unchanged = all(
        np.array_equal(before, after[after[:, 5] < old_class_count]) for before, after in pairs
    )
    fractions = original.map50, original.map, transplanted.map50, transplanted.recall, false_positive_rate
    percentages = (100 * value for value in (*fractions, result["old_scene_recall"]["recall"]))
    print_row(run_name, result["epochs"], *percentages, is_unchanged, result["cpu_seconds"])


def score_few_cards() -> None:
    dataset, directory = read_dataset(extract_dataset("cards")), WORK_DIRECTORY / "few-cards"
    directory.mkdir()
    for sample in shuffle_by_name(dataset.get_split("train"))[:15]:
        shutil.copy(sample.path, directory)
        shutil.copy(sample.path.with_suffix(".xml"), directory)
    score_added_classes("few-cards", "cards", directory, dict.fromkeys(dataset.classes, "card"))


def score_update() -> None:
    data = prepare_voc_subset("trainval", 200, 40, with_labels=True)
    classes = read_dataset(data).classes
    result = run_extend("update", data, {name: VOC_TO_COCO[name] for name in classes if name in VOC_TO_COCO})
    updated_classes = {VOC_TO_COCO.get(name, name) for name in classes}
    print_row("Other classes in coco-tiny", "mAP50", "mAP50-95")
    for label, model in ("Before", CHECKPOINT), ("After", result["model"]):
        scores = yolore.val(
            model=model, data=extract_dataset("coco-tiny"), imgsz=IMGSZ, verbose=False
        ).classes
        other_scores = [score for name, score in scores.items() if name not in updated_classes]
        means = (float(np.mean([score[key] for score in other_scores])) for key in ("ap50", "ap"))
        print_row(label, *(100 * mean for mean in means))
    print_row("Fraction of the update kept", result["guard"]["kept_share"])


def time_prediction() -> None:
    """Compare the fastest of five alternating passes over 100 images, with and without the branch."""
    models = yolore.load(CHECKPOINT), yolore.load(run_extend("cards", extract_dataset("cards"), {})["model"])
    image_paths = sorted(prepare_voc_subset("test", 0, 500).iterdir())[:100]
    seconds = np.zeros((5, len(models)))
    for repeat_index, model_index in np.ndindex(seconds.shape):
        start_time = time.perf_counter()
        list(models[model_index].predict(image_paths, imgsz=IMGSZ, verbose=False))
        seconds[repeat_index, model_index] = time.perf_counter() - start_time
    before, after = seconds.min(0)
    print_row("Time of predict, with the branch over without", float(after / before))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("cases", nargs="+", help="reference data sets, few-cards, update or speed")
    parser.add_argument("--model", default="coco-11n.pt", help="a reference checkpoint")
    parser.add_argument("--without-old-data", action="store_true")
    parser.add_argument(
        "--out",
        type=parse_absolute_path,
        default=WORK_DIRECTORY,
        help="a directory in which to keep the runs",
    )
    ARGUMENTS = parser.parse_args()
    CHECKPOINT = get_reference_directory() / "checkpoints" / ARGUMENTS.model
    print_header(
        *(
            "Data",
            "Epochs",
            "Original mAP50",
            "Original mAP50-95",
            "Transplanted mAP50",
            "Transplanted recall",
        ),
        *("False positives, %", "Reported recall", "Old detections unchanged", "CPU seconds"),
    )
    for case in ARGUMENTS.cases:
        if case == "update":
            score_update()
        elif case == "speed":
            time_prediction()
        elif case == "few-cards":
            score_few_cards()
        else:
            score_added_classes(case, case, extract_dataset(case), {})
