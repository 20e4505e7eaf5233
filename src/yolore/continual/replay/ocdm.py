"""OCDM (Liang and Li 2022): greedy selection of a replay memory with a uniform class distribution."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import count

import numpy as np

from yolore.structures.samples import Array

SMOOTHING = 1e-3
_CANDIDATE_COUNT = 512
_MAX_EXACT_GROUP_COUNT = 1024


def _generate_deletions(membership: Array, group_sizes: Array) -> Iterator[int]:
    """The index of the group that loses an image, for each deletion. `membership` is (groups, classes).

    With class counts n and their total N, KL(uniform || n / N) is log N - mean(log n) plus a constant. A
    deletion from a group of k classes adds `cost + log(1 - k / N)`, and `cost` never decreases. Between full
    passes it is therefore enough to search the best candidates, while one beats a lower bound on all others.
    Near-ties among many groups would force a pass for every deletion, so a pass serves at least one deletion
    for each `_MAX_EXACT_GROUP_COUNT` groups. With more groups than that, the result is approximate.
    """
    class_counts = group_sizes @ membership + SMOOTHING
    label_counts = membership.sum(1).astype(int)
    group_sizes = group_sizes.copy()
    rows, columns = np.nonzero(membership)
    possible_label_counts = np.arange(label_counts.max() + 1)

    def compute_deltas() -> tuple[Array, Array]:
        """The change of the divergence from one image fewer of each class, and from k labels fewer."""
        by_class = np.log(class_counts / np.maximum(class_counts - 1, SMOOTHING)) / len(class_counts)
        return by_class, np.log(np.maximum(1 - possible_label_counts / class_counts.sum(), 1e-300))

    while True:
        by_class, by_label_count = compute_deltas()
        cost = np.where(group_sizes > 0, np.bincount(rows, by_class[columns], len(group_sizes)), np.inf)
        order = np.argpartition(cost + by_label_count[label_counts], min(_CANDIDATE_COUNT, len(cost) - 1))
        candidates = np.sort(order[: _CANDIDATE_COUNT + 1])
        candidate_membership, candidate_label_counts = membership[candidates], label_counts[candidates]
        empty_penalty = np.where(group_sizes[candidates] > 0, 0, np.inf)
        cost[candidates] = np.inf
        lower_bounds = np.full(len(possible_label_counts), np.inf)
        np.minimum.at(lower_bounds, label_counts, cost)
        for deletion_count in count():
            scores = candidate_membership @ by_class + by_label_count[candidate_label_counts] + empty_penalty
            best = scores.argmin()
            may_end_pass = deletion_count >= len(group_sizes) / _MAX_EXACT_GROUP_COUNT
            if may_end_pass and scores[best] > (lower_bounds + by_label_count).min() + 1e-15:
                break
            yield (group := int(candidates[best]))
            class_counts -= candidate_membership[best]
            group_sizes[group] -= 1
            empty_penalty[best] = 0 if group_sizes[group] else np.inf
            by_class, by_label_count = compute_deltas()


def select_balanced_indices(class_sets: Sequence[Collection[str]], capacity: int, seed: int = 0) -> list[int]:
    """The indices of the `capacity` images to keep, given each image's classes in `class_sets`.

    Classes are counted by image, not by box. `seed` breaks ties.
    """
    groups = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(class_sets)).tolist():
        groups[frozenset(class_sets[index])].append(index)
    columns = {name: index for index, name in enumerate(sorted(frozenset[str]().union(*groups)))}
    membership = np.zeros((len(groups), max(len(columns), 1)))
    for row, names in enumerate(groups):
        membership[row, [columns[name] for name in names]] = 1
    group_indices = list(groups.values())
    deletions = _generate_deletions(membership, np.array(list(map(len, group_indices))))
    for _ in range(len(class_sets) - capacity):
        group_indices[next(deletions)].pop()
    return sorted(index for indices in group_indices for index in indices)
