import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from yolore.labelling.selection import DESCRIPTOR_SIZE, ImageSelector


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_selector_matches_brute_force(seed, max_count):
    generator = np.random.default_rng(seed)
    descriptors = np.zeros((25, DESCRIPTOR_SIZE), np.float32)
    # Along a single axis, the random projection scales all distances by the same factor.
    descriptors[:, 0] = 10 * generator.choice(10**5, 25, replace=False)
    uncertainties = generator.random(25)
    selector, selected_keys = ImageSelector(max_count), []
    for key in range(25):
        selected_keys.append(key)
        expected_dropped_key = None
        if len(selected_keys) > max_count:
            distances = np.linalg.norm(descriptors[selected_keys, None] - descriptors[selected_keys], axis=2)
            np.fill_diagonal(distances, np.inf)
            utilities = distances.min(1) * (1 + 4 * uncertainties[selected_keys])
            expected_dropped_key = selected_keys.pop(utilities.argmin())
        assert selector.offer_image(key, descriptors[key], uncertainties[key]) == expected_dropped_key


def test_selector_computes_fewer_than_two_distance_rows_per_image(monkeypatch):
    """In high dimensions, a few images are the nearest neighbours of most others, and are dropped first."""
    selector = ImageSelector(200)
    calls = []
    compute_distances = selector._compute_distances
    monkeypatch.setattr(
        selector, "_compute_distances", lambda embedding: calls.append(None) or compute_distances(embedding)
    )
    generator = np.random.default_rng(0)
    for key in range(2000):
        descriptor = generator.normal(128, generator.uniform(5, 30), DESCRIPTOR_SIZE)
        selector.offer_image(key, descriptor.clip(0, 255).astype(np.uint8), 0)
    assert len(calls) < 2 * 2000
