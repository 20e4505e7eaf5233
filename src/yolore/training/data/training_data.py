"""The images of a stage: new samples, replayed samples and the assumptions about their labels."""

import math
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Literal, NamedTuple, Self

from yolore.datasets.crops import crop_samples
from yolore.structures.samples import Array, Sample


@dataclass(frozen=True)
class Replay:
    """Old images, which fill a part of every batch."""

    samples: Sequence[Sample]
    style: Literal["plain", "apart", "mixed"]
    """`plain`: unaugmented. `apart`: in mosaics of old images only. `mixed`: in mosaics with new images."""
    fraction: float = 0.5
    """The requested fraction of a batch."""

    def count_rows(self, batch_size: int) -> int:
        """Return the number of replayed images in a batch: at least 1, and at most half of `batch_size`."""
        return max(1, min(round(self.fraction * batch_size), batch_size // 2))


class AbsentClasses(NamedTuple):
    """The classes that count as background even in images that are not labelled for them."""

    in_new_images: Collection[str] = ()
    in_replay: Collection[str] = ()


@dataclass(frozen=True)
class TrainingData:
    """What a `BatchLoader` draws batches from."""

    samples: Sequence[Sample]
    """An epoch is one pass over these."""
    replay: Replay | None = None
    _: KW_ONLY
    assumed_absent: AbsentClasses = field(default_factory=AbsentClasses)
    pasted_classes: Collection[str] | None = None
    """The classes whose objects copy-paste uses. None selects all of the student's."""
    sample_data: Array | None = None
    """(len(samples), K) arbitrary values, for data without `replay`. See `BatchSpec.sample_data`."""

    def crop_to_tiles(self, tile_size: int | None) -> Self:
        """Return this data as overlapping crops of `tile_size` pixels, or uncropped if that is None."""
        replay = self.replay and replace(self.replay, samples=crop_samples(self.replay.samples, tile_size))
        return replace(self, samples=crop_samples(self.samples, tile_size), replay=replay)

    def count_steps_per_epoch(self, batch_size: int) -> int:
        """Return the number of batches of `batch_size` images, including replay, that cover `samples`."""
        new_row_count = batch_size - self.replay.count_rows(batch_size) if self.replay else batch_size
        return math.ceil(len(self.samples) / max(new_row_count, 1))
