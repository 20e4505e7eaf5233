"""A safetensors file with a JSON description, and checksums that identify a damaged part."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from yolore.utils.errors import YoloreError
from yolore.utils.files import write_bytes

_DESCRIPTION_KEY = "yolore"
_CHECKSUMS_KEY = "crc32"


def _compute_checksums(tensors: Mapping[str, Tensor], description: str) -> dict[str, int]:
    """Return the CRC-32 of `description` and of each of `tensors`, including its dtype and shape."""
    checksums = {_DESCRIPTION_KEY: zlib.crc32(description.encode())}
    for name, tensor in tensors.items():
        header = zlib.crc32(f"{tensor.dtype}{list(tensor.shape)}".encode())
        checksums[name] = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, header)
    return checksums


def write_tensors(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    """Write `tensors` and the JSON values `description` to `path`.

    Raises `YoloreError` if a tensor is not finite.
    """
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise YoloreError(f"{path}: not written, because {name} is not finite")
    cpu_tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    description_json = json.dumps(description, separators=(",", ":"))
    metadata = {
        _DESCRIPTION_KEY: description_json,
        _CHECKSUMS_KEY: json.dumps(_compute_checksums(cpu_tensors, description_json)),
    }
    write_bytes(path, safetensors.torch.save(cpu_tensors, metadata))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the description in `path`. Raises `YoloreError` if the file is damaged.

    The checksums are verified, except in files of format 1, which have none.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if not metadata.keys() & {_DESCRIPTION_KEY, _CHECKSUMS_KEY}:
                raise YoloreError(f"{path}: a safetensors file, but not one that yolore wrote")
            tensors = {key: file.get_tensor(key) for key in list(file.keys())}
        if metadata.keys() != {_DESCRIPTION_KEY}:
            stored_checksums = json.loads(metadata[_CHECKSUMS_KEY])
            actual_checksums = _compute_checksums(tensors, metadata[_DESCRIPTION_KEY])
            if stored_checksums != actual_checksums:
                name = next(
                    name
                    for name in (*actual_checksums, *stored_checksums)
                    if stored_checksums.get(name) != actual_checksums.get(name)
                )
                part = "its description" if name == _DESCRIPTION_KEY else f"the tensor {name}"
                raise YoloreError(f"{path}: damaged: {part} does not match its checksum")
        return tensors, json.loads(metadata[_DESCRIPTION_KEY])
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise YoloreError(f"{path}: damaged safetensors file: {error}") from error
