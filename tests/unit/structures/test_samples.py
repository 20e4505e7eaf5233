"""Object arrays, and the record of whether a model labelled each object."""

from pathlib import Path

from yolore.structures.samples import Detections, ObjectKind, Sample, make_objects

BOXES = [[0, 0, 10, 10], [5, 5, 20, 20]]


def test_make_objects_sets_is_model_labelled_only_on_request():
    assert make_objects(BOXES, ["cat", "dog"])["is_model_labelled"].tolist() == [False, False]
    objects = make_objects(BOXES, ["cat", "dog"], is_model_labelled=[False, True])
    assert objects["is_model_labelled"].tolist() == [False, True]


def test_to_objects_returns_model_labelled_objects_of_the_given_kind():
    detections = Detections.from_unsorted(BOXES, [0.9, 0.8], ["cat", "dog"])
    assert detections.to_objects()["kind"].tolist() == [ObjectKind.OBJECT] * 2
    objects = detections.to_objects(ObjectKind.DIFFICULT)
    assert objects[["kind", "is_model_labelled"]].tolist() == [(ObjectKind.DIFFICULT, True)] * 2


def test_sample_transformations_preserve_is_model_labelled():
    pseudo_labels = Detections.from_unsorted(BOXES, [0.9, 0.8], ["cat", "dog"]).to_objects()
    sample = Sample(Path("a.jpg"), (32, 32), make_objects(BOXES[:1], ["dog"])).with_objects(pseudo_labels)
    targets = sample.filter_classes(["dog"]).rename_classes({"dog": "wolf"}).targets
    assert targets[["name", "is_model_labelled"]].tolist() == [("wolf", False), ("wolf", True)]
