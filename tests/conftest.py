import gc
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import retinacast.backend  # Before any test imports Keras.
from retinacast.cli.main import main
from tests.browser import Browser
from tests.cohorts import QUICK, eagerly

SHARED = Path(__file__).parents[2] / "shared" / "data"

gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects, which are all kept.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The files with slow tests come first, so that no process is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)
    gc.freeze()  # The libraries' objects are never garbage.


@pytest.fixture(scope="module", autouse=True)
def _graphs_freed():
    """The more graphs TensorFlow holds, the longer it takes to free each."""
    yield
    gc.collect()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RETINACAST_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets. Tests that use it skip where it is absent."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data sets in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def downloaded():
    """`downloaded(load, *args)` calls `load`, and skips the test if the hub is out of reach, except in CI."""
    from retinacast.errors import DownloadError

    def call(load, *args, **kwargs):
        try:
            return load(*args, **kwargs)
        except DownloadError as error:
            if os.environ.get("RETINACAST_TEST_REQUIRE_HUB"):
                raise
            pytest.skip(f"needs a download: {error}")

    return call


@pytest.fixture(scope="session")
def small_cohort(tmp_path_factory):
    """The visit table of 16 simulated eyes, half of which convert."""
    return retinacast.simulate(
        tmp_path_factory.mktemp("cohort"), eyes=16, conversion_rate=0.5, image_size=96
    ).visits


@pytest.fixture(scope="session")
@eagerly
def small_run(small_cohort, tmp_path_factory):
    """C-GLIM-Net after two epochs on `small_cohort`. Copy its folder before changing it."""
    folder = tmp_path_factory.mktemp("run") / "run"
    return retinacast.train(small_cohort, folder, model="c-glim", **QUICK, epochs=2, covariates=["iop"])


@pytest.fixture
def program(monkeypatch, capsys):
    """Run a command in this process, and return its status with what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["retinacast", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        gc.enable()  # `caption` turns the collector off for the rest of its process.
        return stop.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    """Headless Chromium. Tests that use it skip where it is absent."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium on the PATH")
    return Browser(program, tmp_path_factory.mktemp("browser"))


@pytest.fixture(scope="session")
def draw():
    """`draw(path, blue, rng)` saves an orange disc on black, with this much blue, and returns its name."""

    def save(path, blue, rng):
        radius = np.hypot(*np.mgrid[-31.5:32, -31.5:32])
        light = (radius < 30) * (1 - radius / 120)  # An even disc would be a blank frame.
        pixels = (np.array([190, 100, blue]) + rng.normal(0, 6, (64, 64, 3))) * light[..., None]
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path)
        return path.name

    return save
