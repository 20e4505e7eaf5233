"""Run every training command and model family on the GPU, and write a table row as each check ends.

It runs this checkout's code with the Python that starts it, generates its data, and needs no network.
The exit status is 0 if every check passed or was skipped, and 1 if one failed or timed out.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path

import yolore
from gpu_check.config import Config
from gpu_check.runner import CheckRunner
from gpu_check.suite import select_checks
from yolore.utils.hardware import count_available_cores


def _find_ultralytics_python() -> Path | None:
    python = Path(__file__).resolve().parents[2] / ".venv-ultralytics" / "bin" / "python"
    if python.exists():
        return python
    return Path(sys.executable) if importlib.util.find_spec("ultralytics") else None


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="for gpu-check.md and gpu-check.log")
    parser.add_argument("--seconds", type=float, default=460, help="the total timeout (default 460)")
    parser.add_argument("--device", default="cuda", help="cuda, or cuda:N")
    parser.add_argument(
        "--jobs", type=int, default=min(8, count_available_cores()), help="the number of concurrent checks"
    )
    parser.add_argument(
        "--ultralytics",
        "--peer",
        type=Path,
        default=_find_ultralytics_python(),
        help="a Python that has Ultralytics",
    )
    parser.add_argument("--only", default="", help="a regular expression for the names of the checks to run")
    parser.add_argument(
        "--rehearse", action="store_true", help="run on the CPU at minimal size, to test this script"
    )
    return parser.parse_args()


def main(start_time: float) -> int:
    """Run the checks and return the exit status. `start_time` is `time.monotonic()` before the imports."""
    arguments = _parse_arguments()
    config = Config(
        device="cpu" if arguments.rehearse else arguments.device,
        is_rehearsal=arguments.rehearse,
        ultralytics_python=arguments.ultralytics and arguments.ultralytics.absolute(),
        output_directory=arguments.out.absolute(),
        job_count=arguments.jobs,
        timeout_seconds=arguments.seconds,
    )
    config.output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="yolore-gpu-check-") as work_directory:
        os.chdir(work_directory)
        os.environ["YOLORE_CACHE"] = work_directory
        for command in "train", "extend", "distill", "scenario":
            getattr(yolore, command)  # Imported before the fork, so that the checks do not repeat it.
        has_passed = CheckRunner(select_checks(config, arguments.only), config).run_checks(start_time)
    seconds = time.monotonic() - start_time
    print(f"{'Passed' if has_passed else 'Did not pass'}, in {seconds:.0f} s. See {config.output_directory}")
    return 0 if has_passed else 1
