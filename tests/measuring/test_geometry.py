"""Ellipses, views and the search, without the fitted model."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.photographs.views import Window
from retinacast.measuring.outliner import ellipse_of, search, standardised
from retinacast.measuring.results import Ellipse
from retinacast.models.outliner import MAP_SIZE, VIEW_SIZE


def as_map(mask):
    return cv2.resize(np.float32(mask), (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_AREA)


def test_a_quarter_turn_swaps_width_and_height():
    assert Ellipse(1, 2, 10, 20).moved(np.array([[0, -2, 5], [2, 0, 0]])) == (1, 2, 40, 20)


@given(st.floats(60, 90), st.floats(60, 90), st.floats(25, 110), st.floats(25, 110))
def test_an_ellipse_is_read_back_from_its_map(x, y, width, height):
    drawn = Ellipse(x, y, width, height)
    mask = drawn.distance((VIEW_SIZE, VIEW_SIZE)) < 1
    mask[:6, :6] = True  # A stray patch is left out.
    assert list(ellipse_of(as_map(mask))) == pytest.approx(list(drawn), abs=VIEW_SIZE / MAP_SIZE / 2)


def test_a_view_does_not_depend_on_exposure_tint_or_haze():
    view = np.random.default_rng(0).uniform(40, 160, (20, 20, 3))
    assert standardised(view * (1.3, 0.7, 0.9) + 20) == pytest.approx(standardised(view), abs=0.01)


def sees_white(views):
    maps = np.stack([as_map(view[..., 0] > 200) for view in views])[..., None]
    return {"map": maps, "present": maps.max(axis=(1, 2))}


def test_the_search_finds_the_scale_from_a_later_start():
    disc = Ellipse(400, 120, 50, 62)
    pixels = np.dstack([np.uint8(100 + 155 * (disc.distance((300, 500)) < 1))] * 3)
    beside, whole = Window(100, 100, 80), Window(250, 150, 250)
    assert search(sees_white, pixels, [beside]) is None
    assert search(sees_white, pixels, [beside, whole]).disc == pytest.approx(disc, abs=1)
