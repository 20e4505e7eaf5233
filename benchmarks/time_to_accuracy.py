"""Accuracy against CPU time: yolore with only --epochs set, and Ultralytics with default and tuned settings.

    python benchmarks/time_to_accuracy.py --ultralytics /tmp/ultralytics/bin --out curves

Each point is a separate training command on one core, whose last weights are scored by `yolore val`. Points
are appended to OUT/points.jsonl, so an interrupted benchmark resumes. They are plotted in OUT/curves.png.
"""

import json
import shutil
from itertools import product
from pathlib import Path

from common import (
    ULTRALYTICS_ENVIRONMENT,
    YOLORE_COMMAND,
    convert_to_yolo,
    format_flags,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
    run_process,
)
from matplotlib.figure import Figure

import yolore

IMGSZ_BY_TASK = {"cards": 320, "aquarium": 320, "sonar-debris": 160}
RANDOM_INITIALISATION_TASK = "sonar-debris"
"""The other tasks fine-tune the VOC checkpoint."""

_LOW_OVERHEAD = {"cache": "ram", "val": False, "plots": False, "warmup_bias_lr": 0, "deterministic": False}
ULTRALYTICS_SETTINGS = {
    "default": {},
    "tuned": _LOW_OVERHEAD | {"optimizer": "AdamW", "batch": 8, "nbs": 8, "lr0": 0.002},
    "tuned-slower": _LOW_OVERHEAD | {"optimizer": "AdamW", "batch": 8, "nbs": 8, "lr0": 0.001},
    "tuned-sgd": _LOW_OVERHEAD | {"optimizer": "SGD", "batch": 8, "nbs": 8, "lr0": 0.01},
}
"""`tuned-slower` and `tuned-sgd` are controls, to verify that `tuned` scores highest."""
YOLORE_SETTINGS = {"yolore": {}, "yolore-sgd": {"optimizer": "sgd", "batch": 16}}
"""`yolore-sgd` has the family's published hyperparameters. The default should match it in long runs."""


def train_model(
    task: str, program: str, epochs: int, ultralytics_directory: Path, output_directory: Path
) -> tuple[Path, float]:
    """Run one training command. Returns the path of its last weights, and its CPU seconds.

    Args:
        task: A key of `IMGSZ_BY_TASK`.
        program: A key of `YOLORE_SETTINGS` or `ULTRALYTICS_SETTINGS`.
        epochs: The number of epochs.
        ultralytics_directory: The directory that contains Ultralytics' `yolo`.
        output_directory: The parent of the run directory.
    """
    run_directory = output_directory / f"{task}-{program}-{epochs}"
    shutil.rmtree(run_directory, ignore_errors=True)  # A resumed run would be timed as a complete one.
    options = {"data": convert_to_yolo(task), "imgsz": IMGSZ_BY_TASK[task], "epochs": epochs, "device": "cpu"}
    is_fine_tuned = task != RANDOM_INITIALISATION_TASK
    if program in YOLORE_SETTINGS:
        options |= {"model": get_voc_checkpoint() if is_fine_tuned else "yolov8n", **YOLORE_SETTINGS[program]}
        command = [*YOLORE_COMMAND, "train", *format_flags(out=run_directory, **options)]
        return run_directory / "model.safetensors", run_process(command, 1, OMP_NUM_THREADS="1").cpu_seconds
    options |= {"model": get_voc_checkpoint() if is_fine_tuned else "yolov8n.yaml"}
    options |= {"project": output_directory, "name": run_directory.name, **ULTRALYTICS_SETTINGS[program]}
    if program != "default":
        options["close_mosaic"] = max(round(0.15 * epochs), 1)
    command = [
        ultralytics_directory / "yolo",
        "train",
        *(f"{name}={value}" for name, value in options.items()),
    ]
    process = run_process(command, 1, OMP_NUM_THREADS="1", **ULTRALYTICS_ENVIRONMENT)
    return run_directory / "weights" / "last.pt", process.cpu_seconds


def score_weights(weights_path: Path, task: str) -> dict[str, float]:
    """Return the mAP50 and mAP50-95 of `weights_path` on `task`, in percent."""
    metrics = yolore.val(
        model=weights_path, data=convert_to_yolo(task), imgsz=IMGSZ_BY_TASK[task], device="cpu"
    )
    return {"map50": 100 * metrics.map50, "map": 100 * metrics.map}


def plot_curves(points: list[dict], path: Path) -> None:
    """Plot the mAP50 of `points` against their CPU time, one panel for each task, and save it to `path`."""
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(IMGSZ_BY_TASK)), IMGSZ_BY_TASK, strict=True):
        for program in "yolore", "tuned", "default":
            curve = [point for point in points if (point["task"], point["program"]) == (task, program)]
            curve.sort(key=lambda point: point["epochs"])
            label = program if program == "yolore" else f"Ultralytics, {program}"
            axes.plot(
                [point["seconds"] for point in curve], [point["map50"] for point in curve], "o-", label=label
            )
        initialisation = "from scratch" if task == RANDOM_INITIALISATION_TASK else "fine-tuned"
        axes.set(title=f"{task}, {initialisation}", xlabel="CPU seconds", ylabel="mAP50", xlim=0)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--ultralytics",
        type=parse_absolute_path,
        required=True,
        help="the directory with Ultralytics' `yolo`",
    )
    parser.add_argument("--out", type=parse_absolute_path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=IMGSZ_BY_TASK, default=list(IMGSZ_BY_TASK))
    programs = [*YOLORE_SETTINGS, *ULTRALYTICS_SETTINGS]
    parser.add_argument("--programs", nargs="+", choices=programs, default=["yolore", "tuned", "default"])
    parser.add_argument("--epochs", nargs="+", type=int, default=[5, 10, 20])
    arguments = parser.parse_args()

    arguments.out.mkdir(exist_ok=True)
    points_path = arguments.out / "points.jsonl"
    points_path.touch()
    points = [json.loads(line) for line in points_path.read_text().splitlines()]
    completed_cases = {(point["task"], point["program"], point["epochs"]) for point in points}
    print_header("Data", "Program", "Epochs", "CPU seconds", "mAP50", "mAP50-95")
    for point in points:
        print_row(*point.values())
    for task, program, epochs in product(arguments.tasks, arguments.programs, arguments.epochs):
        if (task, program, epochs) in completed_cases:
            continue
        weights_path, cpu_seconds = train_model(task, program, epochs, arguments.ultralytics, arguments.out)
        point = {"task": task, "program": program, "epochs": epochs, "seconds": cpu_seconds}
        points.append(point | score_weights(weights_path, task))
        print_row(*points[-1].values())
        with points_path.open("a") as file:
            print(json.dumps(points[-1]), file=file)
    plot_curves(points, arguments.out / "curves.png")


if __name__ == "__main__":
    main()
