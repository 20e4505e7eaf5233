"""The class list of Hugging Face detectors."""

from yolore.formats import sources
from yolore.models import hugging_face


def test_coco_ids_without_annotations_are_excluded():
    """COCO has 91 category ids, and DETR's config names the 11 that have no annotations."""
    unannotated_names = {0: "N/A", 12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate"}
    unannotated_names |= {66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender"}
    names = iter(sources.read_coco_names())
    labels = {index: unannotated_names.get(index) or next(names) for index in range(91)}
    assert [labels[index] for index in hugging_face._find_trained_ids(labels)] == sources.read_coco_names()
    assert hugging_face._find_trained_ids({0: "hat", 1: "person", 2: "door"}) == [0, 1, 2]
