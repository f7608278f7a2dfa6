import numpy as np
import pytest

from retinacast.experiments.studies.outliner.augmentation import simulated
from retinacast.measuring.outliner import Outliner
from retinacast.measuring.results import SHIPPED_WEIGHTS


@pytest.fixture(scope="session")
def outliner(downloaded):
    return downloaded(Outliner, SHIPPED_WEIGHTS)


@pytest.fixture(scope="session")
def eyes():
    """Simulated photographs with their true ellipses, from a seed that the fitting does not use."""
    return simulated(4, np.random.default_rng(2024))
