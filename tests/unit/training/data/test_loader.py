"""The batch loader's box capacity and its checks of the batch size."""

import pytest
import torch
from support.helpers import CPU
from support.sampling import COLOUR_CLASSES

from yolore import YoloreError
from yolore.structures.preprocessing import Preprocessing
from yolore.training.config import TrainConfig
from yolore.training.data.loader import BatchLoader
from yolore.training.data.training_data import Replay, TrainingData


def test_fixed_shapes_grow_the_box_capacity_and_drop_no_box(colour_samples):
    loader = BatchLoader(
        COLOUR_CLASSES, TrainingData(colour_samples[:16]), TrainConfig(2, 4), Preprocessing(64), CPU
    )
    exact_specs = [spec for spec, _ in loader.iterate_epoch(0)]
    loader.uses_fixed_shapes, loader.box_capacity = True, 1
    padded_specs = [spec for spec, _ in loader.iterate_epoch(0)]
    assert len({tuple(field.shape for field in spec) for spec in padded_specs}) == 1
    for exact, padded in zip(exact_specs, padded_specs, strict=True):
        assert torch.equal(exact.boxes, padded.boxes[padded.is_valid])


def test_replay_with_a_batch_of_one_is_rejected(colour_samples):
    data = TrainingData(colour_samples[:1], Replay(colour_samples[1:2], "mixed"))
    with pytest.raises(YoloreError, match="batch= must be at least 2"):
        BatchLoader(COLOUR_CLASSES, data, TrainConfig(1, 1), Preprocessing(64), CPU)
