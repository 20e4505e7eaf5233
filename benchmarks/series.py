"""`extend` on an NpM scenario as a user runs it: one command per task, with the previous task's memory.

    python benchmarks/series.py --first DIRECTORY/first-15 --tasks 15p1 --memory 250 --epochs 12
    python benchmarks/series.py --first DIRECTORY/first-10 --tasks 10p10
    python benchmarks/series.py --data aquarium --tasks 4p3 --imgsz 160 --methods frozen hybrid

DIRECTORY is the 12-epochs directory of scenarios.py. Without --first, yolov8n-voc.pt is fine-tuned on the
first task.

`extend` measures forgetting, decides whether to consolidate its branch, and reserves half of the memory for
the added classes. A tenth of each task's images is held out for those decisions. The scores are mAP50 on the
test images. A --first model has trained on that tenth, which would inflate the measured forgetting, so its
held-out images come from a fifth of the test images, and only the rest are scored.
"""

from collections.abc import Sequence
from pathlib import Path

from common import WORK_DIRECTORY, extract_dataset, get_voc_checkpoint, make_parser, print_header, print_row

import yolore
from yolore.continual.benchmark import select_task_samples, split_classes
from yolore.continual.pipeline import BRANCHED_MODEL_FILE
from yolore.continual.replay.memory import DEFAULT_CAPACITY, build_memory
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.reading import read_dataset
from yolore.datasets.replay_memory import write_memory
from yolore.evaluation.scoring import compute_mean_ap, evaluate
from yolore.models.runtime import create_predictor
from yolore.utils.devices import select_device

FIRST_TASK_EPOCHS = 20


def write_task_dataset(classes: Sequence[str], memory_capacity: int | None = None) -> Path:
    """Write the images of the task with `classes`, or a replay memory of `memory_capacity` of them."""
    directory = ARGUMENTS.out / (f"memory-{classes[0]}" if memory_capacity else classes[0])
    if not directory.exists():
        samples = shuffle_by_name(select_task_samples(DATASET.get_split("train"), classes))
        val, train = samples[: len(samples) // 10], samples[len(samples) // 10 :]
        if memory_capacity:
            val = select_task_samples(RESERVED_SAMPLES, classes) if ARGUMENTS.first else val
            memory = build_memory(train, val, classes, memory_capacity, seed=0)
            train, val = memory.samples, memory.val
        write_memory(directory, train, classes, val)
    return directory


def prepare_first_model() -> yolore.Model:
    if ARGUMENTS.first:
        return yolore.load(ARGUMENTS.first)
    return yolore.train(
        model=get_voc_checkpoint(),
        data=write_task_dataset(FIRST_CLASSES),
        imgsz=ARGUMENTS.imgsz,
        epochs=FIRST_TASK_EPOCHS,
        val_every=0,
        out=ARGUMENTS.out / "first",
        resume=True,
    ).model


def print_scores(label: str, model: yolore.Model) -> None:
    """Print the table row `label`, with the scores of `model` on the test images."""
    metrics = evaluate(create_predictor(model.detector, select_device(None)), TEST_SAMPLES, "voc").metrics
    classes = model.detector.names
    later_classes = classes[len(FIRST_CLASSES) :]
    scores = [
        100 * compute_mean_ap(metrics, names, "ap50") for names in (FIRST_CLASSES, later_classes, classes)
    ]
    class_scores = ", ".join(f"{100 * metrics.classes[name].ap50:.1f}" for name in later_classes)
    print_row(label, len(model.detector.branches), *scores, class_scores)


def run_series(model: yolore.Model, method: str) -> None:
    """Extend `model` with each later task in turn, using `method`."""
    memory_directory = write_task_dataset(FIRST_CLASSES, ARGUMENTS.memory)
    for classes in LATER_TASKS:
        result = model.extend(
            write_task_dataset(classes),
            method=None if method == "default" else method,
            old_data=memory_directory,
            memory=ARGUMENTS.memory,
            epochs=ARGUMENTS.epochs,
            val_every=0,
            out=ARGUMENTS.out / f"{method}-{classes[0]}",
            resume=True,
        )
        model, memory_directory = result.model, result.folder / "memory"
        print_scores(f"{method}, {classes[0]}", model)
        if result.fold:
            print_scores("Its branch", yolore.load(result.folder / BRANCHED_MODEL_FILE))
            print(result.fold)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--data", default="voc07-320")
    parser.add_argument("--tasks", required=True)
    parser.add_argument("--first", type=Path, help="the first task's model")
    parser.add_argument("--imgsz", type=int, help="the first model's input size, if there is no --first")
    parser.add_argument("--methods", nargs="+", default=["default"])
    parser.add_argument("--memory", type=int, default=DEFAULT_CAPACITY)
    parser.add_argument("--epochs", type=int)
    parser.add_argument(
        "--out", type=Path, default=WORK_DIRECTORY, help="keep the runs here, and resume them"
    )
    ARGUMENTS = parser.parse_args()
    ARGUMENTS.out.mkdir(parents=True, exist_ok=True)
    DATASET = read_dataset(extract_dataset(ARGUMENTS.data))
    FIRST_CLASSES, *LATER_TASKS = split_classes(DATASET.classes, ARGUMENTS.tasks)
    val_samples = shuffle_by_name(DATASET.get_split("val"))
    reserved_count = len(val_samples) // 5 if ARGUMENTS.first else 0
    RESERVED_SAMPLES, TEST_SAMPLES = val_samples[:reserved_count], val_samples[reserved_count:]
    first_model = prepare_first_model()
    print_header("Method and task", "Branches", "First classes", "Later", "All", "Each later class")
    for method_name in ARGUMENTS.methods:
        run_series(first_model, method_name)
