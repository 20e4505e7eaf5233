"""The comparison of two steps' effects."""

import torch

from yolore.training.execution.step_verification import describe_mismatch


def test_missing_gradient_is_detected_despite_large_noise():
    expected, noisy, other = ({"gradients": torch.randn(1000)} for _ in range(3))
    assert describe_mismatch(other, expected, noisy) is None
    assert (
        describe_mismatch({"gradients": torch.zeros(1000)}, expected, noisy) == "its gradients differ by 100%"
    )
