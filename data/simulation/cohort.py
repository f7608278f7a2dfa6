"""Who is in the simulated cohort, when they come, and how their cups grow. Nothing here draws or writes."""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Literal, NamedTuple, get_args

import numpy as np

from retinacast.data.records import DAYS_PER_MONTH, EyeHistory, Visit
from retinacast.data.simulation.drawing import CAMERAS, FINDINGS
from retinacast.data.simulation.truth import (
    TYPICAL_THRESHOLD,
    CohortTruth,
    HistoryTruth,
    SimulatedEye,
    SimulatedVisit,
    cup_after,
    draw_history_conversions,
    draw_history_cups,
    draw_history_schedules,
    share_negative,
)
from retinacast.errors import InputError, unknown_name

Scenario = Literal["size", "history"]

_PATIENTS_PER_EYE = 264 / 405
_VISITS_PER_EYE = 3671 / 405
_FEWEST_VISITS = 6
_YEAR_DAYS = 365.25
_LONGEST_GAP_DAYS = 4748  # 13 years
_LAST_DAY = datetime.date(2018, 12, 31)


class _Patient(NamedTuple):
    """Both eyes are photographed on the same days, though one may stop sooner."""

    sex: str
    days: np.ndarray
    first_date: datetime.date
    first_age: float
    cameras: list[str]


class _Courses(NamedTuple):
    """What a scenario decides. All but `patients` have an entry for each eye, and `truth` takes the eyes."""

    patients: list[_Patient]
    first_cups: np.ndarray
    growths: np.ndarray
    raised_mmhg: np.ndarray
    labels: list[np.ndarray]
    conversion_months: np.ndarray
    truth: Callable[[tuple[SimulatedEye, ...]], CohortTruth]


def require_whole(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")


def simulate_truth(
    *,
    eyes: int = 405,
    conversion_rate: float = 37 / 405,
    seed: int = 0,
    lost_share: float = 0.0,
    scenario: Scenario = "size",
) -> CohortTruth:
    """The cohort that `simulate` draws for these arguments, without its photographs or files.

    Exactly round(eyes * conversion_rate) eyes convert, and every eye starts negative. Then `lost_share`
    of the eyes are lost to follow-up, which hides some of those conversions.
    """
    require_whole("eyes", eyes, 1, 100_000)
    require_whole("seed", seed, 0, 2**32 - 1)
    if not 0 <= conversion_rate <= 1:
        raise InputError(f"conversion_rate must be from 0 to 1, not {conversion_rate!r}.")
    if not 0 <= lost_share <= 1:
        raise InputError(f"lost_share must be from 0 to 1, not {lost_share!r}.")
    if scenario not in get_args(Scenario):
        raise unknown_name("scenario", str(scenario), get_args(Scenario))
    # Apart from each other, so that the conversion rate can't change a date, a camera or a lesion.
    clinic, disease, losses = np.random.default_rng(seed).spawn(3)

    patient_of_eye, sides = _pair_eyes(eyes, clinic)
    draw = _by_history if scenario == "history" else _by_size
    courses = draw(patient_of_eye, round(eyes * conversion_rate), clinic, disease)

    records = []
    for index, number in enumerate(patient_of_eye):
        patient, labels = courses.patients[number], courses.labels[index]
        months = patient.days[: len(labels)] / DAYS_PER_MONTH
        cups = cup_after(months, courses.first_cups[index], courses.growths[index])
        usual_pressure = clinic.normal(15.5, 2) + courses.raised_mmhg[index]
        visits = tuple(
            SimulatedVisit(
                date=patient.first_date + datetime.timedelta(days=int(day)),
                months=float(month),
                cup_to_disc=float(cup),
                label=int(label),
                age=int(patient.first_age + day / _YEAR_DAYS),
                iop_mmhg=_pressure(usual_pressure, clinic),
                camera=camera,
            )
            for day, month, cup, label, camera in zip(
                patient.days, months, cups, labels, patient.cameras, strict=False
            )
        )
        finding = FINDINGS[clinic.integers(len(FINDINGS))] if clinic.random() < 0.6 else None
        records.append(
            SimulatedEye(
                patient_id=f"SIM{number + 1:04d}",
                eye=sides[index],
                sex=patient.sex,
                growth_per_year=float(courses.growths[index]),
                finding=finding,
                many_lesions=finding is not None and bool(clinic.random() < 0.5),
                visits=visits,
                conversion_months=float(courses.conversion_months[index]),
            )
        )
    for index in losses.permutation(eyes)[: round(eyes * lost_share)]:
        visits = records[index].visits
        records[index] = replace(records[index], visits=visits[: losses.integers(2, len(visits))])
    return courses.truth(tuple(records))


def _by_size(
    patient_of_eye: np.ndarray, converting: int, clinic: np.random.Generator, disease: np.random.Generator
) -> _Courses:
    counts = _visit_counts(patient_of_eye, clinic)
    patients = _patients(_schedules(patient_of_eye, counts, clinic), clinic)
    months = [
        patients[number].days[:count] / DAYS_PER_MONTH
        for number, count in zip(patient_of_eye, counts, strict=True)
    ]
    span_months = np.array([times[-1] for times in months])
    first_cups, growths = _trajectories(patient_of_eye, span_months, converting, disease)
    limits = _thresholds(first_cups, cup_after(span_months, first_cups, growths), converting, disease)
    labels = [
        share_negative(cup_after(times, first_cup, growth)) <= limit
        for times, first_cup, growth, limit in zip(months, first_cups, growths, limits, strict=True)
    ]
    return _Courses(
        patients, first_cups, growths, 50 * growths, labels, np.full(len(labels), np.inf), CohortTruth
    )


def _by_history(
    patient_of_eye: np.ndarray, converting: int, clinic: np.random.Generator, disease: np.random.Generator
) -> _Courses:
    intervals, gaps_days = draw_history_schedules(patient_of_eye[-1] + 1, clinic)
    patients = _patients(list(gaps_days), clinic)
    months = np.array([patients[number].days for number in patient_of_eye]) / DAYS_PER_MONTH
    first_cups, growths = draw_history_cups(intervals[patient_of_eye], disease)
    conversions, typical = draw_history_conversions(growths, months, converting, disease)
    labels = list(months > conversions[:, None])
    truth = partial(HistoryTruth, typical_threshold=typical)
    # A pressure that gave the growth away would let a model pass the ceilings.
    return _Courses(patients, first_cups, growths, np.zeros(len(patient_of_eye)), labels, conversions, truth)


def _pair_eyes(eyes: int, rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """Each eye's patient and side."""
    patients = round(eyes * _PATIENTS_PER_EYE)
    has_both = rng.permutation(patients) < eyes - patients
    sides = [["OD", "OS"] if both else [("OD", "OS")[rng.integers(2)]] for both in has_both]
    return np.repeat(np.arange(patients), 1 + has_both), [side for pair in sides for side in pair]


def _visit_counts(patient_of_eye: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    spare = round(len(patient_of_eye) * (_VISITS_PER_EYE - _FEWEST_VISITS))
    loyalty = rng.gamma(4, size=patient_of_eye[-1] + 1)[patient_of_eye]
    return _FEWEST_VISITS + rng.multinomial(spare, loyalty / loyalty.sum())


def _gaps_days(count: int, rng: np.random.Generator) -> np.ndarray:
    """Mostly yearly reviews, with a few quick repeats and a few long absences."""
    kind = rng.random(count)
    yearly = rng.lognormal(np.log(_YEAR_DAYS), 0.35, count)
    repeat = np.exp(rng.uniform(0, np.log(90), count))
    absence = 2 * _YEAR_DAYS + rng.exponential(2 * _YEAR_DAYS, count)
    gaps = np.select([kind < 0.04, kind > 0.985], [repeat, absence], yearly)
    return gaps.round().clip(1, _LONGEST_GAP_DAYS).astype(int)


def _schedules(patient_of_eye: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each patient's gaps in days."""
    most_visits = np.zeros(patient_of_eye[-1] + 1, int)
    np.maximum.at(most_visits, patient_of_eye, counts)
    gaps = [_gaps_days(count - 1, rng) for count in most_visits]
    if len(patient_of_eye) >= 100:  # In a smaller cohort, the published extremes would weigh too much.
        for number, extreme in zip(rng.permutation(len(gaps)), (1, _LONGEST_GAP_DAYS), strict=False):
            gaps[number][rng.integers(len(gaps[number]))] = extreme
    return gaps


def _patients(gaps: Sequence[np.ndarray], rng: np.random.Generator) -> list[_Patient]:
    patients = []
    for own_gaps in gaps:
        days = np.concatenate([[0], own_gaps.cumsum()])
        last_age = float(np.clip(rng.normal(68, 9), 45, 92))
        patients.append(
            _Patient(
                sex=("female", "male")[rng.integers(2)],
                days=days,
                first_date=_LAST_DAY - datetime.timedelta(days=int(days[-1] + rng.integers(3000))),
                first_age=max(last_age - days[-1] / _YEAR_DAYS, 25),
                cameras=rng.choice(list(CAMERAS), len(days)).tolist(),
            )
        )
    return patients


def _conversion_chance(first_cups: np.ndarray, last_cups: np.ndarray) -> np.ndarray:
    return 1 - share_negative(last_cups) / share_negative(first_cups)


def _trajectories(
    patient_of_eye: np.ndarray, span_months: np.ndarray, converting: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each eye's first cup and growth per year, such that about `converting` eyes are expected to convert.

    Both kinds of eye are placed relative to their own follow-up. Otherwise the eyes followed longest would
    convert most, and the calendar alone would forecast well.
    """
    count, span_years = len(patient_of_eye), span_months / 12

    def alike_in_fellow_eyes() -> np.ndarray:
        return 0.8 * rng.normal(size=patient_of_eye[-1] + 1)[patient_of_eye] + 0.6 * rng.normal(size=count)

    quiet_last = np.clip(0.44 + 0.11 * alike_in_fellow_eyes(), 0.2, 0.72)
    quiet_growth = np.minimum(rng.lognormal(np.log(0.005), 0.8, count), (quiet_last - 0.15) / span_years)
    quiet_first = quiet_last - quiet_growth * span_years

    years_to_threshold = rng.uniform(0.1, 1, count) * span_years
    fast_growth = rng.lognormal(np.log(0.04), 0.35, count)
    fast_growth = np.minimum(fast_growth, (TYPICAL_THRESHOLD - 0.25) / years_to_threshold)
    fast_first = TYPICAL_THRESHOLD - fast_growth * years_to_threshold

    quiet_chance = _conversion_chance(quiet_first, quiet_last)
    fast_chance = _conversion_chance(fast_first, cup_after(span_months, fast_first, fast_growth))
    order = np.argsort(alike_in_fellow_eyes())
    expected = quiet_chance.sum() + np.concatenate([[0], (fast_chance - quiet_chance)[order].cumsum()])
    fast = np.isin(np.arange(count), order[: np.abs(expected - converting).argmin()])
    return np.where(fast, fast_first, quiet_first), np.where(fast, fast_growth, quiet_growth)


def _thresholds(
    first_cups: np.ndarray, last_cups: np.ndarray, converting: int, rng: np.random.Generator
) -> np.ndarray:
    """S(threshold) for each eye, drawn so that exactly `converting` eyes pass theirs."""
    chance = _conversion_chance(first_cups, last_cups).clip(1e-12, 1 - 1e-12)
    # An independent draw would take the scores above zero. Taking the top ones fixes the count, and keeps
    # each eye's chance very nearly as it was.
    score = np.log(chance / (1 - chance)) + rng.logistic(size=len(chance))
    converts = np.isin(np.arange(len(chance)), np.argsort(-score)[:converting])
    at_first, at_last = share_negative(first_cups), share_negative(last_cups)
    place = rng.uniform(1e-4, 1 - 1e-4, len(chance))
    return np.where(converts, at_last + place * (at_first - at_last), place * at_last)


def _pressure(usual_mmhg: float, rng: np.random.Generator) -> float | None:
    measured = round(max(float(rng.normal(usual_mmhg, 2)), 7.0), 1)
    return None if rng.random() < 0.04 else measured


_READING_ERROR = 0.02


def with_measured_cups(truth: CohortTruth, seed: int = 0) -> list[EyeHistory]:
    """The eyes without photographs. Each visit has a noisy cup-to-disc ratio, as the covariate `cup`."""
    rng = np.random.default_rng(seed)
    return [
        EyeHistory(
            eye.patient_id,
            eye.eye,
            tuple(
                Visit(v.months, label=v.label, covariates={"cup": rng.normal(v.cup_to_disc, _READING_ERROR)})
                for v in eye.visits
            ),
        )
        for eye in truth.eyes
    ]
