"""Teachers whose network runs inside the training step."""

import math
from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from yolore.models.detector import Detector
from yolore.models.fusion import fuse_conv_bn
from yolore.models.network import Network
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.tensors import Batch, HeadOutputs
from yolore.teachers.grid_alignment import rescale_outputs

_MAX_SCALE_FACTOR = 4


class OnlineTeacher(nn.Module):
    """A target source that runs a fused copy of `network` on the augmented images."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = fuse_conv_bn(network)

    def forward(self, batch: Batch) -> HeadOutputs:
        """Return the network's outputs on the images of `batch`."""
        return self.forward_images(batch.images)

    def forward_images(self, images: Tensor) -> HeadOutputs:
        """Return the network's outputs on the (B, 3, H, W) `images`."""
        return self.network(images)


class RescaledTeacher(OnlineTeacher):
    """An online teacher whose `network` runs at `imgsz`, so that objects have the size it was trained on."""

    def __init__(self, network: Network, imgsz: int) -> None:
        super().__init__(network)
        self.imgsz = imgsz

    def forward_images(self, images: Tensor) -> HeadOutputs:
        """Resize the square `images` to `imgsz`, and return the outputs in their original coordinates."""
        student_imgsz = images.shape[-1]
        if student_imgsz == self.imgsz:
            return self.network(images)
        resized = F.interpolate(images, self.imgsz, mode="bilinear", antialias=self.imgsz < student_imgsz)
        return rescale_outputs(self.network(resized), self.imgsz, student_imgsz)


def compute_teacher_imgsz(preprocessing: Preprocessing, student_imgsz: int) -> int:
    """Return the input size of a teacher's `preprocessing`, clamped to a factor of 4 from `student_imgsz`."""
    imgsz = min(
        max(preprocessing.imgsz, student_imgsz / _MAX_SCALE_FACTOR), student_imgsz * _MAX_SCALE_FACTOR
    )
    return math.ceil(imgsz / preprocessing.stride) * preprocessing.stride


def get_teacher_networks(detector: Detector, classes: Sequence[str]) -> list[Network]:
    """Return a fused network for each head of `detector` that has one of `classes`."""
    fused = fuse_conv_bn(detector)
    return [
        fused.build_network(index)
        for index, names in enumerate(detector.names_by_head)
        if not set(names).isdisjoint(classes)
    ]
