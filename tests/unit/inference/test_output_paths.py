"""Output paths for class names and sources."""

from pathlib import PureWindowsPath

import pytest

from yolore.inference.output_paths import assign_class_directories, strip_common_root


def test_class_directories_are_valid_and_distinct():
    assert assign_class_directories(["a/b", "a_b", "Cat", "cat", "CON", "x" * 61, "x" * 62]) == {
        "a_b": "a_b",
        "a/b": "a_b_2",
        "Cat": "Cat",
        "cat": "cat_2",
        "CON": "_CON",
        "x" * 61: "x" * 60,
        "x" * 62: "x" * 60 + "_2",
    }


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["C:/a/x.jpg", "D:/a/x.jpg", "//nas/share/x.jpg"], ["C/a/x.jpg", "D/a/x.jpg", "nas_share/x.jpg"]),
        (["C:/a/x.jpg", "c:/A/b/x.jpg"], ["x.jpg", "b/x.jpg"]),
    ],
)
def test_strip_common_root_handles_windows_drives(sources, expected):
    paths = strip_common_root({source: PureWindowsPath(source) for source in sources})
    assert [path.as_posix() for path in paths.values()] == expected
