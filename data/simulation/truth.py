"""What is true of each simulated eye, and the best forecast that this truth allows.

In the scenario "size", an eye turns positive when its cup-to-disc ratio passes a hidden threshold of its own.
Thresholds are logistic, so for an eye that is negative with cup c, and will have cup c' later,

    risk = 1 - S(c') / S(c),    S(c) = 1 / (1 + exp((c - 0.70) / 0.025)).
"""

import datetime
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from retinacast.data.records import DAYS_PER_MONTH
from retinacast.errors import InputError

TYPICAL_THRESHOLD = 0.70
_THRESHOLD_SCALE = 0.025
_LARGEST_CUP = 0.92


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
    """`finding` is a kind of lesion that has nothing to do with the label, or None."""

    patient_id: str
    eye: str
    sex: str
    growth_per_year: float
    finding: str | None
    many_lesions: bool
    visits: tuple[SimulatedVisit, ...]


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
