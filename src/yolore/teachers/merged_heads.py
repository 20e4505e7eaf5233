"""A detector with branches as a single teacher, for a student that has one head for all classes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from yolore.models.detector import Detector
from yolore.models.fusion import fuse_conv_bn
from yolore.structures.tensors import Batch, HeadOutputs, compute_product_logit


def merge_heads(heads: Sequence[HeadOutputs]) -> HeadOutputs:
    """Merge the outputs of `heads` that have the same strides. The first provides level order and features.

    Each anchor takes the box of the head with the highest score. A head's scores are multiplied by 1 - the
    highest score of the later heads: those were trained on objects that an earlier head can only misclassify
    as one of its own classes.
    """
    heads = [head.select_strides(heads[0].level_strides) for head in heads]
    logits = [head.score_logits for head in heads]
    max_logits = torch.stack([each.amax(-1, keepdim=True) for each in logits])
    best_head_indices = max_logits.argmax(0, keepdim=True)

    def gather_best_head(values: list[Tensor]) -> Tensor:
        return torch.stack(values).take_along_dim(best_head_indices, 0)[0]

    for index in range(len(heads) - 1):
        max_later_logits = max_logits[index + 1 :].amax(0)
        logits[index] = compute_product_logit(logits[index], -max_later_logits)
    one_to_one = [head.one_to_one for head in heads if head.one_to_one]
    return replace(
        heads[0],
        logits=torch.cat(logits, -1),
        objectness=None,
        regression=gather_best_head([head.regression for head in heads]),
        boxes=gather_best_head([head.boxes for head in heads]),
        one_to_one=merge_heads(one_to_one) if one_to_one else None,
    )


class MergedHeadsTeacher(nn.Module):
    """A source of teacher outputs for all classes of `detector`. It runs the trunk once per batch."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = fuse_conv_bn(detector)

    def forward(self, batch: Batch) -> HeadOutputs:
        """Return the merged outputs of all heads on the images of `batch`."""
        features = self.detector.compute_features(batch.images)
        return merge_heads([head(maps) for head, maps in zip(self.detector.heads, features, strict=True)])
