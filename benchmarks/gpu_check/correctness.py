"""Checks that each command learns on the device, and that each execution mode gives the baseline's result.

Every check takes the run's `Config`, and returns the details for its table row. It runs in a forked process,
so its patches of yolore's modules affect no other check.
"""

import csv
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import torch

import yolore
from gpu_check.config import Config
from gpu_check.runner import NotApplicableError, get_check_path, require_true
from yolore.datasets.synthetic import write_synthetic_dataset
from yolore.training import trainer
from yolore.training.data import image_cache
from yolore.training.execution.precision import select_dtype
from yolore.training.execution.step_executor import StepExecutor
from yolore.utils.devices import select_device
from yolore.utils.hardware import count_available_cores

OLD_CLASSES, NEW_CLASSES = ["disc", "square", "triangle"], ["star", "diamond"]
BASELINE_CHECK = "train yolov8n"
"""The check whose model the other checks start from, and whose last epoch they are compared with."""
_MAX_RELATIVE_LOSS_DIFFERENCE, _MAX_MAP50_DIFFERENCE = 0.15, 0.05
"""Tolerances against the baseline. Rounding differences accumulate over a run."""


def read_last_epoch(run_directory: Path) -> dict[str, float]:
    """Return the non-empty cells of the last row of `results.csv` in `run_directory`."""
    rows = list(csv.DictReader((run_directory / "results.csv").read_text().splitlines()))
    return {name: float(value) for name, value in rows[-1].items() if value}


def make_options(config: Config, **overrides: object) -> dict:
    """Return the current check's training options under `config`, updated with `overrides`."""
    return {
        "data": "old",
        "epochs": config.workload.epochs,
        "imgsz": config.workload.imgsz,
        "batch": 16,
        "val_every": 0,
        "compile": "none",
        "device": config.device,
        "out": get_check_path(),
    } | overrides


def _require_map50(map50: float, min_map50: float) -> str:
    require_true(map50 >= min_map50, f"mAP50 is {100 * map50:.1f}, below {100 * min_map50:.1f}")
    return f"mAP50 {100 * map50:.1f}"


def _require_baseline_result() -> str:
    epochs = read_last_epoch(get_check_path()), read_last_epoch(get_check_path(BASELINE_CHECK))
    loss, baseline_loss = (sum(epoch[name] for name in ("box", "cls", "dfl")) for epoch in epochs)
    map50, baseline_map50 = (epoch["map50"] for epoch in epochs)
    details = (
        f"loss {loss:.3f} against {baseline_loss:.3f}, "
        f"mAP50 {100 * map50:.1f} against {100 * baseline_map50:.1f}"
    )
    require_true(abs(loss / baseline_loss - 1) < _MAX_RELATIVE_LOSS_DIFFERENCE, details)
    require_true(abs(map50 - baseline_map50) < _MAX_MAP50_DIFFERENCE, details)
    return details


def describe_device(config: Config) -> str:
    """Name the device of `config`, its training dtype, the PyTorch version and the core count."""
    device = select_device(config.device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"{name}, {select_dtype(device)}, PyTorch {torch.__version__}, {count_available_cores()} cores"


def write_datasets(config: Config) -> str:
    """Generate the data sets `old`, `new` and `all`, at the sizes of `config`."""
    count, imgsz = config.workload.image_count, config.workload.imgsz
    write_synthetic_dataset(Path("old"), OLD_CLASSES, count, count // 4, imgsz, seed=0)
    write_synthetic_dataset(Path("new"), NEW_CLASSES, count // 2, count // 4, imgsz, seed=1)
    write_synthetic_dataset(Path("all"), OLD_CLASSES + NEW_CLASSES, count, count // 4, imgsz, seed=2)
    return f"{count} generated scenes of {imgsz} px"


def check_train(config: Config, model: str) -> str:
    """Train the architecture `model` on the device of `config`, and require the same score on the CPU."""
    result = yolore.train(**make_options(config, model=model, memory=64))
    map50, cpu_map50 = result.metrics.map50, yolore.val(model=result.model, data="old", device="cpu").map50
    require_true(abs(cpu_map50 - map50) < 0.02, f"mAP50 is {cpu_map50} on the CPU, but {map50} on the GPU")
    return f"{_require_map50(map50, config.workload.min_map50)}, and {100 * cpu_map50:.1f} on the CPU"


def check_baseline_variant(config: Config, **overrides: object) -> str:
    """Repeat the baseline run under `config` with `overrides`, and require a similar loss and score."""
    yolore.train(**make_options(config, model="yolov8n", memory=0, **overrides))
    return _require_baseline_result()


def check_eager_execution(config: Config) -> str:
    """Repeat the baseline run under `config` with no CUDA graph."""
    trainer.StepExecutor = lambda step, use_graph: StepExecutor(step, use_graph=False)
    return check_baseline_variant(config)


def check_other_precision(config: Config) -> str:
    """Repeat the baseline run under `config` in fp16, or in fp32 if the device's default is fp16."""
    precision = "fp32" if select_dtype(select_device(config.device)) == torch.float16 else "fp16"
    return f"{precision}: {check_baseline_variant(config, precision=precision)}"


def check_host_image_cache(config: Config) -> str:
    """Repeat the baseline run under `config` with the images in host memory."""
    image_cache.select_tier = lambda byte_count, device: "host"
    return check_baseline_variant(config)


def check_resume(config: Config) -> str:
    """Repeat the baseline run under `config`, interrupted and resumed after its first epoch."""

    def raise_interrupt(epoch: object) -> None:
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        check_baseline_variant(config, on_epoch=raise_interrupt)
    return check_baseline_variant(config, resume=True)


def check_failed_capture(config: Config) -> str:
    """Repeat the baseline run under `config` with a host synchronisation, which makes the capture fail."""
    if select_device(config.device).type != "cuda":
        raise NotApplicableError("graph capture needs CUDA")
    run_step = StepExecutor._run_step

    def run_and_synchronise(self: StepExecutor) -> torch.Tensor:
        losses = run_step(self)
        losses.sum().item()
        return losses

    StepExecutor._run_step = run_and_synchronise
    # Noise uses the CUDA generator, which must remain usable after the failed capture.
    details = check_baseline_variant(config, noise=1e-6)
    torch.cuda.empty_cache()
    return details


def check_two_gpus(config: Config) -> str:
    """Repeat the baseline run under `config` with two ranks."""
    if config.is_rehearsal or torch.cuda.device_count() < 2:
        raise NotApplicableError("there is no second GPU")
    options = make_options(config, model="yolov8n", device="cuda", out=str(get_check_path()))
    Path("ranks.py").write_text(f"import yolore\nyolore.train(**{options!r})\n")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([*torchrun, "ranks.py"], env=environment, check=True)
    return _require_baseline_result()


def check_extend(config: Config, method: str | None, **overrides: object) -> str:
    """Extend the baseline model under `config` with `method`, or by default, and with `overrides`."""
    baseline = get_check_path(BASELINE_CHECK)
    options = make_options(
        config, model=baseline, data="new", method=method, batch=None, old_data=baseline / "memory"
    )
    # Some of the methods forget the old classes, so an explicit method has a lower threshold.
    min_map50 = config.workload.min_map50 * (1 if method is None else 0.5)
    return _require_map50(yolore.extend(**options | overrides).metrics.map50, min_map50)


def check_distill(config: Config, **overrides: object) -> str:
    """Distil the baseline model into YOLOX-Nano under `config`, with `overrides`."""
    options = make_options(config, teacher=get_check_path(BASELINE_CHECK), model="yolox-nano") | overrides
    return _require_map50(yolore.distill(**options).metrics.map50, config.workload.min_map50)


def check_scenario(config: Config) -> str:
    """Run one method on a two-task scenario under `config`."""
    options = make_options(config, model="yolov8n", data="all")
    (result,) = yolore.scenario(tasks="3p2", methods="yolo-lwf+ocdm", **options).results
    return _require_map50(result["all"], config.workload.min_map50 / 10)
