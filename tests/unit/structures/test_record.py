import pickle

import pytest

from yolore.evaluation.metrics import Metrics


def test_declared_and_undeclared_keys_are_attributes():
    metrics = pickle.loads(pickle.dumps(Metrics(map50=0.5, ar300=0.7)))
    assert (metrics.map50, metrics.ar300, metrics.map75) == (0.5, 0.7, None)
    assert metrics == {"map50": 0.5, "ar300": 0.7}
    with pytest.raises(AttributeError, match="Metrics has no field 'mpa50'"):
        metrics.mpa50  # noqa: B018
