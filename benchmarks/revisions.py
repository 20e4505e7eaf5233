"""CPU time of each command in this source tree, relative to a checkout of another revision.

    git worktree add ../baseline REVISION
    python benchmarks/revisions.py --baseline ../baseline [--commands predict train] [--repeats 3]

Both trees run the same command at the same time on the same core, because the speed of a virtual core varies
over time and between cores by far more than the difference to be measured. Both use this Python and its
packages; PYTHONPATH selects the tree. The inputs are small subsets of the reference data. A ratio above 1
means that this tree is slower. Linux only.
"""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from common import (
    WORK_DIRECTORY,
    YOLORE_COMMAND,
    convert_to_yolo,
    format_flags,
    get_voc_checkpoint,
    make_parser,
    parse_absolute_path,
    print_header,
    print_row,
)

CURRENT_TREE = Path(__file__).resolve().parents[1]
RUNS_PER_REPEAT = {"help": 10, "check": 4}
"""Short commands run several times, because a single run is within the timing noise."""
TRAINING_OPTIONS = {"imgsz": 160, "val_every": 0, "device": "cpu"}


def prepare_voc() -> Path:
    return convert_to_yolo("voc07-320", 32, 192)


def prepare_voc_images(split: str) -> Path:
    return prepare_voc().parent / "images" / split


def prepare_cards() -> Path:
    return convert_to_yolo("cards", 64, 16)


def make_inference_options(**options: object) -> dict[str, object]:
    """Add the reference checkpoint and the device to `options`."""
    return {"model": get_voc_checkpoint(), "device": "cpu", **options}


def make_training_options(**options: object) -> dict[str, object]:
    """Add the data set and `TRAINING_OPTIONS` to `options`."""
    return {"data": prepare_cards(), **TRAINING_OPTIONS, **options}


# Functions, so that only the selected commands have their inputs prepared.
COMMAND_OPTIONS: dict[str, Callable[[], dict[str, object]]] = {
    "help": lambda: {"help": True},
    "check": lambda: {"data": prepare_cards()},
    "predict": lambda: make_inference_options(source=prepare_voc_images("val"), json=True),
    "val": lambda: make_inference_options(data=prepare_voc()),
    "export": lambda: {"model": get_voc_checkpoint(), "out": "model.onnx"},
    "label": lambda: make_inference_options(source=prepare_voc_images("val"), count=64),
    "train": lambda: make_training_options(model=get_voc_checkpoint(), epochs=10),
    "extend": lambda: make_training_options(
        model=get_voc_checkpoint(), old_data=prepare_voc_images("train"), epochs=6
    ),
    "distill": lambda: make_training_options(
        teacher=get_voc_checkpoint(), model="yolov8n", data=convert_to_yolo("voc07-320", 64, 32), epochs=6
    ),
    "scenario": lambda: make_training_options(
        model="yolov8n", tasks="4p2", methods="yolo-lwf+ocdm", memory=16, epochs=6
    ),
}


def make_environment(tree: Path) -> dict[str, str]:
    """Return environment variables under which Python imports yolore from `tree`, with one thread."""
    return os.environ | {
        "PYTHONPATH": str(tree / "src"),
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",
    }


def prepare_tree(tree: Path) -> None:
    """Compile the bytecode of `tree`, and exit unless PYTHONPATH makes Python import yolore from it."""
    probe = [sys.executable, "-c", "import yolore; print(yolore.__file__)"]
    process = subprocess.run(
        probe, env=make_environment(tree), cwd=WORK_DIRECTORY, capture_output=True, text=True
    )
    if not Path(process.stdout.strip()).is_relative_to(tree / "src"):
        sys.exit(f"{tree} is not a checkout of yolore: cannot import the package from {tree / 'src'}")
    compileall.compile_dir(tree / "src", quiet=1)


def measure_cpu_seconds(arguments: Sequence[str], trees: Sequence[Path]) -> list[float]:
    """Run yolore with `arguments` in all `trees` concurrently, and return the CPU time of each.

    Every process gets a new working directory and an empty cache.
    """
    core = min(os.sched_getaffinity(0))
    runs = []
    for tree in trees:
        directory = Path(tempfile.mkdtemp(dir=WORK_DIRECTORY))
        with (directory / "output.log").open("w") as log_file:
            process = subprocess.Popen(
                [*YOLORE_COMMAND, *arguments],
                stdout=log_file,
                stderr=log_file,
                cwd=directory,
                env=make_environment(tree) | {"YOLORE_CACHE": str(directory / "cache")},
                preexec_fn=partial(os.sched_setaffinity, 0, [core]),
            )
        runs.append((tree, process, directory))
    cpu_seconds = []
    for _, process, _ in runs:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        cpu_seconds.append(usage.ru_utime + usage.ru_stime)
    for tree, process, directory in runs:
        if process.returncode:
            output = (directory / "output.log").read_text(errors="replace")[-3000:]
            sys.exit(f"`yolore {' '.join(arguments)}` exited with {process.returncode} in {tree}:\n{output}")
    return cpu_seconds


def compare_command(command: str, baseline_tree: Path, repeat_count: int) -> None:
    """Print the mean CPU times of `command` in `baseline_tree` and this tree, over `repeat_count` repeats."""
    arguments = [*([] if command == "help" else [command]), *format_flags(**COMMAND_OPTIONS[command]())]
    run_count = repeat_count * RUNS_PER_REPEAT.get(command, 1)
    pairs = [measure_cpu_seconds(arguments, (baseline_tree, CURRENT_TREE)) for _ in range(run_count)]
    baseline_seconds, current_seconds = map(statistics.fmean, zip(*pairs, strict=True))
    ratios = [current / baseline for baseline, current in pairs]
    print_row(
        "`--help`" if command == "help" else f"`{command}`",
        run_count,
        *(
            f"{value:.3f}"
            for value in (baseline_seconds, current_seconds, current_seconds / baseline_seconds)
        ),
        f"{min(ratios):.3f} to {max(ratios):.3f}",
    )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--baseline", type=parse_absolute_path, required=True, help="the root of the other checkout"
    )
    parser.add_argument("--commands", nargs="+", choices=COMMAND_OPTIONS, default=list(COMMAND_OPTIONS))
    parser.add_argument("--repeats", type=int, default=1, help="the number of measurements to average")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {arguments.repeats}")
    for tree in arguments.baseline, CURRENT_TREE:
        prepare_tree(tree)
    print_header("Command", "Runs", "Baseline, CPU seconds", "This tree, CPU seconds", "Ratio", "Ratio range")
    for command in arguments.commands:
        compare_command(command, arguments.baseline, arguments.repeats)


if __name__ == "__main__":
    main()
