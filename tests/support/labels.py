"""Builders of minimal data sets in each label format, and helpers that read them back.

Unless stated otherwise, an image is 100x50 pixels and has one object, `DOG_OBJECTS`.
"""

import json
from pathlib import Path

from support.helpers import list_objects_by_stem, make_voc_xml, write_file, write_test_image
from yolore.datasets.reading import read_dataset

YOLO_ROW, DOG_BOX = "1 0.3 0.5 0.4 0.6\n", [10, 10, 50, 40]
DOG_OBJECTS = [("dog", DOG_BOX)]
DATA_YAML = "train: images/train\nval: images/val\nnames:\n  - cat\n  - dog\n"
VOC_XML, CLASS_LIST = make_voc_xml(DOG_OBJECTS), "cat\ndog\n"


def write_yolo_dataset(label=YOLO_ROW, yaml=DATA_YAML):
    """Write a data set of two images, with `label` as the training labels and `yaml` as the config."""
    for split in "train", "val":
        write_test_image(f"d/images/{split}/{split}.jpg")
        write_file(f"d/labels/{split}/{split}.txt", label if split == "train" else YOLO_ROW)
    write_file("d/data.yaml", yaml)
    return "d"


def make_coco(name="a.jpg", image_id=1, category_id=2, **changes):
    return {
        "images": [{"id": image_id, "file_name": name, "width": 100, "height": 50}],
        "categories": [{"id": category_id, "name": "dog"}],
        "annotations": [
            {"id": 0, "image_id": image_id, "category_id": category_id, "bbox": [10, 10, 40, 30]}
        ],
    } | changes


def read_objects(path="d"):
    """Return the class name and box of each object in the first image."""
    return next(iter(list_objects_by_stem(read_dataset(path).get_split("all")).values()))


def read_problem_kinds(path="d"):
    return [problem.kind for problem in read_dataset(path).problems]


def read_split_stems(path="d"):
    """Return the sorted image stems of each split."""
    splits = read_dataset(path).splits
    return {name: sorted(sample.path.stem for sample in samples) for name, samples in splits.items()}


def read_problems_by_file(path="d"):
    """Return the kind of each problem, keyed by file name."""
    return {Path(problem.file).name: problem.kind for problem in read_dataset(path).problems}


def write_files(files, root="d"):
    """Write `files`, a mapping from path to content, under `root`. A content of None writes an image."""
    for name, content in files.items():
        if content is None:
            write_test_image(Path(root, name))
        else:
            write_file(Path(root, name), content)
    return root


def make_cvat(*shapes, subset=""):
    image = f'<image name="a.jpg" subset="{subset}" width="100" height="50">{"".join(shapes)}</image>'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>{image}</annotations>'


def make_labelme(*shapes):
    shapes = [
        {"label": "dog", "shape_type": kind, "points": points, **attributes}
        for kind, points, attributes in shapes
    ]
    return {"shapes": shapes, "imagePath": "..\\a.jpg", "imageWidth": 100, "imageHeight": 50}


def make_ndjson(*images):
    header = {"type": "dataset", "class_names": {"0": "cat", "1": "dog"}}
    return "\n".join(json.dumps(line) for line in (header, *({"type": "image", **image} for image in images)))


def make_label_studio(image="/data/upload/3/0a1b2c3d-a.jpg", **value):
    value = {"x": 10, "y": 20, "width": 40, "height": 60, "rectanglelabels": ["dog"], **value}
    region = {"type": "rectanglelabels", "original_width": 100, "original_height": 50, "value": value}
    return [{"data": {"image": image}, "annotations": [{"result": [region]}]}]


def make_coco_with_annotation(**changes):
    content = make_coco()
    content["annotations"][0] |= changes
    return content


def make_voc_object(body):
    return f"<annotation><object><name>dog</name>{body}</object></annotation>"


CVAT_BOX = '<box label="dog" xtl="10" ytl="10" xbr="50" ybr="40"{}/>'


def read_boxes(path="d"):
    """Return the split and objects of each image, keyed by its path relative to `d`."""
    return {
        sample.path.relative_to(Path("d").absolute()).as_posix(): (
            split,
            *list_objects_by_stem([sample]).values(),
        )
        for split, samples in read_dataset(path).splits.items()
        for sample in samples
    }


def write_label_files():
    """Write a data set for each file type, and return its directory and label file by type."""
    write_yolo_dataset(yaml=DATA_YAML.replace("cat", "café"))
    write_test_image("c/a.jpg")
    write_test_image("v/a.jpg")
    return {
        "yaml": ("d", Path("d/data.yaml")),
        "txt": ("d", Path("d/labels/train/train.txt")),
        "json": ("c", write_file("c/labels.json", json.dumps(make_coco(), indent=1))),
        "xml": ("v", write_file("v/a.xml", VOC_XML)),
    }


def write_voc_with_classes(root, *names):
    return write_files(
        {
            "a.jpg": None,
            "a.xml": make_voc_xml([(name, [index, 0, 50, 40]) for index, name in enumerate(names)]),
        },
        root,
    )


def make_labelled_image(image_directory, label_directory, name):
    return {f"{image_directory}/{name}.jpg": None, f"{label_directory}/{name}.txt": YOLO_ROW}


def make_two_image_coco():
    content = make_coco()
    content["images"].append({"id": 2, "file_name": "b.jpg"})
    content["annotations"].append(content["annotations"][0] | {"image_id": 2})
    return content


FLAT_YOLO_FILES = {
    "obj/a.jpg": None,
    "obj/b.jpg": None,
    "obj/a.txt": YOLO_ROW,
    "obj/b.txt": YOLO_ROW,
    "obj.names": CLASS_LIST,
}
VOC_FILES = {
    "JPEGImages/a.jpg": None,
    "JPEGImages/b.jpg": None,
    "Annotations/a.xml": VOC_XML,
    "Annotations/b.xml": VOC_XML,
}
EXPECTED_STEMS = {"train": ["a"], "val": ["b"]}
