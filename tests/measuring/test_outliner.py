"""The weights that ship, on simulated photographs whose discs and cups are known."""

import cv2
import numpy as np
import pytest

from retinacast.data.photographs.inspection import BOTH_EYES, NOT_IN_COLOUR
from retinacast.data.photographs.reading import read_photograph
from retinacast.experiments.studies.outliner.scoring import CHANGES, dice, measure_pixels
from retinacast.files import file_digest
from retinacast.measuring.results import NO_CUP, ON_ITS_SIDE, UNCLEAR_MARGIN, WEIGHTS_FOLDER


def test_the_weights_are_small_never_change_and_have_a_model_card():
    files = sorted(WEIGHTS_FOLDER.glob("*.keras"))
    assert sum(path.stat().st_size for path in files) < 5_000_000
    # Saved runs name these files. New weights get a new name.
    assert {path.stem: file_digest(path)[:12] for path in files} == {
        "outliner-1": "637fcc9aa253",
        "outliner-2": "fabe12e0d1d8",
    }
    card = (WEIGHTS_FOLDER / "model-card.md").read_text(encoding="utf-8")
    assert all(words in card for words in ("GRAPE", "Drishti-GS", "model-labelled"))


@pytest.mark.slow
def test_it_measures_whole_photographs_and_crops(outliner, eyes):
    for eye in eyes:
        whole = measure_pixels(outliner, eye.pixels)
        assert dice(eye.outlines[0], whole.disc) > 0.9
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
    for path in sorted((shared / "medpix" / "images").iterdir())[:1200:200]:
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
        assert found.flags, name


def crop_of(eye, reach=55):
    x, y = round(eye.disc.x), round(eye.disc.y)
    return eye.pixels[y - reach : y + reach, x - reach : x + reach]


@pytest.mark.slow
def test_a_photograph_on_its_side_gets_no_ratio(outliner, eyes):
    reasons = []
    for pixels in (eyes[0].pixels, eyes[1].pixels, crop_of(eyes[2])):
        for turns in (1, 3):
            found = measure_pixels(outliner, np.rot90(pixels, turns).copy())
            assert found.vcdr is None
            reasons += found.flags
        assert measure_pixels(outliner, np.rot90(pixels, 2).copy()).vcdr is not None
    assert reasons.count(ON_ITS_SIDE) >= 4  # The finder itself may refuse a turned disc.


@pytest.mark.slow
def test_two_eyes_in_one_picture_or_no_colour_give_no_ratio(outliner, eyes):
    for pixels, reason in [
        (np.hstack([eyes[0].pixels, eyes[1].pixels[:, ::-1]]), BOTH_EYES),
        (np.hstack([crop_of(eyes[0]), crop_of(eyes[1])[:, ::-1]]), BOTH_EYES),
        (np.vstack([crop_of(eyes[0]), crop_of(eyes[1])[:, ::-1]]), BOTH_EYES),
        (eyes[0].pixels[..., [1, 1, 1]].copy(), NOT_IN_COLOUR),
    ]:
        found = measure_pixels(outliner, pixels)
        assert (found.vcdr, found.flags) == (None, (reason,))


@pytest.mark.slow
def test_a_disc_with_no_cup_to_be_seen_gets_no_ratio_or_a_small_one(outliner, eyes):
    for eye in eyes[:2]:
        tissue = cv2.morphologyEx(eye.pixels, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)) + np.float32(1)
        distance = eye.disc.distance(eye.pixels.shape)
        rim = np.percentile(tissue[distance < 0.9], 20, axis=0)
        flat = np.where(distance[..., None] < 0.95, eye.pixels * rim / tissue, eye.pixels)
        found = measure_pixels(outliner, flat.clip(0, 255).astype(np.uint8))
        assert found.vcdr <= 0.3 if found.vcdr else found.flags in ((NO_CUP,), (UNCLEAR_MARGIN,))
