"""The tensors that describe a batch, which the host samples and the device renders."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_PADDING_BOX = 0, 0, 1, 1


class BatchSpec(NamedTuple):
    """All inputs of a step except the pixels. `Batch` documents the fields that it also has.

    R is the batch size B, or 2B with mixup. Rows B to 2B are then the overlaid images.
    """

    pixel_starts: Tensor
    """(R, 4) the offset of each tile's image in the image cache."""
    tile_sizes: Tensor
    """(R, 4, 2). See `augment.Transform` for this field and the next three."""
    mosaic_center: Tensor
    scale: Tensor
    colour: Tensor
    mixup_weight: Tensor
    """(B,) the weight of the overlaid image."""
    paste_starts: Tensor
    """(B, K). See `copy_paste.Pastes` for this field and the next two."""
    paste_sizes: Tensor
    paste_boxes: Tensor
    pasted_object_count: Tensor
    """() the number of valid `boxes` that are pasted."""
    boxes: Tensor
    labels: Tensor
    image_indices: Tensor
    is_valid: Tensor
    is_ignored: Tensor
    annotated: Tensor
    assumed_absent: Tensor
    """(B, 4, C) the part of `annotated` that comes from `TrainingData.assumed_absent`, not from labels."""
    is_replayed: Tensor
    is_mosaic_off: Tensor
    progress: Tensor
    sample_data: Tensor
    """(B, K) the row of `TrainingData.sample_data` for each image's main sample. It is empty without any."""

    def with_box_capacity(self, capacity: int) -> "BatchSpec":
        """Return a copy with `capacity` boxes, padded with boxes that are neither valid nor ignored."""
        padding = capacity - len(self.boxes)
        return self._replace(
            boxes=torch.cat([self.boxes, self.boxes.new_tensor(_PADDING_BOX).expand(padding, 4)]),
            labels=F.pad(self.labels, (0, padding)),
            image_indices=F.pad(self.image_indices, (0, padding)),
            is_valid=F.pad(self.is_valid, (0, padding)),
            is_ignored=F.pad(self.is_ignored, (0, padding)),
        )
