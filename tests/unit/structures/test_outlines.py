"""Objects retain their polygons through reading, repairs and cropping."""

import numpy as np
import pytest
from PIL import Image
from support.helpers import make_test_sample, write_test_image
from support.labels import (
    CLASS_LIST,
    make_coco_with_annotation,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_ndjson,
    make_voc_object,
    write_files,
)

from yolore.datasets import crops
from yolore.datasets.reading import read_dataset
from yolore.structures.outlines import make_outline

TRIANGLE = [[10, 10], [50, 10], [10, 40]]
NORMALIZED_TRIANGLE = [0.1, 0.2, 0.5, 0.2, 0.1, 0.8]


def read_polygons():
    """Return the polygons of the first object, in pixels."""
    row = read_dataset("d").get_split("all")[0].objects[0]
    origin, size = row["box"][:2], row["box"][2:] - row["box"][:2]
    assert all(
        part.dtype == np.float32 and 0 <= part.min() <= part.max() <= 1 for part in row["outline"] or ()
    )
    return [(origin + part * size).round(2).tolist() for part in row["outline"] or ()]


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": "1 " + " ".join(map(str, NORMALIZED_TRIANGLE)), "classes.txt": CLASS_LIST},
        {"x.json": make_coco_with_annotation(segmentation=[[10, 10, 50, 10, 10, 40]])},
        {"a.json": make_labelme(("polygon", TRIANGLE, {}))},
        {"x.xml": make_cvat('<polygon label="dog" points="10,10;50,10;10,40"/>')},
        {"x.json": make_label_studio(points=[[10, 20], [50, 20], [10, 80]])},
        {
            "x.ndjson": make_ndjson(
                {"file": "a.jpg", "annotations": {"segments": [[1, *NORMALIZED_TRIANGLE]]}}
            )
        },
        {
            "a.xml": make_voc_object(
                "<polygon><x1>10</x1><y1>10</y1><x2>50</x2><y2>10</y2><x3>10</x3><y3>40</y3></polygon>"
            )
        },
    ],
)
def test_each_reader_preserves_polygons(files):
    write_files({"a.jpg": None, **files})
    assert read_polygons() == [TRIANGLE]


@pytest.mark.parametrize(
    "segmentation",
    [
        [],
        [[]],
        [[10, 10, 50, 10, 50, 40, 10, 40]],
        {"counts": "x"},
        [[1, 2, 3]],
        [["x", None]],
        [[10, 10, 50, 40]],
    ],
)
def test_rectangle_mask_or_malformed_polygon_gives_no_outline(segmentation):
    write_files({"a.jpg": None, "x.json": make_coco_with_annotation(segmentation=segmentation)})
    assert read_polygons() == []


def test_polygon_group_gives_one_part_per_polygon():
    parts = [TRIANGLE, [[60, 20], [70, 20], [70, 45]]]
    write_files(
        {"a.jpg": None, "a.json": make_labelme(*(("polygon", part, {"group_id": 1}) for part in parts))}
    )
    assert read_polygons() == parts


def test_clipped_box_has_a_clipped_outline():
    write_files({"a.jpg": None, "a.json": make_labelme(("polygon", [[80, 10], [120, 10], [80, 40]], {}))})
    assert read_polygons() == [[[80, 10], [100, 10], [100, 25], [80, 40]]]


def test_exif_orientation_rotates_the_outline():
    exif = Image.Exif()
    exif[0x0112] = 6
    write_test_image("d/a.jpg", exif=exif)
    write_files({"x.json": make_coco_with_annotation(segmentation=[[10, 10, 50, 10, 10, 40]])})
    assert read_polygons() == [[[50 - y, x] for x, y in TRIANGLE]]


def test_crop_clips_the_outline_without_modifying_the_original():
    image = make_test_sample([[60, 0, 140, 80]], ["dog"], size=(175, 100))
    image.objects["outline"][0] = make_outline([[60, 0, 140, 0, 60, 80]], (60, 0, 140, 80))
    left, _ = crops.crop_samples([image], 100)
    assert left.objects["outline"][0][0].tolist() == [[0, 0], [1, 0], [1, 0.5], [0, 1]]
    assert image.objects["outline"][0][0].tolist() == [[0, 0], [1, 0], [0, 1]]
