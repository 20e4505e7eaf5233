"""The notes on classes that were not learned or not scored."""

from support.helpers import make_test_sample

from yolore.report.coverage import describe_coverage


def test_describe_coverage_names_unlearned_and_unscored_classes():
    box = [[0, 0, 9, 9]]
    train = [make_test_sample(box, ["cat"], path="a.jpg"), make_test_sample(box, ["dog"], path="b.jpg")]
    val = [make_test_sample(box * 2, ["cat", "dog"], path="c.jpg")]
    assert describe_coverage(["cat", "dog"], train, val) == []
    assert describe_coverage(["cat", "dog", "cow"], train, train[:1]) == [
        "Not learned, since no training image has a box of them: cow",
        "Not scored, since the validation split has no boxes of them: dog",
        "1 of 1 validation images are also training images, which inflates the scores",
    ]
    assert describe_coverage(["cat", "dog"], train, [], compared=["cat"]) == [
        "Not scored, since the validation split has no boxes: dog"
    ]
