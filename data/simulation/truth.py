"""What is true of each simulated eye, and the best forecast that this truth allows.

In the scenario "size", an eye turns positive when its cup-to-disc ratio passes a hidden threshold of its own.
Thresholds are logistic, so for an eye that is negative with cup c, and will have cup c' later,

    risk = 1 - S(c') / S(c),    S(c) = 1 / (1 + exp((c - 0.70) / 0.025)).

In the scenario "history", a cup starts at any size and grows in a straight line. The eye turns positive when
its progression, the cup's change times its growth per year, passes a hidden threshold of its own. Thresholds
are log-logistic, so the share of eyes that are still negative at progression p is

    S(p) = 1 / (1 + (p / typical threshold)^8).

Its ceilings apply Bayes' rule to what is hidden: the eye's review interval, its growth, and the time gone by.
"""

import datetime
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from retinacast.data.records import DAYS_PER_MONTH
from retinacast.errors import InputError

TYPICAL_THRESHOLD = 0.70
_THRESHOLD_SCALE = 0.025
_LARGEST_CUP = 0.92

# The scenario "history".
_VISITS = 6
_INTERVALS_MONTHS = np.array([3.0, 6.0, 12.0, 24.0])
_FIRST_CUPS = (0.15, 0.65)
_GROWTH_IF_SEEN_YEARLY = 0.06
# Standard deviations of logarithms.
_GAP_SPREAD, _GROWTH_SPREAD = 0.35, 0.45
_THRESHOLD_SHAPE = 8
_FRESH_EYES = 2000
_GROWTH_GRID = np.linspace(-4.5, 4.5, 61)
_FINE_GROWTH_GRID = np.linspace(-4.5, 4.5, 181)
_GAP_NODES, _GAP_WEIGHTS = np.polynomial.hermite_e.hermegauss(9)


def cup_after(months: ArrayLike, first_cup: ArrayLike, growth_per_year: ArrayLike) -> np.ndarray:
    """The cup-to-disc ratio, which grows in a straight line until only a thin rim is left."""
    return np.minimum(np.asarray(first_cup) + np.multiply(growth_per_year, months) / 12, _LARGEST_CUP)


def share_negative(cup: ArrayLike) -> np.ndarray:
    """S(c): the share of eyes whose threshold lies above this cup."""
    return 1 / (1 + np.exp((np.asarray(cup) - TYPICAL_THRESHOLD) / _THRESHOLD_SCALE))


@dataclass(frozen=True)
class SimulatedVisit:
    date: datetime.date
    months: float
    cup_to_disc: float
    label: int
    age: int
    iop_mmhg: float | None
    camera: str


@dataclass(frozen=True)
class SimulatedEye:
    """`finding` is a kind of lesion that has nothing to do with the label, or None.

    In the scenario "history", `conversion_months` is when the eye turns positive, even after its last visit.
    """

    patient_id: str
    eye: str
    sex: str
    growth_per_year: float
    finding: str | None
    many_lesions: bool
    visits: tuple[SimulatedVisit, ...]
    conversion_months: float = math.inf


@dataclass(frozen=True)
class CohortTruth:
    eyes: tuple[SimulatedEye, ...]

    def best_risk(self, patient_id: str, eye: str, visit_index: int, months_ahead: float | None) -> float:
        """The probability of a positive label `months_ahead` after a visit, counted from 0.

        It is given the eye's true cup, growth rate and label at that visit, but not its threshold.
        None stands for the next visit when its date is unknown, and averages over the gaps that may follow.
        """
        found = self._find(patient_id, eye)
        if not 0 <= visit_index < len(found.visits):
            raise InputError(
                f"{patient_id} {eye} has visits 0 to {len(found.visits) - 1}, not {visit_index}."
            )
        if months_ahead is not None and not 0 <= months_ahead < math.inf:
            raise InputError(f"months_ahead must be a number of 0 or more, not {months_ahead}.")
        return 1.0 if found.visits[visit_index].label else self._true_risk(found, visit_index, months_ahead)

    def best_auc(
        self, eyes: Iterable[tuple[str, str]] | None = None, *, date_known: bool = True
    ) -> float | None:
        """The AUC of `best_risk` for the next visit, over every visit that is negative and has a next one.

        `eyes` limits it to some (patient_id, eye) pairs, such as a test split. `date_known` says whether
        the forecaster is told when the next visit falls. None if only one outcome occurs.
        """
        return self._auc(self._true_risk, eyes, date_known)

    def ceilings(
        self, eyes: Iterable[tuple[str, str]] | None = None, *, date_known: bool = True
    ) -> dict[str, float | None]:
        """The AUC of the best forecast from `latest_visit`, `undated_visits` and `dated_visits`.

        Each is given exact cups, but not the growth. The arguments are those of `best_auc`.
        """
        raise InputError('Only a cohort simulated with scenario="history" knows its ceilings.')

    def _true_risk(self, eye: SimulatedEye, index: int, months_ahead: float | None) -> float:
        cup = eye.visits[index].cup_to_disc
        ahead = self._gaps_months if months_ahead is None else months_ahead
        later_cup = cup_after(ahead, cup, eye.growth_per_year)
        return float(np.mean(1 - share_negative(later_cup) / share_negative(cup)))

    def _auc(
        self,
        risk: Callable[[SimulatedEye, int, float | None], float],
        eyes: Iterable[tuple[str, str]] | None,
        date_known: bool,
    ) -> float | None:
        from sklearn.metrics import roc_auc_score  # Slow to import, and drawing doesn't need it.

        labels, risks = [], []
        for found in self.eyes if eyes is None else [self._find(*key) for key in dict.fromkeys(eyes)]:
            for index, (now, then) in enumerate(zip(found.visits, found.visits[1:], strict=False)):
                if not now.label:
                    ahead = then.months - now.months if date_known else None
                    labels.append(then.label)
                    risks.append(risk(found, index, ahead))
        return float(roc_auc_score(labels, risks)) if len(set(labels)) == 2 else None

    def _find(self, patient_id: str, eye: str) -> SimulatedEye:
        if (patient_id, eye) not in self._by_name:
            raise InputError(f"The simulated cohort has no eye {patient_id} {eye}.")
        return self._by_name[patient_id, eye]

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], SimulatedEye]:
        return {(eye.patient_id, eye.eye): eye for eye in self.eyes}

    @cached_property
    def _gaps_months(self) -> np.ndarray:
        days = [np.diff([visit.date.toordinal() for visit in eye.visits]) for eye in self.eyes]
        return np.concatenate(days) / DAYS_PER_MONTH


def draw_history_schedules(patients: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's review interval in months, and the gaps (patients, visits - 1) in days."""
    intervals = rng.choice(_INTERVALS_MONTHS, patients)
    gaps_months = intervals[:, None] * rng.lognormal(0, _GAP_SPREAD, (patients, _VISITS - 1))
    return intervals, (gaps_months * DAYS_PER_MONTH).round().astype(int)


def draw_history_cups(intervals: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each eye's first cup and growth per year."""
    first_cups = rng.uniform(*_FIRST_CUPS, len(intervals))
    return first_cups, _usual_growth(intervals) * rng.lognormal(0, _GROWTH_SPREAD, len(intervals))


def draw_history_conversions(
    growths: np.ndarray, months: np.ndarray, converting: int, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """When each eye converts, and the typical threshold, placed so that `converting` eyes do in `months`."""
    own_factors = np.exp(rng.logistic(size=(len(growths), 1)) / _THRESHOLD_SHAPE)
    reached = _progression(growths[:, None], months) / own_factors
    last = np.sort(reached[:, -1])[::-1]
    typical = float(np.mean(np.r_[2 * last[0], last, last[-1] / 2][converting : converting + 2]))
    return typical * own_factors[:, 0] / _progression(growths, 1), typical


def _usual_growth(interval_months: np.ndarray) -> np.ndarray:
    """Faster eyes are seen more often, by just so much that the interval says nothing of who converts."""
    return _GROWTH_IF_SEEN_YEARLY * np.sqrt(12 / interval_months)


def _progression(growth_per_year: ArrayLike, months: ArrayLike) -> np.ndarray:
    return np.square(growth_per_year) * np.asarray(months) / 12


def _density(ratio: np.ndarray, spread: float) -> np.ndarray:
    """The density of a normal logarithm, up to a constant."""
    return np.exp(-0.5 * (np.log(ratio) / spread) ** 2)


class _Guesses(NamedTuple):
    """What an eye may be like, and the weight of each guess before its negative label is counted."""

    interval_months: np.ndarray
    growth_per_year: np.ndarray
    months: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class HistoryTruth(CohortTruth):
    typical_threshold: float

    def ceilings(
        self, eyes: Iterable[tuple[str, str]] | None = None, *, date_known: bool = True
    ) -> dict[str, float | None]:
        fresh = self._fresh_visits()
        fresh_change = fresh.growth_per_year * fresh.months / 12

        @cache
        def from_cup(cup: float, months_ahead: float | None) -> float:
            possible = (_FIRST_CUPS[0] <= cup - fresh_change) & (cup - fresh_change <= _FIRST_CUPS[1])
            return self._mean_risk(fresh._replace(weight=fresh.weight * (possible + 1e-9)), months_ahead)

        def latest(eye: SimulatedEye, index: int, months_ahead: float | None) -> float:
            cup = eye.visits[0].cup_to_disc + eye.growth_per_year * eye.visits[index].months / 12
            return from_cup(round(cup, 2), months_ahead)

        def so_far(eye: SimulatedEye, index: int, months_ahead: float | None, dated: bool) -> float:
            # A first visit has no change, so its date tells nothing of the growth.
            guesses = _knowing_growth(eye, index) if dated and index else _from_changes(eye, index)
            return self._mean_risk(guesses, months_ahead)

        chosen = None if eyes is None else list(eyes)
        return {
            "latest_visit": self._auc(latest, chosen, date_known),
            "undated_visits": self._auc(partial(so_far, dated=False), chosen, date_known),
            "dated_visits": self._auc(partial(so_far, dated=True), chosen, date_known),
        }

    def noisy_ceiling(self, cups: Mapping[tuple[str, str], Sequence[float]], error: float) -> float | None:
        """The best AUC for an undated next visit, from each eye's dated `cups` read with a normal `error`."""
        intervals, deviations = (each.ravel() for each in np.meshgrid(_INTERVALS_MONTHS, _FINE_GROWTH_GRID))
        growths = _usual_growth(intervals) * np.exp(_GROWTH_SPREAD * deviations)
        first_cups = np.linspace(*_FIRST_CUPS, 101)[:, None, None]

        def risk(eye: SimulatedEye, index: int, months_ahead: float | None) -> float:
            months = np.array([visit.months for visit in eye.visits[: index + 1]])
            misses = (
                cup_after(months, first_cups, growths[:, None]) - cups[eye.patient_id, eye.eye][: index + 1]
            )
            weight = np.exp(-0.5 * (misses**2).sum(axis=-1) / error**2).sum(axis=0)
            weight *= np.exp(-0.5 * deviations**2)
            weight *= _density(_gaps_months(eye, index) / intervals, _GAP_SPREAD).prod(axis=0)
            return self._mean_risk(_Guesses(intervals, growths, months[-1], weight), months_ahead)

        return self._auc(risk, cups, date_known=False)

    def _true_risk(self, eye: SimulatedEye, index: int, months_ahead: float | None) -> float:
        if months_ahead is None:
            return self._mean_risk(_knowing_growth(eye, index), None)
        months = eye.visits[index].months
        now, then = self._share_negative(eye.growth_per_year, [months, months + months_ahead])
        return float(1 - then / now)

    def _share_negative(self, growth_per_year: ArrayLike, months: ArrayLike) -> np.ndarray:
        return 1 / (1 + (_progression(growth_per_year, months) / self.typical_threshold) ** _THRESHOLD_SHAPE)

    def _mean_risk(self, guesses: _Guesses, months_ahead: float | None) -> float:
        interval, growth, months, weight = guesses
        if months_ahead is None:
            later = months + interval * np.exp(_GAP_SPREAD * _GAP_NODES[:, None])
            then = np.average(self._share_negative(growth, later), axis=0, weights=_GAP_WEIGHTS)
        else:
            weight = weight * _density(months_ahead / interval, _GAP_SPREAD)
            then = self._share_negative(growth, months + months_ahead)
        now = self._share_negative(growth, months)
        return float(np.sum(weight * (now - then)) / np.sum(weight * now))

    def _fresh_visits(self) -> _Guesses:
        """The visits of new eyes, each weighted by how many of this cohort's eyes come back after it."""
        rng = np.random.default_rng(0)
        intervals, gaps_days = draw_history_schedules(_FRESH_EYES, rng)
        _, growths = draw_history_cups(intervals, rng)
        months = (gaps_days.cumsum(axis=1) - gaps_days) / DAYS_PER_MONTH
        returning = np.array([sum(len(eye.visits) > n for eye in self.eyes) for n in range(1, _VISITS)])
        columns = np.broadcast_arrays(intervals[:, None], growths[:, None], months, returning)
        return _Guesses(*(column.ravel() for column in columns))


def _gaps_months(eye: SimulatedEye, index: int) -> np.ndarray:
    """(gaps, 1), up to the visit with this index."""
    return np.diff([visit.months for visit in eye.visits[: index + 1]])[:, None]


def _knowing_growth(eye: SimulatedEye, index: int) -> _Guesses:
    """Two dated cups give the growth, which leaves only the review interval to guess."""
    weight = _density(_gaps_months(eye, index) / _INTERVALS_MONTHS, _GAP_SPREAD).prod(axis=0)
    weight *= _density(eye.growth_per_year / _usual_growth(_INTERVALS_MONTHS), _GROWTH_SPREAD)
    return _Guesses(
        _INTERVALS_MONTHS, np.array(eye.growth_per_year), np.array(eye.visits[index].months), weight
    )


def _from_changes(eye: SimulatedEye, index: int) -> _Guesses:
    """Without dates, any growth explains the cup's changes, with gaps to match."""
    changes = eye.growth_per_year * _gaps_months(eye, index) / 12
    intervals, deviations = (each.ravel() for each in np.meshgrid(_INTERVALS_MONTHS, _GROWTH_GRID))
    growths = _usual_growth(intervals) * np.exp(_GROWTH_SPREAD * deviations)
    gaps_months = 12 * changes / growths
    weight = np.exp(-0.5 * deviations**2) * _density(gaps_months / intervals, _GAP_SPREAD).prod(axis=0)
    return _Guesses(intervals, growths, gaps_months.sum(axis=0), weight)
