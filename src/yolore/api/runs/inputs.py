"""The record of a run's models and images, against which a resumed run checks its inputs."""

import functools
import gzip
import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch

from yolore.api.model import Model, load
from yolore.api.options.common import PathArgument, as_list
from yolore.api.options.training import TrainingOptions
from yolore.datasets.dataset import Dataset
from yolore.datasets.readable import filter_readable
from yolore.formats import sources
from yolore.inference.onnx_runtime import is_onnx
from yolore.models.families import get_families_by_model_name
from yolore.structures.samples import Sample, make_objects
from yolore.utils.errors import YoloreError, format_option
from yolore.utils.files import atomic_write
from yolore.utils.privacy import is_url

INPUTS_FILE_NAME = "inputs.jsonl.gz"
"""A header line with the model digests and each data set's classes, then one line for each image."""
_MODEL_OPTIONS = "model", "weights", "teacher", "backbone"


def _hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _hash_model(model: Model) -> str:
    """Hash `model`. A checkpoint is hashed by its loaded content, so saving it again changes nothing."""
    if sources.is_hub_model(model):
        config = sources.locate_model_file(f"{os.fspath(model).rstrip('/')}/config.json")
        return _hash_files([config, *sorted(config.parent.glob("*.safetensors"))])
    if model.is_inference_only:
        return _hash_files([model.path])
    detector = model.detector
    digest = hashlib.sha256(repr((list(detector.names), detector.preprocessing)).encode())
    for _, tensor in sorted(detector.state_dict().items()):
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _load_and_hash(source: PathArgument, option_name: str) -> tuple[PathArgument, str | None]:
    """Return `source`, loaded if possible, and its digest. An architecture or a missing file has none."""
    if not isinstance(source, Model):
        text = os.fspath(source)
        is_remote = is_url(text) or text in sources.OFFICIAL_WEIGHTS
        # Unlike `Path`, these accept any string.
        is_local = os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111
        if text in get_families_by_model_name() or not (is_remote or is_local):
            return source, None
        if option_name == "backbone":  # A classifier, which `load` rejects.
            return source, _hash_files([Path(text).expanduser()]) if Path(text).is_file() else None
        # The command loads an ONNX file itself, because decoding its output depends on `names`.
        if not sources.is_hub_model(source) and is_onnx(path := sources.locate_model_file(source)):
            return source, _hash_files([path])
        source = load(source)
    return source, _hash_model(source)


class _SampleSerializer:
    """Serialises samples to JSON values, with the symbolic links in their directories resolved."""

    def __init__(self) -> None:
        self._resolve = functools.cache(Path.resolve)

    def serialize_sample(self, sample: Sample) -> dict[str, Any]:
        """Return the path, size and labels of `sample`."""
        return {
            "path": str(self._resolve(sample.path.parent) / sample.path.name),
            "size": [int(length) for length in sample.size],
            **{column: sample.objects[column].tolist() for column in ("box", "name", "kind")},
        }

    def get_key(self, sample: Sample) -> str:
        """Return a key that is equal for samples with the path, size and labels of `sample`."""
        return json.dumps(self.serialize_sample(sample))


@dataclass
class RunInputs:
    """The models and data sets of one run."""

    digests: dict[str, list[str | None]] = field(default_factory=dict)
    """The digest of each model, by the name of its option."""
    datasets: list[Dataset] = field(default_factory=list)
    directory: Path = Path()
    """The run directory that the record was read from, for error messages."""

    def load_models[OptionsT: TrainingOptions](self, options: OptionsT, saved: Self | None) -> OptionsT:
        """Return `options` with its models loaded. Raises `YoloreError` if one differs from `saved`."""
        for option_name in _MODEL_OPTIONS:
            if not (value := getattr(options, option_name, None)):
                continue
            models, digests = zip(
                *(_load_and_hash(each, option_name) for each in as_list(value)), strict=True
            )
            self.digests[option_name] = list(digests)
            expected_digests = saved.digests.get(option_name, ()) if saved else ()
            for model, digest, expected in zip(models, digests, expected_digests, strict=False):
                if saved and digest and digest != expected:
                    raise saved._make_error(
                        f"{format_option(option_name, str(model))} has changed since the run began"
                    )
            loaded: dict[str, Any] = {option_name: models if isinstance(value, list | tuple) else models[0]}
            options = replace(options, **loaded)
        return options

    def add_dataset(self, dataset: Dataset, saved: Self | None) -> Dataset:
        """Record `dataset`, and return it with the splits that it has in `saved`."""
        if saved and len(self.datasets) < len(saved.datasets):
            dataset = saved._restore_dataset(dataset, saved.datasets[len(self.datasets)])
        self.datasets.append(dataset)
        return dataset

    def _make_error(self, cause: str) -> YoloreError:
        return YoloreError(
            f"cannot resume {self.directory}: {cause}. Revert the change, or start a new run with another "
            f"{format_option('out')}"
        )

    def _restore_dataset(self, current: Dataset, saved: Dataset) -> Dataset:
        """Return `current` with the splits of `saved`. Raises `YoloreError` if an image or a label differs.

        An image that has become unreadable stays in its split, so that the seeded split and the training
        configuration do not change. Readers skip it.
        """
        get_key = _SampleSerializer().get_key
        saved_keys = {split: list(map(get_key, samples)) for split, samples in saved.splits.items()}
        known_keys = set().union(*saved_keys.values())
        samples_by_key = {get_key(sample): sample for sample in current.get_split("all")}
        for key, sample in samples_by_key.items():
            if key not in known_keys:
                raise self._make_error(f"{sample.path} is new, or its size or labelling has changed")
        if added_classes := [name for name in current.classes if name not in saved.classes]:
            raise self._make_error(f"{current.path} has the new class {added_classes[0]}")

        def restore_sample(sample: Sample, key: str) -> Sample:
            if key in samples_by_key:
                return replace(samples_by_key[key], annotated=sample.annotated)
            if filter_readable([sample]):
                raise self._make_error(f"{current.path} no longer lists {sample.path}")
            return sample

        splits = {
            split: list(map(restore_sample, samples, saved_keys[split]))
            for split, samples in saved.splits.items()
        }
        return replace(current, classes=saved.classes, splits=splits)

    def write(self, directory: Path) -> None:
        """Write the record to `directory`."""
        serialize_sample = _SampleSerializer().serialize_sample
        header = {"digests": self.digests, "classes": [dataset.classes for dataset in self.datasets]}
        with (
            atomic_write(directory / INPUTS_FILE_NAME) as path,
            gzip.open(path, "wt", compresslevel=1) as file,
        ):
            print(json.dumps(header), file=file)
            for index, dataset in enumerate(self.datasets):
                for split, samples in dataset.splits.items():
                    for sample in samples:
                        row = [index, split, sorted(sample.annotated), serialize_sample(sample)]
                        print(json.dumps(row), file=file)

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the record in `directory`. Raises `YoloreError` if it is missing or damaged."""
        intern_class_set = functools.cache(frozenset[str])
        try:
            with gzip.open(directory / INPUTS_FILE_NAME, "rt") as file:
                header = json.loads(file.readline())
                splits: list[dict[str, list[Sample]]] = [{} for _ in header["classes"]]
                for index, split, annotated, entry in map(json.loads, file):
                    objects = make_objects(entry["box"], entry["name"], entry["kind"])
                    sample = Sample(
                        Path(entry["path"]), tuple(entry["size"]), objects, intern_class_set(tuple(annotated))
                    )
                    splits[index].setdefault(split, []).append(sample)
        except (OSError, EOFError, ValueError, LookupError, TypeError, zlib.error) as error:
            raise YoloreError(
                f"cannot resume {directory}: {INPUTS_FILE_NAME} is missing or damaged"
            ) from error
        datasets = [
            Dataset(directory, "", tuple(classes), dataset_splits)
            for classes, dataset_splits in zip(header["classes"], splits, strict=True)
        ]
        return cls(header["digests"], datasets, directory)
