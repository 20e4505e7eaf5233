"""The speed of yolore relative to Ultralytics, on the same workloads in the same run.

Ultralytics has its own environment, and runs only as a separate program. Its OpenVINO export fails under
PyTorch 2.16.

    python -m venv /tmp/ultralytics
    /tmp/ultralytics/bin/pip install ultralytics "torch<2.15" onnx onnxruntime onnxslim openvino
    python benchmarks/compare.py --ultralytics /tmp/ultralytics/bin [--model yolo26n]
"""

import json
import shutil
import sys
from functools import cache
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
from common import (
    ULTRALYTICS_ENVIRONMENT,
    WORK_DIRECTORY,
    convert_to_yolo,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
    read_epoch_rows,
    run_process,
    run_yolore,
)

from yolore.formats.loading import load_detector
from yolore.formats.saving import save_detector
from yolore.models.detector import Detector
from yolore.utils.hardware import count_available_cores

HAS_GPU = torch.cuda.is_available()
DEVICE = "0" if HAS_GPU else "cpu"
RUN_INDICES = count()

# Both programs are timed through their Python API, on the second pass over a directory.
PREDICT_SCRIPT = """
import sys, time
{import_statement} as load
model, directory, options = load(sys.argv[1]), sys.argv[2], eval(sys.argv[3])
for _ in range(2):
    start_time = time.perf_counter()
    image_count = sum(1 for _ in model.predict(directory, **options))
print(image_count / (time.perf_counter() - start_time))
"""

# Ultralytics sets the thread count at start-up, so a callback overrides it afterwards.
THREAD_OVERRIDE_SCRIPT = """
import json, sys, torch
from ultralytics import YOLO
command, thread_count, options = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
model = YOLO(options.pop("model"))
model.add_callback(f"on_{command}_start", lambda _: torch.set_num_threads(thread_count))
getattr(model, command)(**options)
"""


def prepare_voc(train_count: int, val_count: int) -> Path:
    """Return the `data.yaml` of VOC's first `train_count` training and `val_count` validation images."""
    return convert_to_yolo("voc07-320", train_count, val_count)


@cache
@torch.no_grad()
def prepare_checkpoint() -> Path:
    """Return a checkpoint of --model that both programs read.

    Only YOLOv8n has trained weights. The other models get random weights, with biases that let the same
    fraction of anchors pass the confidence threshold, since that fraction sets the cost of decoding and NMS.
    """
    if ARGUMENTS.model == "yolov8n":
        return get_voc_checkpoint()
    trained_detector = load_detector(get_voc_checkpoint())
    image_paths = sorted(prepare_voc(1, 32).parent.glob("images/val/*"))
    pixels = [cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (320, 320)) for path in image_paths]
    images = torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 255
    positive_fraction = (trained_detector(images)[:, 4:].amax(1) > 0.25).float().mean()

    torch.manual_seed(0)
    detector = Detector.from_name(ARGUMENTS.model, trained_detector.names)
    detector.preprocessing = trained_detector.preprocessing
    for module in detector.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.fill_(0.3)  # With larger scales, a random network amplifies small input changes.
    detector.train()(images)
    threshold = detector.eval().build_network()(images).logits.amax(-1).quantile(1 - positive_fraction)
    for classifier in detector.heads[0].get_classifiers():
        classifier.bias += torch.logit(torch.tensor(0.25)) - threshold
    save_detector(detector, WORK_DIRECTORY / "random.pt")
    return WORK_DIRECTORY / "random.pt"


def time_ultralytics(command: str, thread_count: int | None = None, **options: object) -> float:
    """Return the seconds of Ultralytics' `command` with `options`, and with `thread_count` if it is set."""
    if thread_count:
        script_arguments = command, thread_count, json.dumps(options, default=str)
        arguments = [ARGUMENTS.ultralytics / "python", "-c", THREAD_OVERRIDE_SCRIPT, *script_arguments]
    else:
        arguments = [ARGUMENTS.ultralytics / "yolo", command, *(f"{k}={v}" for k, v in options.items())]
    return run_process(arguments, **ULTRALYTICS_ENVIRONMENT).wall_seconds


def train_with_ultralytics(data: Path, **options: object) -> tuple[float, list[dict[str, str]]]:
    """Train on `data` with `options`. Returns the seconds and the rows of `results.csv`."""
    directory = WORK_DIRECTORY / f"run{next(RUN_INDICES)}"
    options |= {"model": f"{ARGUMENTS.model}.yaml", "optimizer": "SGD", "val": False, "plots": False}
    options |= {"data": data, "device": DEVICE, "project": WORK_DIRECTORY, "name": directory.name}
    return time_ultralytics("train", **options), read_epoch_rows(directory)


def train_with_yolore(data: Path, **options: object) -> tuple[float, dict]:
    """Train on `data` with `options`. Returns the seconds and the JSON result."""
    directory = WORK_DIRECTORY / f"run{next(RUN_INDICES)}"
    options |= {"model": ARGUMENTS.model, "data": data, "device": DEVICE, "out": directory}
    process = run_yolore("train", json=True, **options)
    return process.wall_seconds, json.loads(process.stdout)


def measure_yolore_training_rate(image_count: int, **options: object) -> float:
    """Return the images per second in the second epoch, on `image_count` images with `options`."""
    _, result = train_with_yolore(
        prepare_voc(image_count, 8), epochs=2, close_mosaic=0, optimizer="sgd", **options
    )
    return float(read_epoch_rows(Path(result["folder"]))[1]["images_per_second"])


def measure_ultralytics_training_rate(image_count: int, **options: object) -> float:
    """Return the images per second in the second epoch, on `image_count` images with `options`."""
    # A third epoch is needed because the last one includes validation.
    _, rows = train_with_ultralytics(prepare_voc(image_count, 8), epochs=3, close_mosaic=0, **options)
    return image_count / (float(rows[1]["time"]) - float(rows[0]["time"]))


def measure_yolore_prediction_rate(model: Path, directory: Path, **options: object) -> float:
    """Return the images per second of `model` on the images in `directory`, with `options`."""
    script = PREDICT_SCRIPT.format(import_statement="from yolore import load")
    return float(run_process([sys.executable, "-c", script, model, directory, options]).stdout.split()[-1])


def measure_ultralytics_prediction_rate(model: Path, directory: Path, **options: object) -> float:
    """Return the images per second of `model` on the images in `directory`, with `options`."""
    script = PREDICT_SCRIPT.format(import_statement="from ultralytics import YOLO")
    options |= {"stream": True, "verbose": False}
    arguments = [ARGUMENTS.ultralytics / "python", "-c", script, model, directory, options]
    return float(run_process(arguments, **ULTRALYTICS_ENVIRONMENT).stdout.split()[-1])


def _print_rates(case: str, yolore_rate: float, ultralytics_rate: float, target: float | str) -> None:
    print_row(f"{case}, images/s", yolore_rate, ultralytics_rate, yolore_rate / ultralytics_rate, target)


def _print_times(case: str, yolore_time: float, ultralytics_time: float, target: float | str) -> None:
    print_row(f"{case}, seconds", yolore_time, ultralytics_time, ultralytics_time / yolore_time, target)


def compare_help() -> None:
    pairs = [(run_yolore("train", help=True).wall_seconds, time_ultralytics("help")) for _ in range(3)]
    yolore_times, ultralytics_times = zip(*pairs, strict=True)
    _print_times("`--help`", min(yolore_times), min(ultralytics_times), 5)


def compare_training_rate() -> None:
    """Compare on a CPU. `gpu.py` measures this on a GPU."""
    if HAS_GPU:
        return
    workload = {"image_count": 128, "imgsz": 320, "batch": 16}
    tuned_options = {"cache": "ram", "thread_count": count_available_cores(), "deterministic": False}
    yolore_rate = measure_yolore_training_rate(**workload)
    _print_rates(
        "Train, Ultralytics' defaults", yolore_rate, measure_ultralytics_training_rate(**workload), 1.8
    )
    tuned_rate = measure_ultralytics_training_rate(**workload, **tuned_options)
    _print_rates("Train, Ultralytics tuned", yolore_rate, tuned_rate, 1)


def compare_cold_training() -> None:
    """Include start-up and compilation: a full VOC run on a GPU, and a short run on a CPU."""
    data = prepare_voc(5011, 2000) if HAS_GPU else prepare_voc(128, 64)
    workload = {"imgsz": 320} | ({"epochs": 50, "batch": 64} if HAS_GPU else {"epochs": 2, "batch": 16})
    core_count = count_available_cores()
    yolore_time, result = train_with_yolore(data, **workload)
    ultralytics_time, rows = train_with_ultralytics(
        data, cache="ram", workers=core_count, deterministic=False, thread_count=core_count, **workload
    )
    _print_times("Cold `train`, Ultralytics tuned", yolore_time, ultralytics_time, 3 if HAS_GPU else "none")
    if HAS_GPU:
        scores = result["metrics"]["map50"], float(rows[-1]["metrics/mAP50(B)"])
        print_row("Its mAP50", *(100 * score for score in scores), "", "-1")


def compare_prediction() -> None:
    model = Path(shutil.copy(prepare_checkpoint(), WORK_DIRECTORY / "model.pt"))
    onnx_model = WORK_DIRECTORY / "yolore.onnx"
    if not HAS_GPU:
        run_yolore("export", model=model, out=onnx_model)
    for imgsz, image_count in ((640, 2000),) if HAS_GPU else ((320, 200), (640, 100)):
        directory = prepare_voc(1, image_count).parent / "images" / "val"
        options = {"imgsz": imgsz, "device": DEVICE}
        yolore_rate = measure_yolore_prediction_rate(model, directory, **options)
        pytorch_rate = measure_ultralytics_prediction_rate(
            model, directory, batch=16 if HAS_GPU else 1, **options
        )
        _print_rates(f"Predict at {imgsz}, Ultralytics' `.pt`", yolore_rate, pytorch_rate, 2)
        if HAS_GPU:
            continue
        for export_format in "onnx", "openvino":
            time_ultralytics("export", model=model, format=export_format, imgsz=imgsz)
        max_rate = max(
            measure_ultralytics_prediction_rate(WORK_DIRECTORY / name, directory, **options)
            for name in ("model.onnx", "model_openvino_model")
        )
        _print_rates(f"Predict at {imgsz}, Ultralytics' fastest runtime", yolore_rate, max_rate, 1.1)
        onnx_rate = measure_yolore_prediction_rate(onnx_model, directory, **options)
        _print_rates("The same from yolore's ONNX file", onnx_rate, max_rate, 1.1)


def compare_validation() -> None:
    options = {"model": prepare_checkpoint(), "data": prepare_voc(1, 2000), "device": DEVICE}
    yolore_time = run_yolore("val", **options).wall_seconds
    options |= {"imgsz": 320, "project": WORK_DIRECTORY}
    _print_times("Cold `val`, Ultralytics' defaults", yolore_time, time_ultralytics("val", **options), 2)
    tuned_time = time_ultralytics("val", count_available_cores(), plots=False, **options)
    _print_times("Cold `val`, Ultralytics tuned", yolore_time, tuned_time, "none")


CASES = {
    "help": compare_help,
    "train": compare_training_rate,
    "cold-train": compare_cold_training,
    "predict": compare_prediction,
    "val": compare_validation,
}

if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument(
        "--ultralytics",
        type=parse_absolute_path,
        required=True,
        help="the directory with Ultralytics' `yolo` and `python`",
    )
    parser.add_argument("--model", choices=["yolov8n", "yolo11n", "yolo26n"], default="yolov8n")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    ARGUMENTS = parser.parse_args()
    print_header("Case", "yolore", "Ultralytics", "Ratio", "Target")
    for case in ARGUMENTS.cases:
        CASES[case]()
