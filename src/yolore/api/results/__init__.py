"""The result classes of the commands. Each is a dictionary with the keys that `--json` prints.

The field docstrings are user documentation: `scripts/generate-reference` copies them to docs/reference.
"""

from yolore.api.results.datasets import CheckResult, LabelResult
from yolore.api.results.export import ExportResult
from yolore.api.results.extension import ExtendResult
from yolore.api.results.inference import ValResult
from yolore.api.results.training import DemoResult, DistillResult, RunResult, ScenarioResult, TrainResult
from yolore.inference.summary import PredictSummary

__all__ = [
    "CheckResult",
    "DemoResult",
    "DistillResult",
    "ExportResult",
    "ExtendResult",
    "LabelResult",
    "PredictSummary",
    "RunResult",
    "ScenarioResult",
    "TrainResult",
    "ValResult",
]
