"""Fuzzed and oversized input, and the side effects of importing the readers."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import mark_thorough, run_cli, write_file
from support.images import make_empty_png
from support.labels import write_label_files

from yolore import YoloreError
from yolore.datasets.reading import read_dataset

CORRUPT_FRAGMENTS = [
    b"",
    b"-",
    b"[",
    b"{",
    b'"',
    b":",
    b"<",
    b"\xff",
    b"\0",
    b"null",
    b"1e999",
    b"[]",
    b"{}",
    b"\n",
    b"9" * 400,
]


@pytest.mark.parametrize("file_type", ["yaml", "txt", "json", "xml"])
@pytest.mark.parametrize("edit_count", [3, mark_thorough(10)])
def test_corrupt_label_files_raise_only_yolore_error(file_type, edit_count):
    directory, file = write_label_files()[file_type]
    original, outcomes = file.read_bytes(), set()

    @given(
        st.lists(
            st.tuples(st.integers(0, len(original)), st.integers(0, 12), st.sampled_from(CORRUPT_FRAGMENTS)),
            min_size=edit_count,
            max_size=edit_count,
        )
    )
    def check_corrupted_files(edits):
        for start, length, fragment in edits:
            write_file(file, original[:start] + fragment + original[start + length :])
            try:
                samples = read_dataset(directory).get_split("all")
                assert all(
                    (sample.objects["box"] >= 0).all() and (sample.objects["box"] <= 100).all()
                    for sample in samples
                )
                outcomes.add("read")
            except YoloreError as error:
                assert str(Path(directory).absolute()) in str(error)
                outcomes.add("rejected")

    check_corrupted_files()
    assert outcomes == {"read", "rejected"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("case", ["pixels", "bytes", "entities", "aliases"])
def test_oversized_input_is_rejected_under_memory_and_cpu_limits(case):
    import resource

    write_file("d/a.png", make_empty_png(60_000 if case == "pixels" else 8))
    if case == "bytes":
        with write_file("d/a.xml", "").open("ab") as file:
            file.truncate(2**33)
    elif case == "entities":
        entities = "".join(f'<!ENTITY e{i} "{f"&e{i - 1};" * 10 if i else "ha"}">' for i in range(12))
        write_file("d/a.xml", f"<!DOCTYPE annotation [{entities}]><annotation>&e11;</annotation>")
    elif case == "aliases":
        lists = "".join(f"e{i}: &e{i} [{f'*e{i - 1},' * 10 if i else 'ha'}]\n" for i in range(12))
        write_file("d/data.yaml", lists + "names: [a]\nnc: *e11\n")

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    process = run_cli("check", "--data", "d", preexec_fn=set_resource_limits)
    assert process.returncode == 1
    assert process.stderr.startswith("error: ")
    assert "/d/" in process.stderr


def test_import_preserves_opencv_log_level_and_warning_filters():
    state = "cv2.utils.logging.getLogLevel(), list(warnings.filters)"
    code = (
        f"import cv2, warnings; before = {state}; import yolore.datasets.reading; assert before == ({state})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
