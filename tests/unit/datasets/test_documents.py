"""Label files that are re-encoded, corrupt or oversized."""

import codecs
import json

import pytest
from support.helpers import write_file
from support.labels import (
    DOG_OBJECTS,
    VOC_XML,
    make_coco,
    read_objects,
    write_files,
    write_label_files,
    write_yolo_dataset,
)

from yolore import YoloreError
from yolore.datasets import documents
from yolore.datasets.reading import read_dataset

ENCODERS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-le"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "decomposed accents": lambda text: text.replace("é", "e\u0301").encode(),
}


@pytest.mark.parametrize("encoding", ENCODERS)
@pytest.mark.parametrize("file_type", ["yaml", "txt", "json", "xml"])
def test_reencoded_file_reads_equally_or_reports_its_encoding(file_type, encoding):
    directory, file = write_label_files()[file_type]
    classes = read_dataset(directory).classes
    write_file(file, ENCODERS[encoding](file.read_text(encoding="utf-8")))
    rejected_cases = {
        ("txt", "utf-16"),
        ("txt", "utf-16 without bom"),
        ("yaml", "utf-16 without bom"),
        ("yaml", "windows-1252"),
    }
    if (file_type, encoding) in rejected_cases:
        with pytest.raises(YoloreError, match=rf"{file.name}: not .*UTF-8"):
            read_dataset(directory)
    else:
        assert (read_objects(directory), read_dataset(directory).classes) == (DOG_OBJECTS, classes)


@pytest.mark.parametrize(
    ("file_type", "content"),
    [("yaml", "names: " + "[" * 50_000), ("json", "[" * 10**6), ("xml", "<a>" * 10**5 + "</a>" * 10**5)],
    ids=lambda value: value[:4],
)
def test_deep_nesting_is_rejected(file_type, content):
    directory, file = write_label_files()[file_type]
    write_file(file, content)
    with pytest.raises(YoloreError, match=rf"{file.name}: nested deeper"):
        read_dataset(directory)


@pytest.mark.parametrize("file_type", ["yaml", "txt", "json", "xml"])
def test_oversized_file_is_rejected_before_parsing(file_type):
    directory, file = write_label_files()[file_type]
    with file.open("ab") as handle:
        handle.truncate(documents.MAX_INDEX_BYTES + 1)
    with pytest.raises(YoloreError, match=rf"{file.name}: larger than the limit"):
        read_dataset(directory)


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{index}: &a{index} [*a{index - 1}, *a{index - 1}]\n" for index in range(1, 60)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{index}: &a{index} [*a{index - 1}]\n" for index in range(1, 3000))
ENTITIES = '<!DOCTYPE annotation [<!ENTITY a "aaaa"><!ENTITY b "&a;&a;">]>' + VOC_XML.replace("dog", "&b;")
OVERSIZED_DOCUMENTS = {
    "aliases": ("data.yaml", ALIASES + "names: *a59", "aliases expand"),
    "alias chain": ("data.yaml", ALIAS_CHAIN + "names: *a2999", "nested deeper"),
    "recursive alias": ("data.yaml", "names: &a [*a]", "nested deeper"),
    "class count": ("data.yaml", "train: .\nnc: 1000000000", "`nc` must be"),
    "entities": ("a.xml", ENTITIES, "DOCTYPE declares"),
    "entities in UTF-16": ("a.xml", ENTITIES.encode("utf-16"), "DOCTYPE declares"),
    "deep XML": ("a.xml", "<annotation>" * 50_000 + "</annotation>" * 50_000, "nested deeper"),
    "deep JSON": ("annotations.json", "[" * 10**6 + "]" * 10**6, "nested deeper"),
}


@pytest.mark.parametrize("case", OVERSIZED_DOCUMENTS)
def test_document_exceeding_a_limit_is_rejected(case):
    name, content, message = OVERSIZED_DOCUMENTS[case]
    with pytest.raises(YoloreError, match=f"{name}: .*{message}"):
        read_dataset(write_files({"a.jpg": None, name: content}))


@pytest.mark.parametrize("depth", [900, 20_000])
def test_deeply_nested_json_value_raises_yolore_error(depth):
    write_files(
        {
            "a.jpg": None,
            "annotations.json": json.dumps(make_coco(name="@")).replace('"@"', "[" * depth + "]" * depth),
        }
    )
    with pytest.raises(YoloreError):
        read_dataset("d")


def test_small_yaml_aliases_and_plain_doctypes_are_accepted():
    assert (
        read_objects(write_yolo_dataset(yaml="train: &all images/train\nval: *all\nnames: [cat, dog]"))
        == DOG_OBJECTS
    )
    assert (
        read_objects(write_files({"a.jpg": None, "a.xml": "<!DOCTYPE annotation>" + VOC_XML}, "e"))
        == DOG_OBJECTS
    )
