import math
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import make_test_sample

from yolore.continual.replay import ocdm
from yolore.continual.replay.memory import build_memory


def compute_divergence(class_sets, classes):
    counts = Counter(name for names in class_sets for name in names)
    smoothed = [counts[name] + ocdm.SMOOTHING for name in classes]
    return sum(math.log(sum(smoothed) / count / len(classes)) for count in smoothed) / len(classes)


@given(
    st.lists(st.sets(st.sampled_from("abcde"), min_size=1, max_size=4), min_size=2, max_size=30),
    st.sampled_from([1, 3, 512]),
)
def test_each_ocdm_deletion_is_optimal_by_brute_force(monkeypatch, class_sets, candidate_count):
    monkeypatch.setattr(ocdm, "_CANDIDATE_COUNT", candidate_count)
    classes, remaining = set().union(*class_sets), list(range(len(class_sets)))
    for capacity in reversed(range(1, len(class_sets))):
        expected = min(
            compute_divergence([class_sets[i] for i in remaining if i != deleted], classes)
            for deleted in remaining
        )
        selected = ocdm.select_balanced_indices(class_sets, capacity)
        assert set(selected) < set(remaining) and len(selected) == capacity
        assert compute_divergence([class_sets[i] for i in selected], classes) == pytest.approx(
            expected, abs=1e-9
        )
        remaining = selected


def test_ocdm_keeps_the_rare_class():
    class_sets = [{"common"}] * 90 + [{"rare"}] * 5 + [set()] * 5
    assert set(range(90, 95)) <= set(ocdm.select_balanced_indices(class_sets, 15))


def test_build_memory_gives_priority_classes_half_of_the_capacity():
    old = [make_test_sample([[0, 0, 9, 9]], [str(index % 40)]) for index in range(200)]
    new = [make_test_sample([[0, 0, 9, 9]], ["star"]) for _ in range(50)]
    memory = build_memory(old + new, [], [*map(str, range(40)), "star"], 80, 0, priority_classes=["star"])
    assert len(memory.classes) == 41 and len(set(memory.samples) & set(new)) == 40
