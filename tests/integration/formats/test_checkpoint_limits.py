"""Every file gives a model or a `YoloreError`, within the time and memory that docs/models.md states."""

import io
import pickle
import pickletools
import resource
import struct
import time
import zipfile
from pathlib import Path

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.helpers import (
    build_test_detector,
    mark_thorough,
    write_file,
)
from support.tiny_checkpoints import create_tiny_detector, serialize_checkpoint
from torch import nn

import yolore
from yolore import YoloreError
from yolore.formats import native
from yolore.formats.pickle_parser import MAX_OPCODES
from yolore.formats.pickle_writer import create_module_stub, serialize_with_stubs
from yolore.formats.ultralytics import writing

MAX_CPU_SECONDS = 10
MAX_BYTES = 500 << 20


def create_model():
    return writing._build_model_stub(create_tiny_detector(bin_count=1), {})


def create_zip(entries, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def load_within_limits(content):
    """Return the error message, or None if `content` loads.

    Exceeding the time or memory limit fails the test.
    """
    path = write_file("m.pt", content)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + MAX_BYTES, limits[1]))
    start = time.process_time()
    message = None
    try:
        assert yolore.load(path).names
    except YoloreError as error:
        message = str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert time.process_time() - start < MAX_CPU_SECONDS
    if message is not None:
        assert message.startswith("m.pt: ") and "memory" not in message.lower(), message
    return message


@pytest.fixture(scope="module")
def files():
    """A small checkpoint in the zip and in the legacy container, and the entries of the zip archive."""
    checkpoint = {"model": create_model(), "train_args": {"imgsz": 64}}
    zipped = serialize_with_stubs(checkpoint)
    with zipfile.ZipFile(io.BytesIO(zipped)) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    return zipped, serialize_checkpoint(checkpoint, 4, is_zip=False), entries


EXAMPLE_COUNTS = [40, mark_thorough(2000)]


@pytest.mark.parametrize("example_count", EXAMPLE_COUNTS)
def test_mutated_container_gives_a_model_or_an_error(example_count, files):
    assert [load_within_limits(content) for content in files[:2]] == [None, None]

    @settings(max_examples=example_count)
    @given(st.sampled_from([0, 1]), st.randoms(), st.binary(max_size=8), st.sampled_from([0, 1, 8, 10**9]))
    def check_example(index, random, inserted, removed_count):
        start = random.randrange(len(files[index]))
        load_within_limits(files[index][:start] + inserted + files[index][start + removed_count :])

    check_example()


@pytest.mark.parametrize("example_count", EXAMPLE_COUNTS)
def test_mutated_pickle_gives_a_model_or_an_error(example_count, files):
    """One opcode is replaced by another value or reference, so that most mutants still parse."""
    entries = files[2]
    data = entries["data.pkl"]
    opcodes = list(pickletools.genops(data))
    indices = [i for i, (opcode, _, _) in enumerate(opcodes) if opcode.name.startswith(("BININT", "BINGET"))]
    values = (
        st.integers(-(2**70), 2**70) | st.integers(-2, 70) | st.floats() | st.none() | st.text(max_size=3)
    )
    literals = values.map(lambda value: pickletools.optimize(pickle.dumps(value, 2))[2:-1])
    references = st.integers(0, 255).map(lambda index: pickle.BINGET + bytes([index]))

    @settings(max_examples=example_count)
    @given(st.sampled_from(indices), literals | references)
    def check_example(index, replacement):
        mutant = data[: opcodes[index][2]] + replacement + data[opcodes[index + 1][2] :]
        load_within_limits(create_zip(entries | {"data.pkl": mutant}))

    check_example()


@pytest.mark.parametrize("example_count", EXAMPLE_COUNTS)
def test_random_opcodes_give_an_error(example_count):
    codes = st.sampled_from([opcode.code.encode("latin-1") for opcode in pickletools.opcodes])
    names = st.sampled_from([b"cos\nsystem\n", b"ctorch._utils\n_rebuild_tensor_v2\n", b"\xff" * 4, b"\0"])

    @settings(max_examples=example_count)
    @given(st.lists(codes | names | st.binary(max_size=4), max_size=40), st.booleans())
    def check_example(parts, is_zip):
        data = b"\x80\x02" + b"".join(parts) + b"."
        assert load_within_limits(create_zip({"data.pkl": data}) if is_zip else data)

    check_example()


def nest_with_doubling(value, combine, depth=60):
    for _ in range(depth):
        value = combine(value, value)
    return value


def create_changed_checkpoint(change):
    model = create_model()
    change(model)
    return serialize_with_stubs({"model": model})


def create_storage_pickle(length):
    return b"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI%d\ntQ." % length


SIZE_BOMBS = {
    "memo index": (lambda: create_zip({"data.pkl": b"}r\xff\xff\xff\x7f."}), "not a yolore"),
    "text length": (lambda: b"\x80\x04\x8d" + struct.pack("<Q", 1 << 40), "not a checkpoint"),
    "bytearray call": (lambda: create_zip({"data.pkl": b"cbuiltins\nbytearray\n(I9999999999\ntR."}), "not a"),
    "exponential key": (
        lambda: create_zip({"data.pkl": b"})" + b"q\0h\0\x86" * 80 + b"Ns."}),
        "not a yolore",
    ),
    "deep key": (lambda: create_zip({"data.pkl": b"})" + b"\x85" * 200_000 + b"Ns."}), "not a yolore"),
    "opcode count": (lambda: create_zip({"data.pkl": b"}" * (MAX_OPCODES + 1) + b"."}), "opcodes"),
    "storage length": (lambda: create_zip({"data.pkl": create_storage_pickle(1 << 40)}), "bytes"),
    "deflated zeros": (lambda: create_zip({"data.pkl": bytes(65 << 20)}, zipfile.ZIP_DEFLATED), "bytes"),
    "exponential names": (
        lambda: create_changed_checkpoint(
            lambda model: setattr(model, "names", nest_with_doubling(0, lambda *x: x))
        ),
        "values",
    ),
    "exponential modules": (
        lambda: create_changed_checkpoint(
            lambda model: model.model.insert(1, nest_with_doubling(nn.Identity(), nn.Sequential, 30))
        ),
        "modules",
    ),
    "cyclic modules": (
        lambda: create_changed_checkpoint(lambda model: model.model[1].m.append(model.model)),
        "nesting",
    ),
    "expanded tensor": (
        lambda: create_changed_checkpoint(
            lambda model: setattr(
                model.model[0].conv, "weight", nn.Parameter(torch.ones(1).expand(1 << 30, 3, 3, 3))
            )
        ),
        "bytes",
    ),
    "cyclic wrapper": (
        lambda: serialize_with_stubs(
            (wrapper := create_module_stub("elsewhere.Wrapper")).add_module("module", wrapper) or wrapper
        ),
        "not a yolore",
    ),
}


@pytest.mark.parametrize("name", SIZE_BOMBS)
def test_size_bomb_is_rejected(name):
    create_content, message = SIZE_BOMBS[name]
    assert message in load_within_limits(create_content())


def test_error_identifies_other_archive_types():
    assert "TorchScript" in load_within_limits(create_zip({"data.pkl": b"N.", "constants.pkl": b")."}))
    assert "extract it" in load_within_limits(create_zip({"best.pt": b""}))
    assert "empty" in load_within_limits(b"")


@pytest.mark.parametrize("name", ["native", "yolov8n-voc.pt", "yolox-nano-swdd.pth"])
def test_damaged_checkpoint_raises_only_yolore_error(name, request):
    if name == "native":
        native.write_detector(build_test_detector("yolox-nano"), Path(name))
    content = (
        (Path() if name == "native" else request.getfixturevalue("oracle_directory"))
        .joinpath(name)
        .read_bytes()
    )
    messages = []

    @given(st.integers(0, 60_000), st.binary(min_size=1, max_size=6), st.booleans())
    def check_damaged_file(start, replacement, is_truncated):
        write_file(
            "damaged.pt",
            content[:start] + replacement + (b"" if is_truncated else content[start + len(replacement) :]),
        )
        try:
            assert yolore.load("damaged.pt").names
        except YoloreError as error:
            messages.append(str(error))

    check_damaged_file()
    assert messages and all(message.startswith("damaged.pt: ") for message in messages)
