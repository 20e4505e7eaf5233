"""Teachers whose outputs are computed once for each unaugmented image and stored in the cache directory."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from yolore.models.network import Network
from yolore.structures.boxes import from_side_distances, to_side_distances
from yolore.structures.preprocessing import Preprocessing
from yolore.structures.samples import Array, Sample
from yolore.structures.tensors import Batch, Grid, HeadOutputs, make_anchor_points
from yolore.training.data.augment import NO_AUGMENTATION
from yolore.training.data.sampler import MosaicBatchSampler
from yolore.utils import distributed
from yolore.utils.console import log, show_progress
from yolore.utils.files import atomic_write, get_cache_directory, require_disk_space
from yolore.utils.hardware import count_available_cores, prefetch_map

_FORMAT_VERSION = 2
_BATCH_SIZE = 8


def _pack_outputs(outputs: HeadOutputs) -> Tensor:
    """Return `outputs` as (B, A * values) in float16. `CachedTeacher` describes an anchor's values."""
    parts = [to_side_distances(outputs.boxes, outputs.points) / outputs.strides, outputs.logits]
    if outputs.objectness is not None:
        parts += [outputs.objectness, outputs.regression]
    return torch.cat(parts, -1).flatten(1).half()


@dataclass(frozen=True)
class CachedTeacher:
    """A target source that reads its columns of `Batch.sample_data`.

    Each anchor has the four distances to its box's sides, in strides, and the class logits. A head with
    objectness adds that logit and its four box outputs. Box distributions are not stored, because they are 16
    times as large.
    """

    start_column: int
    grids: tuple[Grid, ...]
    class_count: int
    has_objectness: bool

    @property
    def end_column(self) -> int:
        """The exclusive end of this teacher's columns."""
        value_count = 4 + self.class_count + (5 if self.has_objectness else 0)
        return self.start_column + value_count * sum(grid.height * grid.width for grid in self.grids)

    def __call__(self, batch: Batch) -> HeadOutputs:
        """Unpack the stored outputs for the images of `batch`."""
        points, strides = make_anchor_points(self.grids, batch.images.device)
        columns = batch.sample_data[:, self.start_column : self.end_column]
        values = columns.float().unflatten(1, (len(points), -1))
        distances, logits, extra = values.tensor_split([4, 4 + self.class_count], -1)
        outputs = HeadOutputs(
            logits=logits,
            regression=distances,
            box_coding="distance",
            boxes=from_side_distances(distances * strides, points),
            grids=self.grids,
            points=points,
            strides=strides,
        )
        if self.has_objectness:
            return replace(outputs, objectness=extra[..., :1], regression=extra[..., 1:], box_coding="offset")
        return outputs


def _hash_image(sample: Sample) -> bytes:
    try:
        return hashlib.sha256(sample.path.read_bytes()).digest()
    except OSError:  # The image cache reports and skips an unreadable image.
        return b"unreadable"


def _compute_cache_key(
    networks: Sequence[Network], samples: Sequence[Sample], preprocessing: Preprocessing
) -> str:
    """Hash the weights of `networks`, the files of `samples` and `preprocessing`."""
    crops = [(sample.crop_origin, sample.size) for sample in samples]
    digest = hashlib.sha256(repr((_FORMAT_VERSION, preprocessing, crops)).encode())
    for network in networks:
        graphs = [graph for graph in (network.body.trunk, network.body.branch) if graph is not None]
        descriptions = [network.head.to_description(), *(graph.to_description() for graph in graphs)]
        digest.update(repr(descriptions).encode())
        for tensor in network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
    for image_digest in prefetch_map(_hash_image, samples, count_available_cores()):
        digest.update(image_digest)
    return digest.hexdigest()[:32]


@torch.no_grad()
def _write_cache(
    path: Path,
    shape: tuple[int, int],
    networks: Sequence[Network],
    samples: Sequence[Sample],
    preprocessing: Preprocessing,
    device: torch.device,
) -> None:
    byte_count = 2 * math.prod(shape)
    log(f"The teachers' outputs take {byte_count / 1e6:,.1f} MB in {path}")
    require_disk_space(path.parent, byte_count, "the cache of teacher outputs")
    sampler = MosaicBatchSampler(samples, None, (), _BATCH_SIZE, preprocessing, NO_AUGMENTATION, (0,), device)
    step_count = math.ceil(len(sampler.new_image_indices) / _BATCH_SIZE)
    image_indices = np.resize(sampler.new_image_indices, (step_count, _BATCH_SIZE))
    with atomic_write(path) as temporary_path:
        rows = np.lib.format.open_memmap(temporary_path, "w+", np.float16, shape)
        for step in show_progress(range(step_count), "Running the teachers", step_count):
            images = sampler.render_batch(image_indices, step).images
            packed = [_pack_outputs(network.to(device)(images)) for network in networks]
            rows[image_indices[step]] = torch.cat(packed, -1).cpu().numpy()
        rows.flush()
        del rows


def load_teacher_cache(
    networks: Sequence[Network], samples: Sequence[Sample], preprocessing: Preprocessing, device: torch.device
) -> tuple[Array, list[CachedTeacher]]:
    """Return the memory-mapped (images, values) cache and a reader for each network. A missing one is built.

    Args:
        networks: The teacher heads, each with the layers that feed it.
        samples: The images, which get one row each.
        preprocessing: The student's preprocessing.
        device: The device that runs `networks` if the cache does not exist.
    """
    imgsz = preprocessing.imgsz
    teachers = []
    column_count = 0
    for network in networks:
        head = network.head
        grids = tuple(Grid(stride, imgsz // stride, imgsz // stride) for stride in head.strides)
        teachers.append(CachedTeacher(column_count, grids, head.class_count, head.has_objectness))
        column_count = teachers[-1].end_column
    path = get_cache_directory("teachers") / f"{_compute_cache_key(networks, samples, preprocessing)}.npy"
    shape = len(samples), column_count
    distributed.run_on_main_rank(
        lambda: path.exists() or _write_cache(path, shape, networks, samples, preprocessing, device)
    )
    return np.load(path, mmap_mode="r"), teachers
