"""The scores of a continual-learning benchmark, from the metrics after each task."""

import statistics
from collections.abc import Sequence
from typing import Any

from yolore.evaluation.metrics import Metrics
from yolore.evaluation.scoring import compute_mean_ap


def _average_scores(scores: Sequence[float | None]) -> float | None:
    available = [score for score in scores if score is not None]
    return statistics.fmean(available) if available else None


def summarize_history(split: Sequence[Sequence[str]], history: Sequence[Metrics]) -> dict[str, Any]:
    """The scores of one run, from the classes of each task in `split` and the metrics in `history`.

    As in the paper, they are mAP50 under a VOC protocol and mAP50-95 under COCO's.
    """
    key = "ap" if history[0].protocol == "coco" else "ap50"
    learned = [[name for task in split[: index + 1] for name in task] for index in range(len(split))]
    later_indices = range(1, len(split))
    return {
        "old": compute_mean_ap(history[-1], split[0], key),
        "new": compute_mean_ap(history[-1], learned[-1][len(split[0]) :], key),
        "all": compute_mean_ap(history[-1], learned[-1], key),
        "old_by_task": _average_scores(
            [compute_mean_ap(history[i], learned[i - 1], key) for i in later_indices]
        ),
        "new_by_task": _average_scores([compute_mean_ap(history[i], split[i], key) for i in later_indices]),
        "curve": [
            compute_mean_ap(metrics, classes, key) for metrics, classes in zip(history, learned, strict=True)
        ],
        "forgetting": {
            name: metrics.classes[name][key] - history[-1].classes[name][key]
            for classes, metrics in zip(split[:-1], history, strict=False)
            for name in classes
            if name in metrics.classes
        },
    }


def average_over_seeds(summaries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The mean of the `summaries` of several seeds, and the standard deviation of `all`."""
    return {
        **{
            key: _average_scores([summary[key] for summary in summaries])
            for key in ("old", "new", "all", "old_by_task", "new_by_task")
        },
        "all_deviation": statistics.stdev(summary["all"] for summary in summaries) if summaries[1:] else None,
        "curve": [
            _average_scores(points)
            for points in zip(*(summary["curve"] for summary in summaries), strict=True)
        ],
        "forgetting": {
            name: _average_scores([summary["forgetting"][name] for summary in summaries])
            for name in summaries[0]["forgetting"]
        },
    }
