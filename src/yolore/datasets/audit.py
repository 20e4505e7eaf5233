"""Checks that require decoding every image: corrupt files, duplicates, and leakage between splits."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched

from yolore.datasets.dataset import Dataset, Problem
from yolore.datasets.images import read_checked_image
from yolore.structures.samples import Sample
from yolore.utils.console import show_progress
from yolore.utils.errors import YoloreError
from yolore.utils.hardware import count_available_cores, prefetch_map

_CHUNK_SIZE = 32
"""The number of images in one thread task, which amortizes the scheduling overhead for small images."""


def _hash_image(sample: Sample) -> bytes | Problem:
    try:
        return hashlib.sha1(read_checked_image(sample.path).data).digest()
    except YoloreError as error:
        return Problem.from_image_error(sample.path, error)


def _hash_images(samples: Sequence[Sample]) -> Iterator[bytes | Problem]:
    chunks = batched(samples, _CHUNK_SIZE)
    for digests in prefetch_map(lambda chunk: list(map(_hash_image, chunk)), chunks, count_available_cores()):
        yield from digests


def audit_dataset(dataset: Dataset) -> Dataset:
    """Decode every image of `dataset`, and return a copy without the corrupt ones.

    Corrupt and duplicate images are added to the copy's `problems`.
    """
    problems = list(dataset.problems)
    splits: dict[str, list[Sample]] = {}
    first_occurrences: dict[bytes, tuple[str, Sample]] = {}
    for split, samples in dataset.splits.items():
        splits[split] = []
        pairs = zip(samples, _hash_images(samples), strict=True)
        for sample, digest in show_progress(pairs, f"Decoding {split}", len(samples)):
            if isinstance(digest, Problem):
                problems.append(digest)
                continue
            splits[split].append(sample)
            first_split, first_sample = first_occurrences.setdefault(digest, (split, sample))
            if first_split != split:
                detail = f"this {split} image is also in {first_split}, as {first_sample.path}"
                problems.append(Problem("duplicate across splits", str(sample.path), detail))
            elif first_sample.path != sample.path and first_sample.path.name == sample.path.name:
                problems.append(
                    Problem("repeated image", str(sample.path), f"it is a copy of {first_sample.path}")
                )
    return replace(dataset, splits=splits, problems=problems)
