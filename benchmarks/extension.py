"""`extend --method hybrid` on a VOC detector: mAP50 of the new and old classes, and the false positive rate.

    python benchmarks/extension.py [--data cards aquarium]

Each run is one command with default settings. The replay images are VOC's trainval images, unlabelled. False
positives are counted in the first 500 VOC test images, and VOC is scored on all test images.
"""

import json
import random
from pathlib import Path

import numpy as np
from common import (
    WORK_DIRECTORY,
    copy_voc_images,
    extract_dataset,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
    read_epoch_rows,
    read_voc_ids,
    run_yolore,
)

import yolore

OLD_CLASS_COUNT = 20
REPLAY_DIRECTORY = WORK_DIRECTORY / "replay"
TEST_DIRECTORY = WORK_DIRECTORY / "test"


def prepare_voc(replay_image_count: int) -> None:
    """Copy `replay_image_count` random trainval images, and the first 500 test images."""
    trainval_ids = read_voc_ids("trainval")
    random.Random(0).shuffle(trainval_ids)
    copy_voc_images(trainval_ids[:replay_image_count], REPLAY_DIRECTORY)
    copy_voc_images(read_voc_ids("test")[:500], TEST_DIRECTORY)


def measure_false_positive_rate(model_path: str) -> float:
    """Return the fraction of the VOC test images in which `model_path` detects a new class."""
    results = yolore.load(model_path).predict(sorted(TEST_DIRECTORY.iterdir()))
    return float(np.mean([(np.asarray(result.boxes.cls) >= OLD_CLASS_COUNT).any() for result in results]))


def benchmark_hybrid(dataset_name: str, output_directory: Path) -> None:
    """Extend the VOC checkpoint with `dataset_name` under `output_directory`, and print its table row."""
    run_directory = output_directory / f"{dataset_name}-hybrid"
    options = {"data": extract_dataset(dataset_name), "old_data": REPLAY_DIRECTORY, "method": "hybrid"}
    process = run_yolore("extend", model=get_voc_checkpoint(), out=run_directory, json=True, **options)
    result = json.loads(process.stdout)
    voc_scores = [
        yolore.val(model=model, data=extract_dataset("voc07-320"), verbose=False).map50
        for model in (get_voc_checkpoint(), result["model"])
    ]
    branch_score = float(read_epoch_rows(run_directory / "branch")[-1]["map50"])
    false_positive_rate = measure_false_positive_rate(result["model"])
    fractions = *voc_scores, branch_score, result["new_classes"]["after"], false_positive_rate
    print_row(dataset_name, result["epochs"], *(100 * value for value in fractions), process.cpu_seconds)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--data", nargs="*", default=["cards", "aquarium"])
    parser.add_argument("--hybrid-old-images", type=int, default=5011, help="by default all of trainval")
    parser.add_argument(
        "--out",
        type=parse_absolute_path,
        default=WORK_DIRECTORY,
        help="a directory in which to keep the runs",
    )
    arguments = parser.parse_args()
    prepare_voc(arguments.hybrid_old_images)
    print_header(
        *("Hybrid", "Epochs", "VOC before", "VOC after", "Branch mAP50", "New mAP50"),
        *("False positives, %", "CPU seconds"),
    )
    for dataset_name in arguments.data:
        benchmark_hybrid(dataset_name, arguments.out)


if __name__ == "__main__":
    main()
