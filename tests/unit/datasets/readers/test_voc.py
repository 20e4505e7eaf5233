"""PASCAL VOC annotation files."""

from support.helpers import make_voc_xml, write_file, write_test_image
from support.labels import read_objects

from yolore.datasets.reading import read_dataset


def test_voc_accepts_decimals_zero_size_and_parts():
    corners = "<xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax>"
    part = f"<part><name>head</name><bndbox>{corners}</bndbox></part>"
    write_file(
        write_test_image("d/a.jpg").with_suffix(".xml"),
        make_voc_xml([(" dog\n", [10.5, 10, 50, 40.25], part)], (0, 0)),
    )
    assert read_objects() == [("dog", [10.5, 10, 50, 40.25])]
    assert read_dataset("d").get_split("all")[0].size == (100, 50)
