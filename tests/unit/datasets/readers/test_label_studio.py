"""Label Studio exports."""

import pytest
from support.helpers import list_objects_by_stem
from support.labels import (
    DOG_OBJECTS,
    make_label_studio,
    read_boxes,
    read_objects,
    read_problem_kinds,
    read_problems_by_file,
    write_files,
)

from yolore.datasets.reading import read_dataset


def make_choices_export(*controls, region_type="rectangle"):
    tasks = make_label_studio(rectanglelabels=[])
    results = tasks[0]["annotations"][0]["result"]
    results[0] |= {"id": "r1", "type": region_type}
    for name, kind, values in controls:
        results.append({"id": "r1", "type": kind, "from_name": name, "value": {kind: values}})
    results.append({"id": "whole", "type": "choices", "from_name": "weather", "value": {"choices": ["rain"]}})
    return write_files({"a.jpg": None, "export.json": tasks})


@pytest.mark.parametrize("region_type", ["rectangle", "rectanglelabels"])
@pytest.mark.parametrize("control", [("x", "choices", ["dog"]), ("x", "taxonomy", [["animal", "dog"]])])
def test_choices_provide_the_region_class(control, region_type):
    make_choices_export(control, region_type=region_type)
    assert (read_objects(), read_problem_kinds()) == (DOG_OBJECTS, [])


def test_regions_with_several_controls_or_none_are_reported():
    make_choices_export(("colour", "choices", ["brown"]), ("species", "choices", ["dog"]))
    assert (read_objects(), read_problem_kinds()) == (DOG_OBJECTS, ["unused labels"])
    make_choices_export()
    assert (read_objects(), read_problem_kinds()) == ([], ["unused shape"])


UPLOADS = make_label_studio("/data/upload/3/0a1b2c3d-a.jpg") + make_label_studio(
    "/data/upload/3/99887766-a.jpg", x=20
)


@pytest.mark.parametrize("directory", ["", "images/", "media/upload/3/"])
@pytest.mark.parametrize("path", ["d", "d/export.json"])
def test_uploads_with_equal_names_are_resolved_by_prefix(path, directory):
    write_files(
        {f"{directory}0a1b2c3d-a.jpg": None, f"{directory}99887766-a.jpg": None, "export.json": UPLOADS}
    )
    expected = {"0a1b2c3d-a": DOG_OBJECTS, "99887766-a": [("dog", [20, 10, 60, 40])]}
    assert (list_objects_by_stem(read_dataset(path).get_split("all")), read_problem_kinds(path)) == (
        expected,
        [],
    )


def test_original_name_shared_by_two_uploads_is_ambiguous():
    write_files(
        {
            "a.jpg": None,
            "b.jpg": None,
            "export.json": UPLOADS + make_label_studio("/data/upload/3/00000000-b.jpg"),
        }
    )
    assert list_objects_by_stem(read_dataset("d").get_split("all")) == {"b": DOG_OBJECTS}
    assert read_problems_by_file()["a.jpg"] == "ambiguous image"


def test_equal_names_in_two_buckets_are_distinct_images():
    tasks = make_label_studio("s3://north/a.jpg") + make_label_studio("s3://south/a.jpg", x=20)
    write_files({"north/a.jpg": None, "south/a.jpg": None, "export.json": tasks})
    assert [boxes[0][1][0] for _, boxes in read_boxes().values()] == [10, 20]
