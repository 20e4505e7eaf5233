"""The accuracy and speed of distilled and INT8 models, through the command line.

python benchmarks/distillation.py speedup --data sonar-debris    a pruned student against simple baselines
python benchmarks/distillation.py speedup --data cards
python benchmarks/distillation.py speedup --data voc07-320 --speedup 1.5
python benchmarks/distillation.py optimizers                      Muon against AdamW
python benchmarks/distillation.py detr                            DETR's boxes against the true labels
python benchmarks/distillation.py int8
python benchmarks/distillation.py yolox                           the YOLOX-ViT paper's students, by seed

The defaults are sized for a GPU. `--epochs`, `--teacher-epochs` and `--images` shorten a run. With `--out`,
the runs are kept there, and completed runs are not repeated.
"""

import json
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import torch
from common import (
    VOC_TO_COCO,
    WORK_DIRECTORY,
    extract_dataset,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
    run_yolore,
)

import yolore
from yolore.datasets.dataset import shuffle_by_name
from yolore.datasets.reading import read_dataset
from yolore.evaluation.latency import measure_latencies
from yolore.models.runtime import create_predictor

DATASET_NAMES = "sonar-debris", "cards", "voc07-320"
DETR = "hf://facebook/detr-resnet-50"
YOLOX_METHOD_OPTIONS = {
    "alone": None,
    "yolox-kd": {"method": "yolox-kd", "offline": True},
    "dense": {"method": "dense"},
}
EQUAL_RECALL = 0.4


def run_cached(run_name: str, command: str, *arguments: object, **options: object) -> dict:
    """Return the JSON result of `command`, which runs only if no result is stored under `run_name`.

    `arguments` and `options` are as in `run_yolore`.
    """
    result_path = ARGUMENTS.out / f"{run_name}.json"
    if not result_path.exists():
        if command in ("train", "distill"):
            options |= {"out": ARGUMENTS.out / run_name, "resume": True, "val_every": 0}
        result_path.write_text(run_yolore(command, *arguments, json=True, **options).stdout)
    return json.loads(result_path.read_text())


def prepare_dataset(name: str) -> Path:
    """Extract the data set `name` into --out, since the saved settings of the runs refer to its path."""
    if not (ARGUMENTS.out / name).exists():
        shutil.move(extract_dataset(name), ARGUMENTS.out / name)
    return ARGUMENTS.out / name


def prepare_teacher(dataset_name: str) -> Path:
    """Return the path of a teacher for `dataset_name`, which is trained if none is available."""
    if ARGUMENTS.teacher:
        return ARGUMENTS.teacher
    if dataset_name == "voc07-320":
        return get_voc_checkpoint()
    options = (
        {"model": "yolov8n", "imgsz": 160}
        if dataset_name == "sonar-debris"
        else {"model": get_voc_checkpoint()}
    )
    options |= {"data": prepare_dataset(dataset_name), "epochs": ARGUMENTS.teacher_epochs, "memory": 0}
    return Path(run_cached(f"{dataset_name}-teacher", "train", **options)["model"])


def format_scores(metrics: dict) -> list[str]:
    """Format the mAP50 and mAP50-95 of `metrics` in percent."""
    return [f"{100 * metrics[key]:.1f}" for key in ("map50", "map")]


def benchmark_speedup() -> None:
    """Compare a pruned student with the teacher at each smaller input size, down to the same speed-up."""

    name = ARGUMENTS.data
    teacher, data = prepare_teacher(name), prepare_dataset(name)
    options = {"speedup": ARGUMENTS.speedup, "epochs": ARGUMENTS.epochs}
    if name != "voc07-320":
        options["control"] = True
    rows = run_cached(f"{name}-speedup", "distill", teacher=teacher, data=data, **options)["comparison"]
    teacher_row = rows[0]
    print_header(name, "Size", "Parameters", "Speed-up", "AP50", "AP")
    for row in rows:
        speedup = teacher_row["latency_ms"] / row["latency_ms"]
        print_row(row["role"], row["imgsz"], f"{row['parameters'] / 1e6:.2f}M", speedup, *format_scores(row))
    predictor = create_predictor(yolore.load(teacher).detector, torch.device("cpu"))
    for imgsz in range(teacher_row["imgsz"] - 32, 32, -32):
        resized_predictor = replace(predictor, preprocessing=replace(predictor.preprocessing, imgsz=imgsz))
        original_latency, resized_latency = measure_latencies([predictor, resized_predictor])
        speedup = original_latency / resized_latency
        metrics = run_cached(f"{name}-at-{imgsz}", "val", model=teacher, data=data, imgsz=imgsz)
        print_row(
            "teacher", imgsz, f"{teacher_row['parameters'] / 1e6:.2f}M", speedup, *format_scores(metrics)
        )
        if speedup >= ARGUMENTS.speedup:
            break


def benchmark_optimizers() -> None:
    """Train the initial weights of the `speedup` benchmark's pruned student with each optimiser."""
    name = ARGUMENTS.data
    options = {"teacher": prepare_teacher(name), "data": prepare_dataset(name), "epochs": ARGUMENTS.epochs}
    initial_model = ARGUMENTS.out / f"{name}-speedup" / "start.safetensors"
    print_header(name, "AP50", "AP")
    for optimizer in "muon", "adamw":
        result = run_cached(
            f"{name}-{optimizer}", "distill", model=initial_model, optimizer=optimizer, **options
        )
        print_row(optimizer, *format_scores(result["metrics"]))


def benchmark_detr() -> None:
    """Train the same student on DETR's boxes and on the true labels of the same images."""
    data = prepare_dataset("voc07-320")
    voc = read_dataset(data)
    samples = voc.get_split("train")
    image_count = min(ARGUMENTS.images or len(samples), len(samples))
    unlabelled_data = ARGUMENTS.out / f"voc-{image_count}-unlabelled"
    (unlabelled_data / "train").mkdir(parents=True, exist_ok=True)
    for sample in shuffle_by_name(samples)[:image_count]:  # --fraction selects the same images.
        shutil.copy(sample.path, unlabelled_data / "train")
    rename_arguments = [
        "--rename",
        *(f"{voc_name}={coco_name}" for voc_name, coco_name in VOC_TO_COCO.items()),
    ]
    class_arguments = ["--classes", *(VOC_TO_COCO.get(name, name) for name in voc.classes)]
    options = {
        "model": "yolov8n",
        "backbone": "mobilenetv4_conv_small",
        "imgsz": 320,
        "epochs": ARGUMENTS.epochs,
    }
    distilled = run_cached(
        "detr", "distill", *class_arguments, teacher=DETR, teacher_imgsz=512, data=unlabelled_data, **options
    )
    fraction = (image_count - 0.5) / len(samples)
    supervised = run_cached("labels", "train", *rename_arguments, data=data, fraction=fraction, **options)
    distilled_metrics = run_cached("detr-val", "val", *rename_arguments, model=distilled["model"], data=data)
    print_header(f"Student on {image_count} images", "AP50", "AP")
    print_row("DETR's boxes", *format_scores(distilled_metrics))
    print_row("True labels", *format_scores(supervised["metrics"]))


def benchmark_int8() -> None:
    options = {"model": get_voc_checkpoint(), "data": prepare_dataset("voc07-320")}
    result = run_cached("int8", "export", int8=True, out=ARGUMENTS.out / "int8.onnx", **options)
    print_header("File", "MB", "ms", "AP50", "AP")
    for row in result["comparison"]:
        print_row(row["role"], row["megabytes"], row["latency_ms"], *format_scores(row))


def benchmark_yolox() -> None:
    """As in the paper, the teacher trains with augmentation and the students without."""
    data = prepare_dataset("sonar-debris")
    shared_options = {"data": data, "imgsz": ARGUMENTS.imgsz}

    def evaluate_run(result: dict) -> list[float]:
        metrics = yolore.load(result["model"]).val(data, recall=EQUAL_RECALL, verbose=False)
        fp_at_recall = float("nan") if metrics.fp_at_recall is None else metrics.fp_at_recall
        return [100 * metrics.map50, 100 * metrics.map, metrics.tp, metrics.fp, fp_at_recall]

    def train_student(model: str, method: str, seed: int) -> dict:
        run_name = f"{model}-{method}-{ARGUMENTS.epochs}-seed{seed}"
        options = shared_options | {
            "model": model,
            "epochs": ARGUMENTS.epochs,
            "augment": "none",
            "seed": seed,
        }
        if method_options := YOLOX_METHOD_OPTIONS[method]:
            return run_cached(run_name, "distill", teacher=teacher["model"], **method_options, **options)
        return run_cached(run_name, "train", memory=0, **options)

    teacher_options = {"model": ARGUMENTS.large, "epochs": ARGUMENTS.teacher_epochs, "augment": "sonar"}
    teacher = run_cached(ARGUMENTS.large, "train", memory=0, **shared_options, **teacher_options)
    print_header("Model", "Method", "AP50", "AP", "TP", "FP", f"FP at recall {EQUAL_RECALL}")
    print_row(ARGUMENTS.large, "teacher", *evaluate_run(teacher))
    for model in "yolox-nano", "yolox-nano-vit":
        for method in YOLOX_METHOD_OPTIONS:
            rows = [evaluate_run(train_student(model, method, seed)) for seed in ARGUMENTS.seeds]
            cells = (
                f"{statistics.fmean(values):.1f} ({min(values):.1f} to {max(values):.1f})"
                for values in zip(*rows, strict=True)
            )
            print_row(model, method, *cells)


BENCHMARKS = {
    "speedup": benchmark_speedup,
    "optimizers": benchmark_optimizers,
    "detr": benchmark_detr,
    "int8": benchmark_int8,
    "yolox": benchmark_yolox,
}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("--data", choices=DATASET_NAMES, default="sonar-debris")
    parser.add_argument("--speedup", type=float, default=2)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument(
        "--teacher", type=parse_absolute_path, help="a model that is already trained on --data"
    )
    parser.add_argument("--teacher-epochs", type=int, default=100)
    parser.add_argument("--images", type=int, help="for detr: the number of VOC training images")
    parser.add_argument("--large", default="yolox-l", help="for yolox: the teacher's architecture")
    parser.add_argument("--imgsz", type=int, default=416, help="for yolox")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for yolox")
    parser.add_argument("--out", type=parse_absolute_path, default=WORK_DIRECTORY / "runs")
    ARGUMENTS = parser.parse_args()
    ARGUMENTS.out.mkdir(parents=True, exist_ok=True)
    BENCHMARKS[ARGUMENTS.benchmark]()
