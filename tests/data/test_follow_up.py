import math

import pytest

from retinacast.data.clips import cut, next_label, targets_of
from retinacast.data.follow_up import follow_up
from retinacast.data.simulation import simulate_truth
from retinacast.settings import resolve
from tests.cohorts import eye_of

OPEN = math.inf


@pytest.mark.parametrize(
    ("labels", "index", "confirm", "interval", "months"),
    [
        ([0, 0, 1], 0, False, (12, 24), 18),
        ([0, None, 1], 0, False, (0, 24), 12),
        ([0, 0, None], 0, False, (12, OPEN), 12),
        ([0, 1, 0, 0, 1], 0, False, (0, 12), 6),
        ([0, 1, 0, 0, 1], 2, False, (12, 24), 18),
        ([0, 1, 0, 1, None, 1], 0, True, (24, 36), 30),
        ([0, 0, 1], 0, True, (12, OPEN), 12),
        ([0, 0, 0], 0, True, (12, OPEN), 12),
        ([0, 1, 0], 0, True, (12, OPEN), 12),
    ],
)
def test_a_conversion_lies_between_two_visits(labels, index, confirm, interval, months):
    later = follow_up(eye_of(labels).visits, index, confirm)
    assert (later.interval_months, later.months) == (interval, months)


@pytest.mark.parametrize(
    ("labels", "confirm"), [([1, 0], False), ([None, 1], False), ([0, None], False), ([0, 1], True)]
)
def test_only_a_negative_visit_with_a_telling_later_one_is_followed(labels, confirm):
    assert follow_up(eye_of(labels).visits, 0, confirm) is None


def test_an_unconfirmed_positive_is_no_target():
    settings = resolve("glim-survival", confirm_conversion=True)
    clip = cut(eye_of([0, 1, 0, 1, 1]), settings)
    assert [next_label(clip, index, settings) for index in range(5)] == [0, None, 1, None, None]
    assert [visit.months for visit in targets_of(clip, 0, settings)] == [24, 36]


def test_losing_eyes_to_follow_up_only_cuts_their_histories():
    whole, lossy = (simulate_truth(eyes=50, lost_share=share).eyes for share in (0, 0.4))
    assert sum(len(a.visits) > len(b.visits) for a, b in zip(whole, lossy, strict=True)) == 20
    assert all(a.visits[: len(b.visits)] == b.visits for a, b in zip(whole, lossy, strict=True))
