"""The automatic compile level."""

import pytest
import torch

from yolore.training.config import TrainConfig
from yolore.training.execution.step_executor import select_compile_level


@pytest.mark.parametrize(
    ("device", "step_count", "expected"),
    [("cuda", 10**3, "none"), ("cuda", 5 * 10**4, "losses"), ("cuda", 10**6, "all"), ("cpu", 10**6, "none")],
)
def test_compile_level_depends_on_device_and_run_length(device, step_count, expected):
    assert select_compile_level(TrainConfig(), step_count, 640, torch.device(device)) == expected
