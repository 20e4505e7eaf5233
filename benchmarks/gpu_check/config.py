"""The settings of a run of `scripts/gpu-check`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workload:
    """The sizes of the checks. The `timing_` fields apply to the throughput checks."""

    imgsz: int = 128
    image_count: int = 256
    epochs: int = 30
    min_map50: float = 0.5
    timing_imgsz: int = 640
    timing_image_count: int = 1024
    timing_batch_sizes: tuple[int, int] = (8, 64)


REHEARSAL_WORKLOAD = Workload(
    imgsz=64,
    image_count=16,
    epochs=2,
    min_map50=0,
    timing_imgsz=64,
    timing_image_count=8,
    timing_batch_sizes=(2, 4),
)


@dataclass(frozen=True)
class Config:
    """The parsed command line. Paths are absolute, because the checks run in a temporary directory."""

    device: str
    is_rehearsal: bool
    ultralytics_python: Path | None
    output_directory: Path
    job_count: int
    """The maximum number of concurrent checks."""
    timeout_seconds: float

    @property
    def workload(self) -> Workload:
        return REHEARSAL_WORKLOAD if self.is_rehearsal else Workload()
