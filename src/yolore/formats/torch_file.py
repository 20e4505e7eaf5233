"""Reads the zip and the legacy container of `torch.save`, without running code and within fixed limits."""

import math
import mmap
import pickle
import re
import zipfile
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch
from torch import Tensor

from yolore.formats.pickle_parser import UnpickledStub, parse_pickle
from yolore.utils.errors import YoloreError

MAX_MODULES = 5_000
MAX_VALUES = 500_000
MAX_DEPTH = 100
_MAX_EXPANSION = 4
_MIN_BYTE_LIMIT = 64 << 20
_MAX_DIMENSIONS = 8
_MAX_SCALAR_BYTES = 1024
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "QInt32Storage": torch.int32,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "BoolStorage": torch.bool,
}
"""Any other storage has elements of one byte."""


def _get_byte_limit(path: Path) -> int:
    return max(_MAX_EXPANSION * path.stat().st_size, _MIN_BYTE_LIMIT)


def _check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise YoloreError(f"its content expands to more than {limit:,} {unit}")


def _decode_numpy_scalar(dtype: UnpickledStub, data: Any) -> object:
    """Decode the NumPy scalar `data` of type `dtype`, as class names and their indices often are.

    Below pickle protocol 3, bytes are stored as Latin-1 text.
    """
    data = data.arguments[0] if isinstance(data, UnpickledStub) and data.arguments else data
    type_code = dtype.arguments[0]
    is_short = isinstance(data, str | bytes) and len(data) <= _MAX_SCALAR_BYTES
    if not is_short or not re.fullmatch(r"[biufU][1-9]\d{0,2}", type_code):
        return UnpickledStub("scalar")
    return np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, type_code).item()


def _build_object(type_name: str, arguments: tuple[Any, ...]) -> object:
    """Return the value for a pickle's call of the class or function `type_name` with `arguments`."""
    match type_name, arguments:
        case "OrderedDict" | "defaultdict" | "dict", _:
            return {}
        case "_rebuild_tensor_v2", (Tensor() as storage, offset, shape, strides, *_):
            if len(shape) > _MAX_DIMENSIONS or len(strides) > _MAX_DIMENSIONS:
                raise YoloreError(f"a tensor has more than {_MAX_DIMENSIONS} dimensions")
            try:
                return storage.as_strided(shape, strides, offset)
            except RuntimeError as error:
                raise YoloreError("damaged: a tensor's shape does not fit its storage") from error
        case "_rebuild_parameter" | "_rebuild_parameter_with_state", (tensor, *_):
            return tensor
        case "_rebuild_from_type_v2", (UnpickledStub(type_name="_rebuild_tensor_v2"), _, tensor_arguments, _):
            return _build_object("_rebuild_tensor_v2", tensor_arguments)  # A tensor with attributes.
        case "scalar", (UnpickledStub() as dtype, data):
            return _decode_numpy_scalar(dtype, data)
        case "_reconstructor", (UnpickledStub() as instance_type, *_):  # Protocol 1.
            return UnpickledStub(instance_type.type_name)
        case ("_load_type", (str(name),)) | ("_create_type", (_, str(name), *_)):  # dill.
            return UnpickledStub(name[:100])
    return UnpickledStub(type_name, arguments)


class _Storages:
    """The storages that a pickle declares.

    Their bytes are stored outside the pickle, and are read after it.
    """

    def __init__(self, byte_limit: int) -> None:
        self.unread: dict[str, Tensor] = {}
        self._byte_limit = byte_limit
        self._byte_count = 0

    def allocate(self, persistent_id: Any) -> Tensor | UnpickledStub:
        """Return the uninitialised storage that `persistent_id` declares, or the module type it names."""
        match persistent_id:
            case ("storage", UnpickledStub(type_name=type_name), str(key), _, int(length), *_) if length >= 0:
                if key not in self.unread:
                    dtype = _STORAGE_TYPES.get(type_name, torch.uint8)
                    self._byte_count += length * dtype.itemsize
                    _check_limit(self._byte_count, self._byte_limit, "bytes")
                    self.unread[key] = torch.empty(length, dtype=dtype)
                return self.unread[key]
            case ("module", UnpickledStub() as module_type, *_):  # The legacy container adds source code.
                return module_type
        raise pickle.UnpicklingError("invalid persistent id")

    def read(self, key: str, file: IO[bytes]) -> None:
        """Fill the storage `key` from the current position of `file`."""
        buffer = self.unread.pop(key).view(torch.uint8).numpy()
        data = file.read(len(buffer))
        if len(data) < len(buffer):
            raise YoloreError("damaged: the file ends inside a tensor")
        buffer[:] = np.frombuffer(data, np.uint8)


def _read_zip(archive: zipfile.ZipFile, byte_limit: int) -> Any:
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise YoloreError("a TorchScript export; give the checkpoint that it was made from, or an ONNX file")
    if "data.pkl" not in entries:
        raise YoloreError("a zip archive, but not a checkpoint; if it holds one, extract it")
    _check_limit(sum(entry.file_size for entry in entries.values()), byte_limit, "bytes")
    for entry in entries.values():
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise YoloreError(f"its zip entries have the unsupported compression type {entry.compress_type}")
        if not entry.CRC:  # `torch.serialization.set_crc32_options(False)` writes none.
            del entry.CRC

    def read_entry(name: str) -> bytes:
        with archive.open(entries[name]) as file:
            return file.read(entries[name].file_size)

    if "byteorder" in entries and read_entry("byteorder") != b"little":
        raise YoloreError("its tensors are not little-endian")
    storages = _Storages(byte_limit)
    content = parse_pickle(BytesIO(read_entry("data.pkl")), _build_object, storages.allocate)
    for key in list(storages.unread):
        with archive.open(entries[f"data/{key}"]) as file:
            storages.read(key, file)
    return content


def _read_legacy(file: IO[bytes], byte_limit: int) -> Any:
    """Read the legacy container from `file`: five consecutive pickles, then each storage after its length."""
    storages = _Storages(byte_limit)
    if parse_pickle(file, _build_object, storages.allocate) != _LEGACY_MAGIC:
        raise pickle.UnpicklingError("no magic number")
    for _ in "version", "platform":
        parse_pickle(file, _build_object, storages.allocate)
    content, keys = (parse_pickle(file, _build_object, storages.allocate) for _ in range(2))
    for key in keys:
        if not isinstance(key, str) or int.from_bytes(file.read(8), "little") != len(storages.unread[key]):
            raise YoloreError("damaged: a storage's length differs from the one that its pickle states")
        storages.read(key, file)
    if storages.unread:
        raise YoloreError("damaged: a storage has no data")
    return content


def read_torch_file(path: Path) -> Any:
    """Return the object that is saved in `path`, as plain values, tensors and `UnpickledStub`s.

    Shared references can make it cyclic or exponentially large, so call `check_expanded_size` before
    traversing it.
    """
    byte_limit = _get_byte_limit(path)
    with path.open("rb") as file:
        if not (signature := file.read(4)):
            raise YoloreError("the file is empty")
        if signature == b"PK\x03\x04":
            with zipfile.ZipFile(file) as archive:
                return _read_zip(archive, byte_limit)
        # A memory map's `read` never allocates more than the file's size, whatever length an opcode declares.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
            return _read_legacy(cast(IO[bytes], mapped), byte_limit)


def check_expanded_size(path: Path, values: Iterable[Any], modules: Iterable[UnpickledStub] = ()) -> None:
    """Raise `YoloreError` if `values` and `modules` exceed a limit when every shared reference is expanded.

    The size of their file `path` sets the byte limit. Only `modules` and their submodules are traversed as
    stubs.
    """
    byte_limit = _get_byte_limit(path)
    byte_count = module_count = value_count = 0

    def visit_value(value: Any, depth: int) -> None:
        nonlocal byte_count, value_count
        value_count += 1
        _check_limit(value_count, MAX_VALUES, "values")
        _check_limit(depth, MAX_DEPTH, "levels of nesting")
        if isinstance(value, dict | list | tuple):
            for item in (*value, *value.values()) if isinstance(value, dict) else value:
                visit_value(item, depth + 1)
        elif isinstance(value, Tensor | str | bytes | bytearray):
            if isinstance(value, Tensor):  # An axis of length 0 must not hide the others.
                byte_count += math.prod(max(side, 1) for side in value.shape) * max(value.itemsize, 2)
            else:
                byte_count += len(value)
            _check_limit(byte_count, byte_limit, "bytes")

    def visit_module(module: UnpickledStub, depth: int) -> None:
        nonlocal module_count
        module_count += 1
        _check_limit(module_count, MAX_MODULES, "modules")
        visit_value(module.state, depth)
        for child in module.children.values():
            visit_module(child, depth + 1)

    visit_value(list(values), 0)
    for module in modules:
        visit_module(module, 0)
