"""95% intervals from resampling patients, and the verdict that they give on a model and its controls.

A patient's two eyes and many visits are not independent, so a resample draws whole patients. It is kept as
a weight for each row: the number of times that the row's patient was drawn.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 1000
_WEIGHTS_AT_ONCE = 2_000_000
_NO_INTERVAL = "too few patients for an interval"
FEWEST_PATIENTS = 5


@dataclass(frozen=True)
class Estimate:
    """A score and its 95% interval. What is undefined is None, and `note` says why."""

    value: float | None
    low: float | None = None
    high: float | None = None
    note: str = ""

    def as_json(self) -> dict[str, Any]:
        return {"value": self.value, "low": self.low, "high": self.high} | (
            {"note": self.note} if self.note else {}
        )

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        if self.value is None:
            return "undefined"
        if self.low is None or self.high is None or self.low == self.high:
            return format(self.value, spec)
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"

    def __str__(self) -> str:
        return format(self)


class Resampling:
    """Seeded draws of patients. The same patients give the same draws, so differences are paired."""

    def __init__(self, patients: Sequence[str], resamples: int = RESAMPLES) -> None:
        names, self.patient_of_row = np.unique(np.asarray(patients, dtype=str), return_inverse=True)
        self.patients = len(names)
        self._draws = _times_drawn(self.patients, resamples if self.patients > 1 else 0)

    def apply(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`statistic` maps weights (k, rows) to (k, ...). Entry 0 of the result is for the data as it is."""
        step = max(1, _WEIGHTS_AT_ONCE // max(1, len(self.patient_of_row)))
        parts = (self._draws[start : start + step] for start in range(0, len(self._draws), step))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.concatenate([statistic(part[:, self.patient_of_row].astype(float)) for part in parts])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Sums of `values` (rows, ...) over each resample."""
        return self.apply(lambda weights: weights @ values)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Means of `values` (rows,) over each resample."""
        return self.apply(lambda weights: weights @ values / weights.sum(axis=1))


@functools.lru_cache(maxsize=8)
def _times_drawn(patients: int, resamples: int) -> np.ndarray:
    """(1 + resamples, patients). The first row has everybody once."""
    rng = np.random.default_rng(0)
    draws = np.ones((1 + resamples, patients), np.uint8)
    for draw in draws[1:]:
        draw[:] = np.bincount(rng.integers(patients, size=patients), minlength=patients)
    return draws


def summarise(draws: np.ndarray, undefined: str = "") -> Estimate:
    """The percentile interval of a result of `Resampling.apply`. NaN stands for undefined."""
    if not np.isfinite(draws[0]):
        return Estimate(None, note=undefined)
    value, defined = float(draws[0]), draws[1:][np.isfinite(draws[1:])]
    # Without the resamples in which the score is undefined, the interval would be too narrow.
    if len(defined) < max(2, 0.95 * (len(draws) - 1)):
        return Estimate(value, note=_NO_INTERVAL)
    low, high = np.quantile(defined, [0.025, 0.975])
    return Estimate(value, min(float(low), value), max(float(high), value))


def summarise_share(draws: np.ndarray, patients: int, undefined: str = "") -> Estimate:
    """For a score within 0..1: Wilson's interval, at the sample size that the resamples' variance implies.

    Percentiles are too narrow near 0 and 1, and have no width at all when each of seven events is caught.
    There the sample size is `patients`, the number that the score rests on.
    """
    plain = summarise(draws, undefined)
    if plain.value is None or plain.low is None:
        return plain
    if patients < 2:
        return Estimate(plain.value, note=_NO_INTERVAL)
    share, variance = min(max(plain.value, 0.0), 1.0), float(np.nanvar(draws[1:], ddof=1))
    size = share * (1 - share) / variance if min(variance, share, 1 - share) > 1e-12 else patients
    spread = 1.96**2 / size
    centre = (share + spread / 2) / (1 + spread)
    half = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return Estimate(share, min(max(centre - half, 0.0), share), max(min(centre + half, 1.0), share))


class ControlScore(NamedTuple):
    """A control's score, and the model's paired lead over it."""

    title: str
    score: Estimate
    lead: Estimate


def judge(
    metric: str, score: Estimate, controls: Mapping[str, ControlScore], too_few: str = ""
) -> dict[str, Any]:
    """`outcome` is "better" only if the interval of the lead over every control lies above zero.

    Else it is "worse" if the lead over the best control lies below zero, "undefined" if there is too
    little to compare, and "no_better" otherwise. `too_few` gives a reason not to trust the intervals.
    """
    scored = {name: control for name, control in controls.items() if control.score.value is not None}
    if score.value is None or not scored:
        reason = f"{metric} is undefined ({score.note})" if score.value is None else "none is available"
        sentence = f"The model can't be compared with its controls: {reason}."
        return {"outcome": "undefined", "best_control": None, "difference": None, "sentence": sentence}

    name = max(scored, key=lambda name: scored[name].score.value or 0.0)
    best = scored[name]
    unbeaten = [control for control in scored.values() if control.lead.low is None or control.lead.low <= 0]
    figures = f"{metric} {score.value:.3f} against {best.score.value:.3f} for “{best.title}”"
    if too_few or best.lead.high is None:
        outcome = "undefined"
        reason = too_few or "the difference has no interval"
        sentence = f"The model is not shown to be better than its controls, as {reason}: {figures}."
    else:
        lead = best.lead
        figures += f", a difference of {lead.value:+.3f} (95% interval {lead.low:+.3f} to {lead.high:+.3f})"
        if not unbeaten:
            outcome, sentence = "better", f"The model is better than the best of its controls: {figures}."
        elif best.lead.high < 0:
            outcome = "worse"
            sentence = f"The model is no better than its controls, and worse than the best: {figures}."
        else:
            outcome, sentence = "no_better", f"The model is no better than its controls: {figures}"
            other = unbeaten[0]
            if best not in unbeaten:
                sentence += f", but its lead over “{other.title}” is {other.lead:+.3f}"
            sentence += "."
    return {"outcome": outcome, "best_control": name, "difference": best.lead.as_json(), "sentence": sentence}
