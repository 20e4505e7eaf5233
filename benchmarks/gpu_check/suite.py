"""The list of checks and their dependencies."""

import re
import sys
from functools import partial

from gpu_check import correctness
from gpu_check.config import Config
from gpu_check.correctness import (
    BASELINE_CHECK,
    check_baseline_variant,
    check_distill,
    check_extend,
    check_train,
)
from gpu_check.runner import Check, get_check_path
from gpu_check.throughput import check_compilation, time_ultralytics, time_yolore, write_timing_dataset
from yolore.continual.planning import CONTINUAL_METHODS
from yolore.utils.hardware import count_available_cores

_COMPILE_CHECK = "compile the networks"
_AFTER_DATA, _AFTER_TIMING_DATA = ("device", "data"), ("device", "timing data")
_AFTER_BASELINE = (BASELINE_CHECK,)


def _select_compile_level(config: Config, level: str) -> str:
    """Return `level`, or `none` in a rehearsal, since compiling for a CPU takes minutes."""
    return "none" if config.is_rehearsal else level


def _list_concurrent_checks(config: Config) -> list[Check]:
    compile_options = {
        "batch": config.workload.timing_batch_sizes[0],
        "compile": _select_compile_level(config, "all"),
    }
    yolox_check = "train yolox-nano-vit"
    return [
        Check("device", correctness.describe_device),
        Check("data", correctness.write_datasets),
        Check("timing data", write_timing_dataset),
        Check(BASELINE_CHECK, partial(check_train, model="yolov8n"), _AFTER_DATA),
        # It also fills the compiler's cache for the throughput check, while the other checks run.
        Check(_COMPILE_CHECK, partial(check_compilation, **compile_options), _AFTER_TIMING_DATA),
        *(
            Check(f"train {model}", partial(check_train, model=model), _AFTER_DATA)
            for model in ("yolo11n", "yolo26n", "yolox-nano-vit")
        ),
        Check("eager against the graph", correctness.check_eager_execution, _AFTER_BASELINE),
        Check("fp16 against bf16", correctness.check_other_precision, _AFTER_BASELINE),
        Check(
            "compiled losses against eager ones",
            partial(check_baseline_variant, compile=_select_compile_level(config, "losses")),
            _AFTER_BASELINE,
        ),
        Check("extend, no old images", partial(check_extend, method=None, old_data=()), _AFTER_BASELINE),
        Check("distill", check_distill, _AFTER_BASELINE),
        Check("distill in fp16", partial(check_distill, precision="fp16"), _AFTER_BASELINE),
        Check("scenario", correctness.check_scenario, _AFTER_DATA),
        Check(
            "eager after a failed capture",
            correctness.check_failed_capture,
            _AFTER_BASELINE,
            expects_fallback=True,
        ),
        *(
            Check(f"extend, {method}", partial(check_extend, method=method), _AFTER_BASELINE)
            for method in CONTINUAL_METHODS
        ),
        Check("distill offline", partial(check_distill, offline=True), _AFTER_BASELINE),
        Check(
            "distill, yolox-kd",
            partial(check_distill, teacher=get_check_path(yolox_check), method="yolox-kd"),
            (yolox_check,),
        ),
        Check("resume", correctness.check_resume, _AFTER_BASELINE),
        Check("images in host memory", correctness.check_host_image_cache, _AFTER_BASELINE),
        Check("two GPUs", correctness.check_two_gpus, _AFTER_BASELINE),
    ]


def _list_throughput_checks(config: Config) -> list[Check]:
    small_batch, large_batch = config.workload.timing_batch_sizes
    default_check = f"time Ultralytics' defaults, batch {small_batch}"
    tuned_check = f"time Ultralytics tuned, batch {large_batch}"
    graph_check = f"time the graph alone, batch {small_batch}"
    default_baseline = {"Ultralytics' defaults": default_check}
    tuned_options = {"cache": "ram", "workers": count_available_cores(), "deterministic": False}
    make_check = partial(Check, dependencies=_AFTER_TIMING_DATA, is_exclusive=True)
    time_small_batch = partial(time_yolore, batch=small_batch)
    return [
        make_check(default_check, partial(time_ultralytics, batch=small_batch)),
        make_check(graph_check, partial(time_small_batch, baselines=default_baseline)),
        make_check(
            f"time all compiled, batch {small_batch}",
            partial(
                time_small_batch, baselines=default_baseline, compile=_select_compile_level(config, "all")
            ),
            dependencies=(_COMPILE_CHECK,),
        ),
        make_check(
            f"time with a teacher, batch {small_batch}",
            partial(
                time_small_batch, baselines={"without": graph_check}, teacher=get_check_path(BASELINE_CHECK)
            ),
            dependencies=(*_AFTER_TIMING_DATA, BASELINE_CHECK),
        ),
        make_check(
            f"time with Muon, batch {small_batch}",
            partial(time_small_batch, baselines={"SGD": graph_check}, optimizer="muon"),
        ),
        make_check(tuned_check, partial(time_ultralytics, batch=large_batch, **tuned_options)),
        make_check(
            f"time the graph alone, batch {large_batch}",
            partial(time_yolore, batch=large_batch, baselines={"Ultralytics tuned": tuned_check}),
        ),
    ]


def select_checks(config: Config, pattern: str) -> list[Check]:
    """Return the checks for `config` whose names match the regex `pattern`, and their dependencies.

    They are in start order, most important first. Exits if no name matches.
    """
    checks = _list_concurrent_checks(config) + _list_throughput_checks(config)
    names = {check.name for check in checks if re.search(pattern, check.name)}
    if not names:
        sys.exit(f"--only matches none of: {'; '.join(check.name for check in checks)}")
    for check in reversed(checks):
        if check.name in names:
            names.update(check.dependencies)
    return [check for check in checks if check.name in names]
