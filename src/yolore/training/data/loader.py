"""This rank's batch specifications, prepared a few steps ahead of the device."""

import math
from collections.abc import Iterator, Sequence

import torch

from yolore.structures.preprocessing import Preprocessing
from yolore.training.config import TrainConfig
from yolore.training.data.batch_spec import BatchSpec
from yolore.training.data.image_cache import Upload
from yolore.training.data.sampler import MosaicBatchSampler
from yolore.training.data.training_data import TrainingData
from yolore.utils import distributed
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.hardware import prefetch_map


class BatchLoader:
    """Runs a `MosaicBatchSampler` on this rank's shard of the data, in a background thread."""

    def __init__(
        self,
        classes: Sequence[str],
        data: TrainingData,
        config: TrainConfig,
        preprocessing: Preprocessing,
        device: torch.device,
    ) -> None:
        """Decode the images. Raises `YoloreError` if the batch cannot be divided among the ranks.

        Args:
            classes: The class names, in the order of the labels.
            data: The samples of all ranks.
            config: Provides the batch size, the augmentation, the seed and the run's length.
            preprocessing: The student's input size and scaling.
            device: The device of this rank.
        """
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        rank_batch_size, remainder = divmod(config.batch_size, world_size)
        if remainder or len(data.samples) < world_size:
            raise YoloreError(
                f"{format_option('batch', config.batch_size)} and the {len(data.samples)} training images "
                f"must divide among {world_size} ranks"
            )
        if data.replay and rank_batch_size < 2:
            raise YoloreError(
                f"replayed images are part of each batch, so {format_option('batch')} must be at least 2 for "
                "each rank"
            )
        self._config = config
        self._device = device
        self._sample_data = None if data.sample_data is None else data.sample_data[rank::world_size]
        self.steps_per_epoch = data.count_steps_per_epoch(config.batch_size)
        self.uses_fixed_shapes = device.type != "cpu"
        """Whether the boxes are padded to `box_capacity`, as CUDA graphs and compiled code require."""
        self.box_capacity = 0
        self.sampler = MosaicBatchSampler(
            distributed.get_shard(data.samples),
            data.replay,
            classes,
            rank_batch_size,
            preprocessing,
            config.augmentation,
            (config.seed, rank),
            device,
            data.assumed_absent,
            data.pasted_classes,
        )

    def iterate_epoch(self, epoch_index: int) -> Iterator[tuple[BatchSpec, Upload | None]]:
        """Yield each step's specification for `epoch_index` (from 0), and the upload to apply before it."""
        order = self.sampler.sample_epoch_order(epoch_index, self.steps_per_epoch)

        def prepare_step(step_index: int) -> tuple[BatchSpec, Upload | None]:
            if self._device.type == "cuda":  # A new thread starts on GPU 0, whatever the rank.
                torch.cuda.set_device(self._device)
            progress = (epoch_index + step_index / self.steps_per_epoch) / self._config.epochs
            is_mosaic_off = progress >= 1 - self._config.close_mosaic
            spec, upload = self.sampler.sample_batch_spec(
                order, epoch_index, step_index, is_mosaic_off, self._sample_data, progress
            )
            return self._pin_memory(spec), upload

        for spec, upload in prefetch_map(prepare_step, range(self.steps_per_epoch), worker_count=1, depth=4):
            yield self._pin_memory(spec.with_box_capacity(self._reserve_boxes(len(spec.boxes)))), upload

    def _reserve_boxes(self, box_count: int) -> int:
        """Return the length of the box axis, which grows to hold `box_count`, so that no box is dropped.

        A new length needs a new CUDA graph, which under NCCL all ranks must capture together, so all grow.
        """
        if not self.uses_fixed_shapes:
            return max(box_count, 1)
        max_count = distributed.all_reduce_max(box_count)
        if max_count >= self.box_capacity:
            self.box_capacity = 2 ** math.ceil(math.log2(2 * max_count + 64))
        return self.box_capacity

    def _pin_memory(self, spec: BatchSpec) -> BatchSpec:
        """Pin the fields of `spec` on CUDA. A field that is already pinned is not copied again."""
        return BatchSpec(*(field.pin_memory() for field in spec)) if self._device.type == "cuda" else spec
