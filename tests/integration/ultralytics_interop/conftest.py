"""The data and the checkpoints that the tests against Ultralytics share."""

import cv2
import numpy as np
import pytest
import torch
from support.helpers import (
    NEW_CLASSES,
    OLD_CLASSES,
    write_file,
)
from support.ultralytics_runner import (
    COUNT_CASES,
    SPECIAL_CASES,
    SUPPORTED_CASES,
    THOROUGH_CASES,
    THOROUGH_COUNT_CASES,
    create_checkpoints,
)

from yolore.datasets.synthetic import write_synthetic_dataset


@pytest.fixture(scope="session")
def dataset(create_shared_directory):
    def write_dataset(directory):
        write_synthetic_dataset(directory, [*OLD_CLASSES, *NEW_CLASSES], 8, 4, 128, seed=3)
        # Ultralytics rounds a colour image's grey levels, which a network with random weights amplifies.
        for path in directory.glob("images/val/*"):
            write_file(
                directory / "grey" / path.name,
                cv2.imencode(".png", cv2.imread(path, cv2.IMREAD_GRAYSCALE))[1].tobytes(),
            )

    return create_shared_directory("ultralytics-dataset", write_dataset)


@pytest.fixture(scope="session")
def images(dataset):
    """The validation images as a (4, 3, 128, 128) RGB tensor in [0, 1]."""
    images = np.stack(
        [cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in sorted(dataset.glob("images/val/*"))]
    )
    return torch.tensor(images).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="session")
def get_checkpoint(create_shared_directory, images):
    """A function from a case to its checkpoint's path. One process creates all cases of a group."""
    thorough_cases = [*THOROUGH_COUNT_CASES, *THOROUGH_CASES]
    default_cases = [*COUNT_CASES, *SPECIAL_CASES, *SUPPORTED_CASES]

    def get_path(case):
        group, cases = ("thorough", thorough_cases) if case in thorough_cases else ("default", default_cases)
        directory = create_shared_directory(
            f"ultralytics-{group}", lambda path: create_checkpoints(path, images, cases)
        )
        return directory / f"oracle-{case}.pt"

    return get_path
