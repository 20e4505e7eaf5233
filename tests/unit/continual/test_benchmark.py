import pytest
from support.helpers import make_test_sample

from yolore import YoloreError
from yolore.continual.baselines import YoloLwfMethod
from yolore.continual.benchmark import MethodEntry, select_task_samples, split_classes
from yolore.continual.benchmark_scores import summarize_history
from yolore.continual.plan import ExtensionRequest
from yolore.continual.planning import parse_continual_method
from yolore.evaluation.metrics import Metrics
from yolore.structures.samples import ObjectKind


def test_split_classes_follows_the_name():
    assert [len(task) for task in split_classes(list("abcdefghijklmnopqrst"), "15p1")] == [15, 1, 1, 1, 1, 1]
    assert split_classes(list("abcde"), "2p2") == [["a", "b"], ["c", "d"], ["e"]]


def test_select_task_samples_skips_images_with_only_difficult_objects():
    boxes = [[0, 0, 9, 9]] * 2
    samples = [
        make_test_sample(boxes, ["a", "b"]),
        make_test_sample(boxes, ["a", "b"], [ObjectKind.DIFFICULT, ObjectKind.OBJECT]),
    ]
    (selected,) = select_task_samples(samples, ["a"])
    assert (list(selected.objects["name"]), selected.annotated) == (["a"], {"a"})


def test_method_entry_separates_the_memory_from_the_settings():
    entry = MethodEntry.parse("yolo-lwf+ocdm:wce=false,memory=400", 800)
    assert parse_continual_method(entry.request.method) == ("yolo-lwf+ocdm", YoloLwfMethod(wce=False))
    assert entry.memory_capacity == 400 and not entry.request.checks_forgetting
    capacities = [MethodEntry.parse(text, 800).memory_capacity for text in ("lwf", "lwf+ocdm", "rclpod")]
    assert capacities == [0, 800, 800]
    assert MethodEntry.parse("default", 800) == MethodEntry("default", ExtensionRequest(), 800)


@pytest.mark.parametrize("text", ["joint+ocdm", "lwf:memory=5", "lwf:gain=much", "default:rate=1"])
def test_method_entry_refuses_invalid_text(text):
    with pytest.raises(YoloreError):
        MethodEntry.parse(text, 800)


def test_summarize_history_matches_a_worked_example():
    steps = [{"a": 0.8}, {"a": 0.6, "b": 0.5}, {"a": 0.4, "b": 0.2, "c": 0.9}]
    history = [
        Metrics(protocol="voc", classes={name: {"ap50": ap} for name, ap in step.items()}) for step in steps
    ]
    summary = summarize_history([["a"], ["b"], ["c"]], history)
    assert summary.pop("curve") == pytest.approx([0.8, 0.55, 0.5])
    assert summary.pop("forgetting") == pytest.approx({"a": 0.4, "b": 0.3})
    assert summary == pytest.approx(
        {"old": 0.4, "new": 0.55, "all": 0.5, "old_by_task": 0.45, "new_by_task": 0.7}
    )
