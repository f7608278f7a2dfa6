import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def draw():
    """`draw(path, blue, rng)` saves an orange disc on black, with this much blue, and returns its name."""

    def save(path, blue, rng):
        inside = np.hypot(*np.mgrid[-31.5:32, -31.5:32]) < 30
        pixels = (np.array([190, 100, blue]) + rng.normal(0, 6, (64, 64, 3))) * inside[..., None]
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path)
        return path.name

    return save
