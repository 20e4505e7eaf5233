"""Selection of a batch size that fits the device's memory."""

import copy

import torch
from torch import Tensor

from yolore.models.detector import Detector
from yolore.utils import distributed
from yolore.utils.hardware import get_host_memory

_ACTIVATION_MEMORY_FRACTION = 0.5
"""The remainder is for images, teachers, weights and the temporary tensors of the backward pass."""


def measure_bytes_per_image(detector: Detector) -> float:
    """Return the fp32 activation bytes that `detector` saves per image, extrapolated from a small image."""
    network = copy.deepcopy(detector).build_network(-1)
    weight_addresses = {parameter.untyped_storage().data_ptr() for parameter in network.parameters()}
    size_by_address = {}

    def record_size(tensor: Tensor) -> Tensor:
        size_by_address[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    probe_size = 2 * detector.preprocessing.stride
    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        network.train()(torch.zeros(2, 3, probe_size, probe_size))
    probe_bytes = (
        sum(size for address, size in size_by_address.items() if address not in weight_addresses) / 2
    )
    return probe_bytes * (detector.preprocessing.imgsz / probe_size) ** 2


def find_max_batch_size(detector: Detector, device: torch.device, requested_size: int) -> int:
    """Halve `requested_size`, which is per rank, until `detector` fits `device`. Return the sum over ranks.

    The limit is based on total memory rather than free memory, so that a resumed run gets the same size.
    """
    is_cuda = device.type == "cuda"
    total_bytes = torch.cuda.get_device_properties(device).total_memory if is_cuda else get_host_memory()
    bytes_per_image = measure_bytes_per_image(detector)
    batch_size = requested_size
    while batch_size > 2 and batch_size * bytes_per_image > _ACTIVATION_MEMORY_FRACTION * total_bytes:
        batch_size = max(2, batch_size // 2)
    return distributed.run_on_main_rank(lambda: batch_size) * distributed.get_world_size()
