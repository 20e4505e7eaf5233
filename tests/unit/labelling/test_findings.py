import pytest
from support.helpers import make_test_sample

from yolore.labelling.findings import find_label_errors, rank_label_errors
from yolore.structures.samples import Detections

CLASSES = ["cat", "dog"]
LABELLED_BOX, OTHER_BOX = [0, 0, 100, 100], [300, 300, 400, 400]


def make_cat_sample(annotated=CLASSES):
    return make_test_sample([LABELLED_BOX], ["cat"], annotated=annotated)


def test_missing_label_score_combines_classes_of_one_object():
    detections = Detections.from_unsorted(
        [LABELLED_BOX, OTHER_BOX, OTHER_BOX], [0.9, 0.5, 0.4], ["cat", *CLASSES]
    )
    (finding,) = find_label_errors(make_cat_sample(), detections, CLASSES)
    assert (finding.kind, finding.box, finding.predicted_class) == ("missing label", OTHER_BOX, "cat")
    assert finding.score == pytest.approx(1 - 0.5 * 0.6)


def test_detection_of_unannotated_class_is_no_finding():
    detections = Detections.from_unsorted([LABELLED_BOX, OTHER_BOX], [0.9, 0.9], CLASSES)
    assert find_label_errors(make_cat_sample(annotated=["cat"]), detections, CLASSES) == []


def test_ranking_sorts_by_score_and_skips_low_scores_and_unreadable_images():
    detections = [Detections.from_unsorted([LABELLED_BOX], [score], ["dog"]) for score in (0.4, 0.05, 0.8)]
    findings = rank_label_errors([make_cat_sample()] * 4, [*detections, None], CLASSES, min_score=0.1)
    assert [finding.score for finding in findings] == pytest.approx([0.8, 0.4])
    assert {finding.kind for finding in findings} == {"wrong class"}
