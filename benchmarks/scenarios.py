"""The continual-learning methods on all of voc07-320, at a size that a CPU can train.

    python benchmarks/scenarios.py --out runs/scenarios [--plot docs/scenarios.png]

Each method's `rate` setting is selected on 15p5 from the same candidates, and reused in the other scenarios.
All runs are kept under --out, and completed runs are not repeated.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from common import extract_dataset, make_parser, print_header, print_row
from matplotlib.figure import Figure

from yolore.continual.benchmark import Benchmark, MethodEntry, split_classes
from yolore.continual.benchmark_scores import summarize_history
from yolore.datasets.reading import read_dataset
from yolore.formats import initialization
from yolore.models.detector import Detector
from yolore.training import session
from yolore.training.overrides import UserOverrides
from yolore.training.presets import TrainPreset
from yolore.training.stage import Stage
from yolore.training.supervised import build_supervised_stage
from yolore.utils.devices import select_device

IMGSZ = 160
MEMORY_CAPACITY = 250
FIRST_TASK_EPOCHS = 10
SECOND_PHASE_OPTIONS = {"epochs": 4, "batch": 32, "close_mosaic": 0.5, "backbone_lr": 0.25}
"""The first task's models and the `joint` model train for a second phase with these options."""
CANDIDATE_RATES = 1, 0.25
BEST_METHODS = "yolo-lwf+ocdm", "hybrid+ocdm", "frozen+ocdm"
ALL_METHODS = "finetune", "lwf", "erd", "rclpod", "yolo-lwf", *BEST_METHODS
PAPER_MAP50 = {
    "15p5": {
        "finetune": 16.4,
        "lwf": 57.0,
        "erd": 65.3,
        "rclpod": 67.7,
        "yolo-lwf": 68.1,
        "yolo-lwf+ocdm": 71.0,
    },
    "15p1": {
        "finetune": 3.0,
        "lwf": 41.5,
        "erd": 46.8,
        "rclpod": 56.1,
        "yolo-lwf": 43.5,
        "yolo-lwf+ocdm": 60.7,
    },
    "10p10": {"yolo-lwf+ocdm": 72.9},
}
"""From Table 1 of "Teach YOLO to Remember", by scenario and method."""
PAPER_JOINT_MAP50 = 78.5

DEVICE = select_device(None)


def create_detector(classes: Sequence[str]) -> Detector:
    """Create a YOLOv8n for `classes` on a pretrained MobileNetV4."""
    detector = initialization.initialize_from_name("yolov8n", classes, "mobilenetv4_conv_small")
    detector.preprocessing = replace(detector.preprocessing, imgsz=IMGSZ)
    return detector


def train_stage(directory: Path, stage: Stage) -> session.StageResult:
    """Train `stage` under `directory`, in two phases unless it belongs to a later task."""
    validation = session.ValidationConfig("voc", interval=0)
    if not directory.name.startswith("task"):
        session.train_stage(stage, directory / "first-phase", DEVICE, validation)
        overrides = UserOverrides(DEVICE, SECOND_PHASE_OPTIONS)
        torch.manual_seed(0)
        stage = build_supervised_stage(
            stage.student, stage.data.samples, stage.val_samples, TrainPreset(), overrides
        )
    return session.train_stage(replace(stage, saves_best=False), directory / stage.name, DEVICE, validation)


@cache
def create_benchmark(epochs: int) -> Benchmark:
    """Create the benchmark with `epochs` per later task. It reuses the first models of other epoch counts."""
    directory = ARGUMENTS.out / f"{epochs}-epochs"
    for metrics_path in ARGUMENTS.out.glob("*-epochs/*/metrics.json"):
        if not (directory / metrics_path.parent.name).exists():
            shutil.copytree(metrics_path.parent, directory / metrics_path.parent.name)
    return Benchmark(
        train=VOC.get_split("train"),
        test=VOC.get_split("val"),
        protocol="voc",
        output_directory=directory,
        overrides=UserOverrides(DEVICE, {"optimizer": "muon", "epochs": epochs}),
        first_epochs=FIRST_TASK_EPOCHS,
        create_detector=create_detector,
        initial_preset=TrainPreset(has_random_weights=True, has_pretrained_backbone=True),
        train_stage=train_stage,
    )


def evaluate_method(scenario: str, method: str, epochs: int) -> dict:
    """Return the summary scores of `method` on `scenario`, with `epochs` per later task."""
    tasks = split_classes(VOC.classes, scenario)
    history = create_benchmark(epochs).run_method(scenario, tasks, MethodEntry.parse(method, MEMORY_CAPACITY))
    return summarize_history(tasks, history)


def select_rate(method: str) -> float:
    """Print the 15p5 score of `method` for each candidate rate, and return the best rate."""
    scores = {
        rate: evaluate_method("15p5", f"{method}:rate={rate}", ARGUMENTS.epochs)["all"]
        for rate in CANDIDATE_RATES
    }
    print_row(method, *(100 * score for score in scores.values()))
    return max(scores, key=scores.__getitem__)


def run_scenario(scenario: str, rate_by_method: Mapping[str, float], epochs: int) -> dict[str, dict]:
    """Print and return the `scenario` scores of `joint` and `rate_by_method`, with `epochs` per task."""
    results = {"joint": evaluate_method(scenario, "joint", epochs)}
    for method, rate in rate_by_method.items():
        results[method] = evaluate_method(scenario, f"{method}:rate={rate}", epochs)
    print_header(f"{scenario}, {epochs} epochs", "Old", "New", "All", "Paper")
    for method, scores in results.items():
        paper_score = PAPER_JOINT_MAP50 if method == "joint" else PAPER_MAP50[scenario].get(method, "")
        print_row(method, *(100 * scores[key] for key in ("old", "new", "all")), paper_score)
    return results


def plot_results(results: Mapping[str, Mapping[str, dict]], path: Path) -> None:
    """Plot `results`, by scenario and method, beside the paper's, and save the figure to `path`."""
    figure = Figure(figsize=(13, 4), layout="constrained")
    *bar_axes, curve_axes = figure.subplots(1, 3)
    positions = range(len(ALL_METHODS))
    for axes, scenario in zip(bar_axes, ("15p5", "15p1"), strict=True):
        joint_score = results[scenario]["joint"]["all"]
        scores = [100 * results[scenario][method]["all"] / joint_score for method in ALL_METHODS]
        paper_scores = [
            100 * PAPER_MAP50[scenario].get(method, 0) / PAPER_JOINT_MAP50 for method in ALL_METHODS
        ]
        axes.barh([y - 0.2 for y in positions], scores, 0.4, label="yolore")
        axes.barh([y + 0.2 for y in positions], paper_scores, 0.4, label="The paper", color="silver")
        axes.set(yticks=positions, yticklabels=ALL_METHODS, title=scenario, xlim=(0, 100))
        axes.set_xlabel("mAP50 as % of joint training's")
        axes.invert_yaxis()
    bar_axes[1].legend(loc="upper right", fontsize="small")
    for method, result in results["15p1"].items():
        curve_axes.plot(range(15, 21), [100 * score for score in result["curve"]], marker=".", label=method)
    curve_axes.set(title="15p1, task by task", xlabel="Classes", ylabel="mAP50 on the classes so far")
    figure.legend(*curve_axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=4, help="for each later task")
    parser.add_argument("--long-epochs", type=int, default=12, help="for the best methods' longer runs")
    parser.add_argument("--plot", type=Path)
    ARGUMENTS = parser.parse_args()
    VOC = read_dataset(extract_dataset("voc07-320"))
    print_header("15p5", *(f"rate={rate}" for rate in CANDIDATE_RATES))
    rates = {method: select_rate(method) for method in ALL_METHODS}
    short_results = {name: run_scenario(name, rates, ARGUMENTS.epochs) for name in ("15p5", "15p1")}
    for name in "15p5", "15p1", "10p10":
        run_scenario(name, {method: rates[method] for method in BEST_METHODS}, ARGUMENTS.long_epochs)
    if ARGUMENTS.plot:
        plot_results(short_results, ARGUMENTS.plot)
