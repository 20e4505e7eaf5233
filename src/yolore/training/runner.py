"""The interface through which a pipeline trains its stages and writes its files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from yolore.models.detector import Detector
from yolore.training.session import StageResult
from yolore.training.stage import Stage
from yolore.utils import distributed
from yolore.utils.files import write_json

METHOD_FILE = "method.json"


class StageRunner(Protocol):
    """A run, which owns the device, the loggers and the output directory."""

    @property
    def output_directory(self) -> Path:
        """The run directory. It is created on first use."""

    def train(self, stage: Stage, protocol: str) -> StageResult:
        """Train `stage` in its subdirectory, and validate it under the AP `protocol`."""

    def save_model(self, detector: Detector, subdirectory: str = "") -> None:
        """Write `detector` as the model file in `subdirectory` of the run directory."""


def write_method_file(directory: Path, settings: Mapping[str, object]) -> None:
    """Write a method's resolved `settings` into the run `directory`. All ranks must call this."""
    distributed.run_on_main_rank(lambda: write_json(directory / METHOD_FILE, settings))
