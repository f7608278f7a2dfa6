"""Whole photographs, crops and pairs, whatever lies around them."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from retinacast.data.photographs import disc
from retinacast.data.photographs.inspection import BLUE_FUNDUS
from retinacast.data.photographs.preparation import DOUBTFUL_KIND, STEREO_PAIR, prepare_photographs
from retinacast.data.records import Photograph

COLOURS = st.tuples(*[st.integers(0, 255)] * 3)
CROP = np.s_[155:275, 282:402]


@pytest.fixture
def prepared(save):
    def prepare(pixels, view="polar", **stated):
        return prepare_photographs([Photograph(save("a.bmp", pixels), **stated)], view, 64)[0]

    return prepare


def framed(pixels, line, colour):
    return cv2.copyMakeBorder(pixels, line, line, line, line, cv2.BORDER_CONSTANT, value=colour)


def on(colour, eye):
    return np.where(eye.max(axis=2, keepdims=True) < 25, np.uint8(colour), eye)


@pytest.mark.parametrize("part", [np.s_[80:368, 40:408], np.s_[110:340, 64:390]], ids=["corners", "none"])
def test_a_whole_photograph_cut_tight_keeps_its_disc_and_scale(eye, true_disc, prepared, part):
    plain, disc = prepared(eye), true_disc - (part[1].start, part[0].start)
    for view in (prepared(eye[part]), prepared(eye[part], disc=tuple(disc.tolist()))):
        assert (view.kind, view.flags) == ("whole", ())
        assert np.linalg.norm(view.window[:2] - disc) < 3
        assert view.window.reach == pytest.approx(plain.window.reach, rel=0.1)


@settings(max_examples=25)
@given(COLOURS, st.integers(0, 255), st.sampled_from([0, 1, 3, 25]))
@example(colour=(104, 87, 87), grey=92, line=1)
def test_no_frame_or_surround_moves_the_field(eye, colour, grey, line):
    plain, found = disc.find_field(eye), disc.find_field(framed(on(grey, eye), line, colour))
    assert not found.is_crop
    assert (found.x - line, found.y - line) == pytest.approx((plain.x, plain.y), abs=3)
    assert found.radius == pytest.approx(plain.radius, rel=0.025)


@pytest.mark.parametrize("view", ["polar", "fundus"])
@pytest.mark.parametrize("colour", [(128, 128, 128), (20, 60, 200)])
def test_a_coloured_surround_is_black_in_the_view(eye, prepared, view, colour):
    plain, other = prepared(eye, view).pixels().astype(int), prepared(on(colour, eye), view)
    assert other.flags == ()
    assert np.abs(other.pixels() - plain).mean() < 4


def test_a_framed_crop_is_still_a_crop(eye, prepared):
    plain, other = prepared(eye[CROP]), prepared(framed(eye[CROP], 20, (150, 150, 150)))
    assert (other.kind, other.flags) == ("crop", ())
    assert np.subtract(other.window[:2], 20) == pytest.approx(plain.window[:2], abs=2)
    assert other.window.reach == pytest.approx(plain.window.reach, rel=0.05)


@pytest.mark.parametrize("kind", ["crop", "whole"])
def test_of_a_stereo_pair_the_left_picture_is_used(eye, true_disc, prepared, kind):
    left, right, corner = {
        "crop": (eye[140:295, 285:405], eye[143:298, 279:399], (285, 140)),
        "whole": (eye[:, 30:420], eye[:, 24:414], (30, 0)),
    }[kind]
    view = prepared(np.hstack([left, right]))
    assert (view.kind, view.flags) == (kind, (STEREO_PAIR,))
    assert np.linalg.norm(view.window[:2] - (true_disc - corner)) < 3
    assert view.window.reach == pytest.approx(60, rel=0.1)


def test_swapped_red_and_blue_are_flagged(eye, prepared):
    assert prepared(eye[..., ::-1]).flags == prepared(eye[..., ::-1], "fundus").flags == (BLUE_FUNDUS,)


def test_a_doubtful_kind_is_flagged_until_it_is_stated(eye, prepared, monkeypatch, tmp_path):
    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(disc, "_crop_log_odds", lambda *_: -0.5)
    monkeypatch.setattr(disc, "_CLEAR_SCORE", 0)  # As if it also held a small disc.
    assert prepared(eye[CROP]).flags == prepared(eye[CROP], disc=(60, 60)).flags == (DOUBTFUL_KIND,)
    assert prepared(eye[CROP], kind="crop").flags == prepared(eye[CROP], disc_diameter_px=57).flags == ()


def test_a_stated_kind_or_diameter_wins(eye, true_disc, prepared):
    assert prepared(eye[CROP], kind="crop").key == prepared(eye[CROP]).key
    assert prepared(eye, kind="whole").key == prepared(eye).key
    assert prepared(eye[CROP], kind="whole").window.reach == pytest.approx(0.27 * 60 * 2**0.5, rel=0.02)
    assert prepared(eye, kind="crop").window.reach > 200
    # A narrow field, whose disc is twice as large as its circle suggests.
    narrow = cv2.resize(eye[107:327, 190:410], None, fx=4, fy=4)
    narrow *= cv2.circle(np.zeros((880, 880, 1), np.uint8), (440, 440), 438, 1, -1)
    view = prepared(narrow, disc_diameter_px=228)
    assert view.window.reach == pytest.approx(2.08 * 114)
    assert np.linalg.norm(view.window[:2] - (true_disc - (190, 107)) * 4) < 12


def test_a_stretched_field_with_a_central_glare_is_no_crop():
    oval = cv2.ellipse(
        np.zeros((256, 256, 3), np.uint8), (128, 128), (100, 150), 0, 0, 360, (120, 80, 30), -1
    )
    glare = cv2.GaussianBlur(cv2.circle(np.zeros_like(oval), (128, 128), 40, (90, 90, 90), -1), (0, 0), 6)
    assert not disc.find_field(oval + glare * (oval > 0)).is_crop


def test_a_crop_behind_a_round_mask_is_flagged(eye, prepared):
    masked = cv2.resize(eye[CROP], (360, 360)) * cv2.circle(
        np.zeros((360, 360, 1), np.uint8), (180, 180), 179, 1, -1
    )
    assert DOUBTFUL_KIND in prepared(masked).flags
    assert prepared(masked, disc=(190, 185)).flags == (DOUBTFUL_KIND,)
    assert prepared(masked, kind="crop").flags == prepared(eye).flags == ()


def test_grape_s_least_typical_crops_are_taken_for_crops_without_a_flag(shared):
    paths = [shared / "grape" / "roi" / f"{name}.jpg" for name in ("29_OS_1", "53_OD_1", "53_OD_2")]
    views = prepare_photographs([Photograph(path) for path in paths], "polar", 32)
    assert {(view.kind, view.flags) for view in views} == {("crop", ())}
