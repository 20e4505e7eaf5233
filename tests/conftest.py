"""Fixtures for all tests: an isolated working directory, synthetic data sets and trained models."""

import os
import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings
from support.helpers import NEW_CLASSES, OLD_CLASSES

import yolore
from yolore.datasets.synthetic import write_synthetic_dataset

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Move the modules that use a trained model to the front.

    xdist gives the first half of the tests to one worker. That worker then trains the models while the other
    runs tests that need none, so neither waits for the lock of a model in training.
    """
    trained_model_modules = {item.path for item in items if "run_once" in item.fixturenames}
    items.sort(key=lambda item: item.path not in trained_model_modules)


@pytest.fixture(scope="session", autouse=True)
def cache_directory(tmp_path_factory):
    os.environ["YOLORE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def isolate_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def reference_directory():
    if not (directory := os.environ.get("YOLORE_REFERENCE")):
        pytest.skip("YOLORE_REFERENCE does not name the directory of reference data")
    return Path(directory)


@pytest.fixture(scope="session")
def oracle_directory(reference_directory):
    return reference_directory / "oracles"


@pytest.fixture(scope="session")
def unpack_dataset(reference_directory, tmp_path_factory):
    """A function that extracts the reference data set `name` and returns its directory."""
    root = tmp_path_factory.mktemp("reference")

    def unpack(name):
        if not (root / name).exists():
            with tarfile.open(reference_directory / "data" / f"{name}.tar.gz") as archive:
                archive.extractall(root, filter="data")
        return root / name

    return unpack


@pytest.fixture(scope="session")
def create_shared_directory(tmp_path_factory):
    """A function that returns the directory `name`, after one worker has called `populate` on it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def create(name, populate):
        directory = root / name
        completion_marker = root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                populate(directory)
                completion_marker.touch()
        return directory

    return create


@pytest.fixture(scope="session")
def run_once(create_shared_directory):
    """A function that returns the result of `command(**options)`, which only one worker computes."""

    def run(name, command, **options):
        def populate(directory):
            result = command(out=directory, device="cpu", **options)
            directory.with_suffix(".pickle").write_bytes(pickle.dumps(result))

        return pickle.loads(create_shared_directory(name, populate).with_suffix(".pickle").read_bytes())

    return run


@pytest.fixture(scope="session")
def old_data(create_shared_directory):
    """96 training and 24 validation images of `OLD_CLASSES`."""
    return create_shared_directory(
        "old", lambda directory: write_synthetic_dataset(directory, OLD_CLASSES, 96, 24, 64, seed=0)
    )


@pytest.fixture(scope="session")
def new_data(create_shared_directory):
    """48 training and 24 validation images of `NEW_CLASSES`."""
    return create_shared_directory(
        "new", lambda directory: write_synthetic_dataset(directory, NEW_CLASSES, 48, 24, 64, seed=1)
    )


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    """16 training and 10 validation images of all classes."""
    return write_synthetic_dataset(
        tmp_path_factory.mktemp("tiny"), [*OLD_CLASSES, *NEW_CLASSES], 16, 10, 64, seed=2
    )


@pytest.fixture(scope="session")
def yolov8_run(run_once, old_data):
    """The result of training YOLOv8n to convergence on `old_data`."""
    return run_once("v8", yolore.train, model="yolov8n", data=old_data, imgsz=64, epochs=30, memory=32)


@pytest.fixture(scope="session")
def yolox_run(run_once, old_data):
    """The result of training YOLOX-Nano-ViT to convergence on `old_data`."""
    return run_once(
        "yolox", yolore.train, model="yolox-nano-vit", data=old_data, imgsz=64, epochs=28, memory=32
    )


@pytest.fixture(scope="session")
def branched_run(run_once, yolov8_run, new_data):
    """The result of extending the model of `yolov8_run` with `new_data`, without old images."""
    return run_once("branched", yolov8_run.model.extend, data=new_data, epochs=40)
