"""Measurement of the networks' latency for one image."""

import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from yolore.inference.predictor import Predictor

_MIN_TIMING_SECONDS = 0.04
"""The minimum duration of one timing. On some systems the thread clock has a resolution of 16 ms."""
_MAX_ROUND_SECONDS = 0.5
"""Slower networks get fewer rounds, because each of their timings already has a low variance."""


def measure_latencies(predictors: Sequence[Predictor], round_count: int = 9) -> list[float]:
    """Return the seconds of one single-threaded forward pass of each of `predictors`.

    The calls are interleaved, and the result uses the median ratio between the predictors over at most
    `round_count` rounds. The ratios are therefore stable even if the machine's speed drifts.
    """
    with ExitStack() as stack:
        timers = [stack.enter_context(predictor.open_forward_timer()) for predictor in predictors]

        def time_all() -> list[float]:
            return [timer() for timer in timers]

        time_all()  # Warm-up: the first call initialises the kernels.
        first_times = time_all()
        round_count = min(round_count, int(round_count * _MAX_ROUND_SECONDS / max(sum(first_times), 1e-6)))
        if not round_count:
            return first_times
        call_count = math.ceil(_MIN_TIMING_SECONDS / max(statistics.fmean(first_times), 1e-3))
        all_times = np.array([[time_all() for _ in range(call_count)] for _ in range(round_count)])
    times = all_times.mean(1).clip(min=1e-6)
    return (statistics.median(times[:, 0]) * np.median(times / times[:, :1], 0)).tolist()
