"""Linear interpolation between two sets of weights of one module."""

from collections.abc import Mapping

from torch import Tensor, nn


def interpolate_weights(
    module: nn.Module, start_state: Mapping[str, Tensor], end_state: Mapping[str, Tensor], fraction: float
) -> None:
    """Set each floating-point tensor of `module` that both states contain to `start.lerp(end, fraction)`.

    Buffers such as BatchNorm statistics are interpolated too. All other tensors keep their values.

    Args:
        module: The module to update in place.
        start_state: The state dict at a `fraction` of 0. It may be `module.state_dict()` itself.
        end_state: The state dict at a `fraction` of 1, on the device of `start_state`.
        fraction: The weight of `end_state`.
    """
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and name in start_state and name in end_state:
            tensor.copy_(start_state[name].lerp(end_state[name], fraction))
