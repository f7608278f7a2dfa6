import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.data.clips import cut
from retinacast.data.follow_up import at_risk, follow_up
from retinacast.data.objectives import objective_of
from retinacast.data.simulation import simulate_truth
from retinacast.settings import resolve
from tests.cohorts import eye_of

OPEN = math.inf


@pytest.mark.parametrize(
    ("labels", "index", "confirm", "interval"),
    [
        ([0, 0, 1], 0, False, (12, 24)),
        ([0, None, 1], 0, False, (0, 24)),
        ([0, 0, None], 0, False, (12, OPEN)),
        ([0, 1, 0, 0, 1], 0, False, (0, 12)),
        ([0, 1, 0, 1, None, 1], 0, True, (24, 36)),
        ([0, 1, 0, 1, None, 1], 2, True, (0, 12)),
        ([0, 0, 1], 0, True, (12, OPEN)),
        ([0, 0, 0], 0, True, (12, OPEN)),
        ([0, 1, 0], 0, True, (12, OPEN)),
    ],
)
def test_a_conversion_lies_between_two_visits(labels, index, confirm, interval):
    assert follow_up(eye_of(labels).visits, index, confirm).interval_months == interval


@pytest.mark.parametrize(
    ("labels", "unconfirmed", "confirmed"),
    [
        ([None], True, True),
        ([0, None, 0], True, True),
        ([0, 1, None], False, False),
        ([0, 1, 0], False, True),
        ([1, None, 1, 0], False, False),
        ([1, 1, 1, 0], False, False),
    ],
)
def test_the_time_at_risk_ends_at_the_first_positive_or_the_first_confirmed(labels, unconfirmed, confirmed):
    assert [at_risk(eye_of(labels).visits, confirm) for confirm in (False, True)] == [unconfirmed, confirmed]


@given(st.lists(st.sampled_from([0, 1, None]), min_size=1, max_size=9), st.booleans())
def test_an_eye_converts_once_in_training_and_in_scores(labels, confirm):
    objective = objective_of(settings := resolve("glim-survival", confirm_conversion=confirm))
    clip = cut(eye_of(labels), settings)
    assert len({later.months for visit in clip.shown if (later := objective.targets(clip, visit)[1])}) <= 1
    assert sum(objective.next_label(clip.eye, visit) or 0 for visit in clip.shown[:-1]) <= 1


@pytest.mark.parametrize(
    ("labels", "confirm"), [([1, 0], False), ([None, 1], False), ([0, None], False), ([0, 1], True)]
)
def test_only_a_negative_visit_with_a_telling_later_one_is_followed(labels, confirm):
    assert follow_up(eye_of(labels).visits, 0, confirm) is None


def test_an_unconfirmed_positive_is_no_target():
    objective = objective_of(settings := resolve("glim-survival", confirm_conversion=True))
    clip = cut(eye_of([0, 1, 0, 1, 1]), settings)
    assert [objective.next_label(clip.eye, index) for index in range(4)] == [0, None, 1, None]
    assert [visit.months for visit in objective.targets(clip, 0)] == [24, 36]


def test_losing_eyes_to_follow_up_only_cuts_their_histories():
    whole, lossy = (simulate_truth(eyes=50, lost_share=share).eyes for share in (0, 0.4))
    assert sum(len(a.visits) > len(b.visits) for a, b in zip(whole, lossy, strict=True)) == 20
    assert all(a.visits[: len(b.visits)] == b.visits for a, b in zip(whole, lossy, strict=True))
