"""Which tables, visits and horizons are like those of training."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast import InputError
from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.data.sources import read_visits
from retinacast.data.training_ranges import (
    CovariateRange,
    TrainingRanges,
    checked_ranges,
    column_fault,
    training_ranges,
    why_no_horizon,
    why_no_risk,
)
from retinacast.settings import resolve

FIELDS = resolve("glim", "small", image_encoder="none", covariates=["md"])
FIELDS_AND_AGE = resolve("glim", "small", image_encoder="none", covariates=["md", "age"])
PHOTOGRAPHS = resolve("glim", "small")
BOTH = resolve("glim", "small", covariates=["md"])
ALWAYS_GRADED = resolve("glim", "small", hide_labels=0.0)
LATELY = "in the 36 months up to the latest visit"
PICTURE = Photograph(Path("a.jpg"))


def visit(months=0.0, photograph=None, label=0, **covariates):
    return Visit(months, photograph, label, covariates=covariates)


def eyes_with(values, convert=lambda md: md, graded=True):
    """An eye of three visits around each mean deviation, positive under -6 dB."""

    def history(md):
        for n, own in enumerate((md + 0.3, md, md - 0.4)):
            yield visit(12.0 * n, label=int(own < -6) if graded else None, md=convert(own))

    return [EyeHistory(str(number), "OD", tuple(history(md))) for number, md in enumerate(values)]


def clinic(eyes, seed, mean_loss_db=9.0):
    return np.maximum(2 - np.random.default_rng(seed).gamma(1.8, mean_loss_db / 1.8, eyes), -32)


SEEN = CovariateRange.of("md", eyes_with(clinic(300, 0)))


@pytest.mark.parametrize("graded", [True, False])
@pytest.mark.parametrize(("factor", "offset"), [(-1, 0), (0.1, 0), (0.01, 0), (10, 0), (-0.1, 0), (1, 30)])
def test_a_column_of_another_sign_or_unit_is_found(factor, offset, graded):
    eyes = eyes_with(clinic(60, 1), lambda md: factor * md + offset, graded)
    assert column_fault("md", eyes, SEEN)


def test_a_column_that_is_filled_with_zeros_or_standardised_is_found():
    values = clinic(60, 1)
    assert "the same" in column_fault("md", eyes_with(values, lambda md: 0.0), SEEN)
    standardised = eyes_with(values, lambda md: (md - values.mean()) / values.std())
    assert column_fault("md", standardised, SEEN)


def test_a_few_eyes_are_enough_to_show_a_reversed_sign():
    assert "sign" in column_fault("md", eyes_with([-2, -4, -5.5], lambda md: -md), SEEN)


@pytest.mark.parametrize("graded", [True, False])
@pytest.mark.parametrize(
    "values",
    [
        clinic(200, 1, mean_loss_db=5),
        clinic(200, 1, mean_loss_db=16),
        np.random.default_rng(1).normal(0, 1.3, 200),
        [-1.5],
        [0.5, 1.0, 1.5],
        [-0.8, -1.0, -1.2, -1.5, -2.0, -2.5],
        [-25, -28, -29],
    ],
    ids=["milder", "worse", "healthy", "one", "three healthy", "six mild", "three advanced"],
)
def test_other_ordinary_eyes_pass(values, graded):
    assert column_fault("md", eyes_with(values, graded=graded), SEEN) == ""


@given(st.integers(1, 40), st.integers(1, 10_000))
def test_any_sample_of_the_same_clinic_passes(eyes, seed):
    assert column_fault("md", eyes_with(clinic(eyes, seed)), SEEN) == ""


def test_each_public_clinic_passes_on_the_others_ranges(shared):
    tables = [shared / name / "visits.csv" for name in ("rotterdam", "uwhvf")]
    first, second = (read_visits(table, need_images=False).records for table in tables)
    for name in ("md", "age"):
        assert column_fault(name, first, CovariateRange.of(name, second)) == ""
        assert column_fault(name, second, CovariateRange.of(name, first)) == ""


def test_an_accepted_column_brings_its_own_range():
    eyes, ranges = eyes_with(clinic(30, 1), lambda md: -md), TrainingRanges(covariates={"md": SEEN})
    with pytest.raises(InputError, match=r"(?s)'md' in new\.csv.*--accept-column 'md'"):
        checked_ranges(eyes, FIELDS, ranges, [], "new.csv")
    with pytest.raises(InputError, match="Unknown covariate 'iop'"):
        checked_ranges(eyes, FIELDS, ranges, ["iop"], "new.csv")
    accepted = checked_ranges(eyes, FIELDS, ranges, ["MD"], "new.csv")
    assert not any(why_no_risk(eye.visits, FIELDS, accepted) for eye in eyes)
    assert any(why_no_risk(eye.visits, FIELDS, ranges) for eye in eyes)


@pytest.mark.parametrize(
    ("settings", "visits", "reason"),
    [
        (FIELDS, [visit(md=-2)], ""),
        (FIELDS, [visit(md=-2), visit(24)], ""),
        (FIELDS, [visit(), visit(24)], "no value for md"),
        (FIELDS, [visit(photograph=PICTURE)], "no value for md"),
        (FIELDS, [visit(md=-2), visit(60)], f"no value for md {LATELY}"),
        (FIELDS_AND_AGE, [visit(age=60)], "no value for md"),
        (FIELDS_AND_AGE, [visit(age=60), visit(6, md=-2)], ""),
        (PHOTOGRAPHS, [visit(photograph=PICTURE, label=None)], ""),
        (PHOTOGRAPHS, [visit(md=-2)], "no usable photograph"),
        (BOTH, [visit(md=-2)], "no usable photograph"),
        (BOTH, [visit(photograph=PICTURE)], "no value for md"),
        (BOTH, [visit(photograph=PICTURE), visit(60, md=-2)], ""),
        (BOTH, [visit(md=-2), visit(60, PICTURE)], f"no value for md {LATELY}"),
        (PHOTOGRAPHS, [visit(photograph=PICTURE), visit(60)], f"no usable photograph {LATELY}"),
        (BOTH, [visit()], "no usable photograph and no value for md"),
        (ALWAYS_GRADED, [visit(photograph=PICTURE, label=None)], "the latest visit is ungraded"),
        (resolve("carry-forward", "small"), [visit()], ""),
    ],
)
def test_a_risk_needs_every_input_that_training_always_had(settings, visits, reason):
    assert why_no_risk(visits, settings, TrainingRanges()) == reason


@pytest.mark.parametrize(("lacking", "learned"), [(3, False), (20, True)])
def test_a_model_can_do_without_what_training_often_lacked_but_not_without_everything(lacking, learned):
    eyes = eyes_with(clinic(60, 0))
    for number, eye in enumerate(eyes):
        photograph = PICTURE if number >= lacking else None
        eyes[number] = replace(eye, visits=tuple(replace(v, photograph=photograph) for v in eye.visits))
    ranges = training_ranges(eyes, BOTH)
    assert (why_no_risk([visit(md=-2)], BOTH, ranges) == "") == learned
    assert why_no_risk([visit(photograph=PICTURE)], BOTH, ranges) == "no value for md"
    either = ranges.model_copy(update={"usual_gaps": [("image", "absent"), ("md", "absent")]})
    assert why_no_risk([visit()], BOTH, either)


@pytest.mark.parametrize(("md", "far"), [(-15, False), (-25, False), (5, False), (-25.1, True), (58, True)])
def test_one_value_over_a_standard_deviation_beyond_the_range_leaves_no_risk(md, far):
    ranges = TrainingRanges(covariates={"md": CovariateRange(low=-20, high=0, mean=-8, standard_deviation=5)})
    reason = why_no_risk([visit(md=md), visit(12, md=-3)], FIELDS, ranges)
    assert reason == (f"md of {md} is far outside the training values (-20 to 0)" if far else "")


@pytest.mark.parametrize(("months", "words"), [(2, "below"), (3, ""), (60, ""), (72, "beyond")])
def test_horizons_end_a_little_outside_those_of_training(months, words):
    reason = why_no_horizon(months, (5.5, 58.0))
    assert words in reason and bool(reason) == bool(words)
