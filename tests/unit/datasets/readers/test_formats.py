"""The shape types of every label format."""

import math

import pytest
from support.helpers import make_voc_xml
from support.labels import (
    CVAT_BOX,
    DOG_BOX,
    DOG_OBJECTS,
    make_coco_with_annotation,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_ndjson,
    make_voc_object,
    read_objects,
    read_problem_kinds,
    write_files,
)

CSV_TABLE = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,50,dog,10,10,50,40\n"
ROTATED_OBJECTS = [("dog", [15, 5, 45, 45])]
"""`DOG_OBJECTS` rotated by 90 degrees about its centre."""


def format_xml_tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


CREATE_ML_OBJECT = {"label": "dog", "coordinates": {"x": 30, "y": 25, "width": 40, "height": 30}}
ROTATION_XML = format_xml_tags(
    attributes=format_xml_tags(attribute=format_xml_tags(name="rotation", value=90))
)
FORMAT_CASES = {
    "cvat box": ("annotations.xml", make_cvat(CVAT_BOX.format("")), DOG_OBJECTS),
    "cvat rotated": ("annotations.xml", make_cvat(CVAT_BOX.format(' rotation="90"')), ROTATED_OBJECTS),
    "cvat polygon": (
        "annotations.xml",
        make_cvat('<polygon label="dog" points="10,20;50,10;30,40"/>'),
        DOG_OBJECTS,
    ),
    "cvat ellipse": (
        "annotations.xml",
        make_cvat('<ellipse label="dog" cx="30" cy="25" rx="20" ry="15" rotation="90"/>'),
        ROTATED_OBJECTS,
    ),
    "cvat mask": (
        "x.xml",
        make_cvat('<mask label="dog" left="10" top="10" width="40" height="30"/>'),
        DOG_OBJECTS,
    ),
    "labelme with reversed corners": (
        "a.json",
        make_labelme(("rectangle", [[50, 40], [10, 10]], {})),
        DOG_OBJECTS,
    ),
    "labelme circle": (
        "a.json",
        make_labelme(("circle", [[30, 25], [33, 29]], {})),
        [("dog", [25, 20, 35, 30])],
    ),
    "labelme group": (
        "a.json",
        make_labelme(
            ("polygon", [[10, 10], [20, 10], [20, 20]], {"group_id": 0}),
            ("polygon", [[40, 30], [50, 30], [50, 40]], {"group_id": 0}),
        ),
        DOG_OBJECTS,
    ),
    "csv": ("_annotations.csv", CSV_TABLE, DOG_OBJECTS),
    "csv from a spreadsheet": (
        "boxes.csv",
        "\ufeffMy boxes;;;\r\n"
        + CSV_TABLE.replace(",", ";").replace(";40\n", ";40,0\r\n;;;;;;;\r\n").upper(),
        [("DOG", DOG_BOX)],
    ),
    "csv in fractions": ("x.csv", "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,.1,.5,.2,.8", DOG_OBJECTS),
    "csv of retinanet": ("_annotations.csv", "a.jpg,10,10,50,40,dog\n", DOG_OBJECTS),
    "csv of makesense": (
        "x.csv",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ndog,10,10,40,30,a.jpg",
        DOG_OBJECTS,
    ),
    "ndjson": (
        "x.ndjson",
        make_ndjson({"file": "a.jpg", "annotations": {"boxes": [[1, 0.3, 0.5, 0.4, 0.6]]}}),
        DOG_OBJECTS,
    ),
    "ndjson pose": (
        "x.ndjson",
        make_ndjson({"file": "a.jpg", "annotations": {"pose": [[1, 0.3, 0.5, 0.4, 0.6, 0.3, 0.3, 2]]}}),
        DOG_OBJECTS,
    ),
    "ndjson segments": (
        "x.ndjson",
        make_ndjson({"file": "a.jpg", "annotations": {"segments": [[1, 0.1, 0.2, 0.5, 0.3, 0.3, 0.8]]}}),
        DOG_OBJECTS,
    ),
    "label studio": ("project-3.json", make_label_studio(), DOG_OBJECTS),
    "label studio rotated": ("x.json", make_label_studio(x=45, y=10, rotation=90), ROTATED_OBJECTS),
    "create ml": ("a.json", [{"image": "a.jpg", "annotations": [CREATE_ML_OBJECT]}], DOG_OBJECTS),
    "coco rotated": ("x.json", make_coco_with_annotation(attributes={"rotation": 90.0}), ROTATED_OBJECTS),
    "coco of detectron2": ("x.json", make_coco_with_annotation(bbox=DOG_BOX, bbox_mode=0), DOG_OBJECTS),
    "voc rotated": ("a.xml", make_voc_xml([("dog", DOG_BOX, ROTATION_XML)]), ROTATED_OBJECTS),
    "voc of rolabelimg": (
        "a.xml",
        make_voc_object(
            format_xml_tags(robndbox=format_xml_tags(cx=30, cy=25, w=40, h=30, angle=math.pi / 2))
        ),
        ROTATED_OBJECTS,
    ),
    "voc polygon": (
        "a.xml",
        make_voc_object(format_xml_tags(polygon=format_xml_tags(x1=10, y1=20, x2=50, y2=10, x3=30, y3=40))),
        DOG_OBJECTS,
    ),
    "voc in fractions": ("a.xml", make_voc_xml([("dog", [0.1, 0.2, 0.5, 0.8])]), DOG_OBJECTS),
}


@pytest.mark.parametrize("case", FORMAT_CASES)
def test_each_format_gives_the_axis_aligned_box(case):
    name, content, expected = FORMAT_CASES[case]
    write_files({"a.jpg": None, name: content})
    assert read_objects("d") == read_objects(f"d/{name}") == expected
    assert read_problem_kinds() == (["fractional boxes"] if "fractions" in case else [])


def test_shapes_without_area_are_reported():
    write_files(
        {"a.jpg": None, "x.xml": make_cvat(CVAT_BOX.format(""), '<points label="nose" points="1,2"/>')}
    )
    write_files(
        {
            "a.jpg": None,
            "a.json": make_labelme(("point", [[1, 2]], {}), ("rectangle", [DOG_BOX[:2], DOG_BOX[2:]], {})),
        },
        "e",
    )
    for directory in "d", "e":
        assert (read_objects(directory), read_problem_kinds(directory)) == (DOG_OBJECTS, ["unused shape"])
