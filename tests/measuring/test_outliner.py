"""The weights that ship, on simulated photographs whose discs and cups are known."""

import cv2
import numpy as np
import pytest

from retinacast.data.photographs.reading import read_photograph
from retinacast.experiments.studies.outliner.scoring import CHANGES, dice, measure_pixels
from retinacast.measuring.photographs import SHIPPED_WEIGHTS
from retinacast.measuring.results import DISC_CUT_OFF, NO_DISC


def test_the_weights_are_small_and_have_a_model_card():
    assert SHIPPED_WEIGHTS.stat().st_size < 2_000_000
    card = SHIPPED_WEIGHTS.with_name("model-card.md").read_text(encoding="utf-8")
    assert "GRAPE" in card
    assert "model-labelled" in card


@pytest.mark.slow
def test_it_measures_whole_photographs_and_crops(outliner, eyes):
    for eye in eyes:
        whole = measure_pixels(outliner, eye.pixels)
        assert dice(whole.disc, eye.disc) > 0.9
        assert whole.vcdr == pytest.approx(eye.vcdr, abs=0.1)
        x, y = round(eye.disc.x), round(eye.disc.y)
        crop = measure_pixels(outliner, cv2.resize(eye.pixels[y - 50 : y + 50, x - 45 : x + 55], (300, 300)))
        assert crop.disc.height == pytest.approx(3 * eye.disc.height, rel=0.08)
        assert crop.vcdr == pytest.approx(whole.vcdr, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_photograph_keeps_its_ratio(outliner, eyes, change):
    before, after = (measure_pixels(outliner, p) for p in (eyes[0].pixels, CHANGES[change](eyes[0].pixels)))
    assert after.vcdr == pytest.approx(before.vcdr, abs=0.03)


@pytest.mark.slow
def test_scans_get_no_number(outliner, shared):
    for path in sorted((shared / "medpix" / "images").iterdir())[:1200:70]:
        assert measure_pixels(outliner, read_photograph(path)).vcdr is None, path.name


@pytest.mark.slow
def test_a_picture_without_a_whole_disc_gets_a_flag_and_no_number(outliner, eyes):
    eye, rng = eyes[0], np.random.default_rng(0)
    moon = cv2.circle(np.full((300, 300, 3), (170, 80, 40), np.uint8), (150, 150), 70, (250, 220, 150), -1)
    pictures = {
        "black": np.zeros((200, 300, 3), np.uint8),
        "one pixel": np.full((1, 1, 3), 200, np.uint8),
        "noise": rng.integers(256, size=(200, 200, 3), dtype=np.uint8),
        "a bright circle": moon,
        "the macula": eye.pixels[120:330, 60:240].copy(),
        "half a disc": eye.pixels[:, : round(eye.disc.x)].copy(),
    }
    for name, pixels in pictures.items():
        found = measure_pixels(outliner, pixels)
        assert (found.vcdr, found.disc, found.cup) == (None, None, None), name
        assert {NO_DISC, DISC_CUT_OFF} & set(found.flags), name
