import numpy as np
import pytest
from support.helpers import make_test_sample, write_test_image
from support.toy_onnx import write_constant_model

from yolore.api.model import open_predictor
from yolore.api.options.common import RuntimeOptions
from yolore.inference.predictor import Thresholds
from yolore.structures.samples import Detections, ObjectKind, Sample
from yolore.teachers.pseudo_labels import (
    PseudoLabelConfig,
    add_pseudo_labels,
    annotate_sample,
    annotate_samples,
)


@pytest.fixture
def predictor():
    """Detects a cat with a score of 0.9 and a dog with a score of 0.3 in every image."""
    output = np.zeros((6, 84))
    output[:, :2] = np.transpose([[16, 16, 10, 10, 0.9, 0], [48, 48, 10, 10, 0, 0.3]])
    path = write_constant_model(output, {"names": "['cat', 'dog']"})
    return open_predictor(path, RuntimeOptions(device="cpu"), Thresholds())


def write_sample(annotated=()):
    return Sample(write_test_image("a.png", (64, 64)), (64, 64), annotated=frozenset(annotated))


def list_objects(sample):
    return sample.objects[["name", "kind", "is_model_labelled"]].tolist()


@pytest.mark.parametrize(
    ("annotated", "options", "expected_names"),
    [
        ((), {}, ["cat"]),
        ((), {"config": PseudoLabelConfig(conf=0.2)}, ["cat", "dog"]),
        ((), {"config": PseudoLabelConfig(conf=0.2), "classes": ["dog"]}, ["dog"]),
        (["cat"], {}, []),
    ],
)
def test_add_pseudo_labels_labels_only_unannotated_classes(annotated, options, expected_names, predictor):
    (sample,) = add_pseudo_labels([write_sample(annotated)], predictor, **options)
    assert list_objects(sample) == [(name, ObjectKind.OBJECT, True) for name in expected_names]
    assert sample.annotated == set(annotated)


def test_add_pseudo_labels_does_not_label_a_class_twice(predictor):
    (sample,) = add_pseudo_labels(add_pseudo_labels([write_sample()], predictor), predictor)
    assert len(sample.objects) == 1


def test_annotate_samples_marks_the_classes_as_annotated(predictor):
    (sample,) = annotate_samples([write_sample()], predictor, ["cat", "dog"])
    assert list_objects(sample) == [("cat", ObjectKind.OBJECT, True), ("dog", ObjectKind.CROWD, True)]
    assert sample.annotated == {"cat", "dog"}


def test_annotate_sample_ignores_low_scores_and_keeps_existing_labels():
    rows = [
        ([0, 0, 10, 10], 0.9, "cat"),
        ([0, 0, 10, 11], 0.3, "cat"),  # A duplicate.
        ([20, 20, 30, 30], 0.3, "cat"),
        ([0, 0, 10, 11], 0.2, "cow"),
        ([40, 40, 50, 50], 0.9, "dog"),  # The image is already annotated for dogs.
    ]
    detections = Detections.from_unsorted(*zip(*rows, strict=True))
    sample = annotate_sample(make_test_sample([[1, 2, 3, 4]], ["dog"]), detections, ["cat", "cow", "dog"])
    assert list_objects(sample) == [
        ("dog", ObjectKind.OBJECT, False),
        ("cat", ObjectKind.OBJECT, True),
        ("cat", ObjectKind.CROWD, True),
        ("cow", ObjectKind.CROWD, True),
    ]
    assert sample.objects["box"][:, 0].tolist() == [1, 0, 20, 0]
    assert sample.annotated == {"cat", "cow", "dog"}
