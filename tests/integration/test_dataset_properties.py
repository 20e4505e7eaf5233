"""Property-based tests that write generated data sets and read them back."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import list_objects_by_stem, make_voc_xml, write_file, write_test_image
from support.labels import (
    read_objects,
    write_yolo_dataset,
)

from yolore.datasets.reading import read_dataset

OBJECT_STRATEGY = st.tuples(
    st.sampled_from(["a", "b c", "猫"]), *(st.integers(0, 24),) * 2, *(st.integers(1, 25),) * 2
)


@given(
    images=st.lists(st.lists(OBJECT_STRATEGY, min_size=1, max_size=5, unique=True), min_size=1, max_size=4)
)
def test_yolo_voc_and_coco_give_equal_objects(images, tmp_path_factory):
    root, names = tmp_path_factory.mktemp("formats"), ["猫", "a", "b c"]
    content = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 5 * index, "name": name} for index, name in enumerate(names)],
    }
    expected = {}
    for index, objects in enumerate(images):
        expected[f"i{index}"] = corners = [(name, [x, y, x + w, y + h]) for name, x, y, w, h in objects]
        rows = [
            f"{names.index(name)} {(x + w / 2) / 100} {(y + h / 2) / 50} {w / 100} {h / 50}"
            for name, x, y, w, h in objects
        ]
        write_file(write_test_image(root / f"yolo/i{index}.png").with_suffix(".txt"), "\n".join(rows))
        write_file(write_test_image(root / f"voc/i{index}.png").with_suffix(".xml"), make_voc_xml(corners))
        content["images"].append(
            {"id": index, "file_name": write_test_image(root / f"coco/i{index}.png").name}
        )
        content["annotations"] += [
            {"image_id": index, "category_id": 5 * names.index(name), "bbox": bbox} for name, *bbox in objects
        ]
    write_file(root / "yolo/classes.txt", "\n".join(names))
    write_file(root / "coco/labels.json", content)
    for format in "yolo", "voc", "coco":
        dataset = read_dataset(root / format)
        assert (dataset.format, list_objects_by_stem(dataset.get_split("all"))) == (format, expected)


@given(st.integers(0, 10**6), st.sampled_from([4, 12]))
def test_polygon_rows_are_not_read_as_keypoints(seed, corners):
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 7, (8, 1)) + np.linspace(0, 2 * np.pi, corners, endpoint=False)
    offsets = rng.uniform(0.02, 0.15, (8, 1, 1)) * np.stack([np.cos(angles), np.sin(angles)], -1)
    points = rng.uniform(0.15, 0.85, (8, 1, 2)) + offsets
    objects = read_objects(
        write_yolo_dataset("\n".join("1 " + " ".join(map(str, outline.ravel())) for outline in points))
    )
    expected = np.hstack([points.min(1), points.max(1)]) * [100, 50, 100, 50]
    assert np.allclose([box for _, box in objects], expected, atol=0.01)
