import numpy as np
import pytest
from support.helpers import make_test_sample
from support.sampling import COLOUR_CLASSES

from yolore.datasets.images import write_image


@pytest.fixture(scope="session")
def colour_samples(tmp_path_factory):
    """60 images of varying shapes. Each has one box in its class's colour, on a darker shade of it."""
    rng, directory, samples = np.random.default_rng(0), tmp_path_factory.mktemp("colours"), []
    for index in range(60):
        size = rng.integers(60, 200, 2)
        x1, y1 = (size * rng.uniform(0.05, 0.3, 2)).astype(int)
        x2, y2 = (size * rng.uniform(0.6, 0.95, 2)).astype(int)
        pixels = np.zeros((size[1], size[0], 3), np.uint8)
        pixels[..., 2 - index % 3] = 40
        pixels[y1:y2, x1:x2, 2 - index % 3] = 255
        write_image(path := directory / f"{index}.png", pixels)
        names = [COLOUR_CLASSES[index % 3]]
        samples.append(make_test_sample([[x1, y1, x2, y2]], names, path=path, size=tuple(size.tolist())))
    return samples
