"""Bringing a visit's view into the geometry and light of the eye's first."""

import cv2
import numpy as np
import pytest

import retinacast
from retinacast.data.photographs.alignment import NOT_ALIGNED, align, align_photographs, register
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph
from retinacast.data.sources import read_visits


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    photograph = (
        read_visits(retinacast.simulate(tmp_path_factory.mktemp("eyes"), eyes=4).visits)
        .records[0]
        .photographs[0]
    )
    return prepare_photographs([photograph], "disc", 128)[0].pixels()


@pytest.mark.parametrize(("degrees", "zoom", "shift"), [(0, 1, (9, -6)), (8, 1, (0, 0)), (-5, 1.08, (-4, 5))])
def test_a_known_move_and_a_change_of_light_are_undone(first, degrees, zoom, shift):
    truth = cv2.getRotationMatrix2D((63.5, 63.5), degrees, zoom) + np.column_stack([np.zeros((2, 2)), shift])
    light = np.linspace(0.6, 0.9, 128)[None, :, None] * (1, 0.9, 1.1)
    later = cv2.warpAffine((first * light).astype("uint8"), truth, (128, 128))
    corners = np.array([[32, 32, 96, 96], [32, 96, 32, 96], [1, 1, 1, 1]])
    assert np.abs((register(later, first) - truth) @ corners).max() < 1
    aligned, found = align(later, first)
    assert found
    assert np.abs(aligned - first.astype(int)).mean() < 0.2 * np.abs(later - first.astype(int)).mean()


def test_a_local_change_survives(first):
    later = first.copy()
    later[60:68, 20:28] += 40
    difference = align(later, first)[0] - first.astype(int)
    assert difference[61:67, 21:27].mean() > 33
    assert np.abs(difference[:, 64:]).mean() < 2


def test_a_picture_that_matches_nothing_is_flagged(small_cohort, tmp_path):
    earlier, later = read_visits(small_cohort).records[0].photographs[:2]
    cv2.imwrite(str(tmp_path / "noise.png"), np.random.default_rng(0).integers(20, 255, (96, 96, 3), "uint8"))
    views = align_photographs(
        [(p, earlier) for p in (earlier, later, Photograph(tmp_path / "noise.png"))], "polar", 48
    )
    assert [NOT_ALIGNED in view.flags for view in views] == [False, False, True]
    assert {view.pixels().shape for view in views} == {(48, 48, 3)}
