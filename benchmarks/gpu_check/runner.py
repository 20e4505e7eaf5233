"""Runs checks in forked processes, in dependency order and within a timeout, and tabulates the results."""

import json
import multiprocessing
import os
import re
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil
import torch

from gpu_check.config import Config
from yolore.utils.hardware import count_available_cores

FALLBACK_MARKER = "so training continues"
"""Occurs in every warning that training logs when it falls back to a slower execution mode."""
_EXECUTION_MODE_PREFIX = "Steps run in "
_MAX_TIMEOUT_FRACTION = 0.6
"""The fraction of the total timeout that one check may use, so that a hang does not block the others."""
_TABLE_FILE, _LOG_FILE = "gpu-check.md", "gpu-check.log"


class NotApplicableError(Exception):
    """The check does not apply to this machine, and is reported as skipped."""


@dataclass(frozen=True)
class Check:
    name: str
    function: Callable[[Config], str]
    """Returns the table's details, or raises. It runs in a separate process, in the temporary directory."""
    dependencies: tuple[str, ...] = ()
    """The names of the checks that must pass first."""
    is_exclusive: bool = False
    """Whether no other check may run concurrently, because this one is timed."""
    expects_fallback: bool = False
    """Whether training must log a fallback. If False, it must not."""


def require_true(condition: object, message: str) -> None:
    """Fail the current check with `message` unless `condition` is true."""
    if not condition:
        raise AssertionError(message)


def get_check_path(check_name: str | None = None, suffix: str = "") -> Path:
    """Return the run directory of `check_name`, by default the current check, or its file with `suffix`."""
    return Path(re.sub(r"\W+", "-", check_name or multiprocessing.current_process().name) + suffix)


def _run_in_subprocess(check: Check, config: Config) -> None:
    """Run `check`. Its output and result go to files, so that the output survives a crash."""
    log_path = get_check_path(suffix=".log")
    with log_path.open("w") as file:
        for descriptor in 1, 2:
            os.dup2(file.fileno(), descriptor)
    if not check.is_exclusive:
        torch.set_num_threads(max(1, count_available_cores() // config.job_count))
    try:
        details = check.function(config)
        lines = log_path.read_text(errors="replace").splitlines()
        fallbacks = [line for line in lines if FALLBACK_MARKER in line]
        message = fallbacks[0] if fallbacks else "expected a fallback, but none was logged"
        require_true(bool(fallbacks) == check.expects_fallback, message)
        modes = {
            line.removeprefix(_EXECUTION_MODE_PREFIX)
            for line in lines
            if line.startswith(_EXECUTION_MODE_PREFIX)
        }
        result = "passed", "; ".join([details, *sorted(modes)])
    except NotApplicableError as reason:
        result = "skipped", str(reason)
    except Exception as error:
        traceback.print_exc()
        result = "FAILED", f"{type(error).__name__}: {error}"
    get_check_path(suffix=".json").write_text(json.dumps(result))


class CheckRunner:
    """Starts each check when its dependencies have passed, and kills the running checks at the timeout."""

    def __init__(self, checks: Sequence[Check], config: Config) -> None:
        """Queue `checks` in their order, and start new result files in the output directory of `config`."""
        self._config = config
        self._pending_checks = list(checks)
        self._running_checks: dict[Check, tuple[BaseProcess, float]] = {}
        """The process and the start time of each running check."""
        self._status_by_name: dict[str, str] = {}
        for file_name in _TABLE_FILE, _LOG_FILE:
            (config.output_directory / file_name).write_text("")
        self._write_row("Check", "Outcome", "Seconds", "Details")
        self._write_row("---", "---", "---", "---")

    def _write_row(self, *cells: str) -> None:
        line = "| " + " | ".join(" ".join(cell.replace("|", "/").split())[:300] for cell in cells) + " |"
        print(line, flush=True)
        with (self._config.output_directory / _TABLE_FILE).open("a") as file:
            print(line, file=file)

    def _record_result(self, check: Check, status: str, details: str, seconds: float = 0) -> None:
        self._status_by_name[check.name] = status
        self._write_row(check.name, status, f"{seconds:.0f}", details)
        if (log_path := get_check_path(check.name, ".log")).exists():
            with (self._config.output_directory / _LOG_FILE).open("a") as file:
                print(f"===== {check.name} =====\n{log_path.read_text(errors='replace')}", file=file)

    def _has_capacity(self, check: Check) -> bool:
        if check.is_exclusive:
            return not self._running_checks and check is self._pending_checks[0]
        is_locked = any(other.is_exclusive for other in self._running_checks)
        return not is_locked and len(self._running_checks) < self._config.job_count

    def _start_ready_checks(self) -> None:
        for check in list(self._pending_checks):
            statuses = [self._status_by_name.get(name) for name in check.dependencies]
            if any(status not in (None, "passed") for status in statuses):
                self._pending_checks.remove(check)
                self._record_result(check, "NOT RUN", f"it depends on {' and '.join(check.dependencies)}")
            elif None not in statuses and self._has_capacity(check):
                self._pending_checks.remove(check)
                process = multiprocessing.get_context("fork").Process(
                    target=_run_in_subprocess, name=check.name, args=(check, self._config)
                )
                process.start()
                self._running_checks[check] = process, time.monotonic()

    def _collect_results(self, timeout_seconds: float) -> None:
        """Record the checks that have ended, and kill those that have run for `timeout_seconds`."""
        for check, (process, start_time) in list(self._running_checks.items()):
            seconds = time.monotonic() - start_time
            if process.is_alive():
                if seconds < timeout_seconds:
                    continue
                result = "STOPPED", "timed out"
                with suppress(psutil.NoSuchProcess):
                    for child in psutil.Process(process.pid).children(recursive=True):
                        child.kill()
                process.kill()
            elif process.exitcode == 0:
                result = json.loads(get_check_path(check.name, ".json").read_text())
            else:
                result = "FAILED", f"its process exited with status {process.exitcode}"
            process.join()
            del self._running_checks[check]
            self._record_result(check, *result, seconds)

    def run_checks(self, start_time: float) -> bool:
        """Return whether all checks passed or were skipped. The timeout counts from `start_time`."""
        deadline = start_time + self._config.timeout_seconds
        try:
            while (self._pending_checks or self._running_checks) and time.monotonic() < deadline:
                self._start_ready_checks()
                time.sleep(0.1)
                self._collect_results(_MAX_TIMEOUT_FRACTION * self._config.timeout_seconds)
        finally:
            self._collect_results(timeout_seconds=0)
        for check in self._pending_checks:
            self._record_result(check, "NOT RUN", "the timeout expired before it started")
        return set(self._status_by_name.values()) <= {"passed", "skipped"}
