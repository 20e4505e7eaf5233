"""Continual-learning tasks that need no image file, and extra shapes for synthetic data sets."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from support.helpers import CPU, OLD_CLASSES, make_test_sample
from yolore.continual.replay.data import ReplayData
from yolore.continual.task import Task
from yolore.datasets import synthetic
from yolore.training.overrides import UserOverrides

_HALF_CROSS = np.array([[1, 3], [1, 1], [3, 1], [3, -1], [1, -1], [1, -3]]) / 3
EXTRA_SHAPES = {
    "cross": (np.vstack([_HALF_CROSS, -_HALF_CROSS]), (230, 230, 60)),
    "bar": (np.array([[-1.1, -0.5], [1.1, -0.5], [1.1, 0.5], [-1.1, 0.5]]), (240, 240, 240)),
    "wedge": (np.array([[-1, -1], [1, -1], [0, 1.1]]), (20, 130, 255)),
    "crate": (synthetic.SHAPES["square"][0], (250, 200, 160)),
    "grey disc": (synthetic.SHAPES["disc"][0], (190, 190, 190)),
}


def write_shapes(directory, classes, seed, train_count=48, val_count=24):
    """Write a 64 px data set of `classes`, which may include `EXTRA_SHAPES`."""
    with patch.dict(synthetic.SHAPES, EXTRA_SHAPES):
        return synthetic.write_synthetic_dataset(Path(directory), classes, train_count, val_count, 64, seed)


def make_samples(names, count):
    """Return `count` references to one sample that has an object of each of `names`."""
    return [make_test_sample([[0, 0, 9, 9]] * len(names), names)] * count


def make_replay_data(labelled=OLD_CLASSES, val_count=0):
    """Return replay data that is labelled for `labelled`, and is assumed to show all old classes."""
    return ReplayData(make_samples(labelled, 10), make_samples(labelled, val_count), frozenset(OLD_CLASSES))


def make_task(classes, branches=(), epochs=None, **fields):
    """Return a task whose model has only class names: `OLD_CLASSES`, and a head for each of `branches`."""
    names_by_head = [OLD_CLASSES, *branches]
    names = [name for head in names_by_head for name in head]
    defaults = {
        "model": SimpleNamespace(names=names, names_by_head=names_by_head, heads=names_by_head),
        "samples": make_samples(classes, 20),
        "val": make_samples(classes, 5),
        "overrides": UserOverrides(CPU, {"epochs": epochs} if epochs else {}),
        "get_output_directory": Path,
    }
    return Task(classes=classes, **defaults | fields)
