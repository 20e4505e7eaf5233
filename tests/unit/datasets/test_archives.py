"""Reading data sets from zip and tar archives."""

import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from support.helpers import list_file_names, write_file, write_test_image
from support.labels import (
    DOG_BOX,
    DOG_OBJECTS,
    VOC_XML,
    YOLO_ROW,
    read_objects,
    read_problems_by_file,
    read_split_stems,
    write_files,
    write_yolo_dataset,
)

from yolore import YoloreError
from yolore.datasets import archives
from yolore.datasets.reading import read_dataset


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "xztar"])
@pytest.mark.parametrize("base_directory", [".", "d"])
def test_archive_reads_like_its_directory_and_cache_is_never_stale(format, base_directory):
    write_yolo_dataset()
    root = "d" if base_directory == "." else "."
    archive = Path(shutil.make_archive("out/set", format, root, base_directory))
    assert read_split_stems(archive) == {"train": ["train"], "val": ["val"]}
    assert (read_objects(archive), read_problems_by_file(archive)) == (DOG_OBJECTS, {})
    timestamps = archive.stat().st_atime_ns, archive.stat().st_mtime_ns
    write_yolo_dataset(YOLO_ROW.replace("1", "0", 1))
    shutil.make_archive("out/set", format, root, base_directory)
    os.utime(archive, ns=timestamps)
    assert read_objects(archive) == [("cat", DOG_BOX)]
    (archives.extract_archive(archive) / "labels/train/train.txt").write_text("")
    assert read_objects(archive) == [("cat", DOG_BOX)]
    assert list_file_names("out") == [archive.name]


def test_zip_member_names_may_contain_backslashes():
    write_files({"a.jpg": None})
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write("d/a.jpg", "images\\a.jpg")
        archive.writestr("annotations\\a.xml", VOC_XML)
    assert read_objects("set.zip") == DOG_OBJECTS


@pytest.mark.parametrize(
    "case", ["parent", "absolute", "link", "oversized", "truncated zip", "truncated tar"]
)
def test_invalid_archive_is_rejected_without_writing_files(case, monkeypatch):
    monkeypatch.setenv("YOLORE_CACHE", str(Path("cache").absolute()))
    monkeypatch.setattr(archives, "_MIN_SIZE_LIMIT", 10_000)
    outside = write_file("outside.txt", "original").absolute()
    path = Path("set.zip" if case == "truncated zip" else "set.tar.gz")
    if case.startswith("truncated"):
        shutil.make_archive("set", "zip" if case == "truncated zip" else "gztar", write_yolo_dataset())
        write_file(path, path.read_bytes()[:-6])
    else:
        entry = tarfile.TarInfo({"parent": "../" * 5 + outside.name, "absolute": str(outside)}.get(case, "a"))
        if case == "link":
            entry.type, entry.linkname = tarfile.SYMTYPE, str(outside)
        entry.size = 10**6 if case == "oversized" else 0
        with tarfile.open(path, "w:gz") as archive:
            archive.addfile(entry, io.BytesIO(bytes(entry.size)))
    with pytest.raises(YoloreError, match=rf"{path.name}: (?!no readable)"):
        read_dataset(path)
    assert outside.read_text() == "original"
    assert not any(file.is_file() for file in Path("cache").rglob("*"))


def write_tar(*members):
    """Write a tar of `members`: pairs of a name and either bytes or a symbolic link's target."""
    with tarfile.open("set.tar", "w") as archive:
        for name, content in members:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return "set.tar"


@pytest.mark.parametrize("last_part", ["", "a.jpg"])
def test_archive_with_deeply_nested_directories_is_rejected(last_part):
    name = "d/" * 1500 + last_part
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr(name, b"")
    for path in "set.zip", write_tar((name, b"")):
        with pytest.raises(YoloreError, match=f"{path}: its directories nest deeper than the limit of 100"):
            read_dataset(path)


def test_tar_allows_internal_links_but_no_members_below_a_link():
    members = (
        (".blob", write_test_image("a.jpg").read_bytes()),
        ("a.jpg", ".blob"),
        ("a.xml", VOC_XML.encode()),
    )
    assert read_objects(write_tar(*members, ("dangling", "gone"))) == DOG_OBJECTS
    with pytest.raises(YoloreError, match="here/b would be written outside"):
        read_dataset(write_tar(*members, ("here", "."), ("here/b", b"")))
    directory = archives.extract_archive(Path(write_tar(*members, ("up", "here/.."), ("here", "."))))
    assert (directory / "up").resolve() == directory.resolve()
