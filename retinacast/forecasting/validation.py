"""What a trained forecaster takes from validation patients: its calibration and its thresholds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from retinacast.data.clips import Clip, clips_with_targets, is_scored, never_positive, next_label
from retinacast.data.follow_up import follow_up
from retinacast.data.forecast_examples import UNKNOWN
from retinacast.data.records import EyeHistory
from retinacast.data.splits import resampled_patients
from retinacast.forecasting.calibration import choose_thresholds, fit_to_intervals, pooled
from retinacast.forecasting.evaluation.metrics import score_forecasts
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.likelihood import log_odds
from retinacast.forecasting.results import Outcome
from retinacast.runs.facts import Calibration, Platt, SplitScore
from retinacast.settings import ForecasterSettings


class _Evidence(NamedTuple):
    """Raw `risks` (forecasts, 2, members) for the `months` (forecasts, 2) that bound each conversion."""

    risks: np.ndarray
    months: np.ndarray
    current_labels: np.ndarray
    patients: list[str]
    weight: float

    def fit(self, member: int | None, weights: np.ndarray, usual: Platt | None) -> Platt | None:
        if not self.patients:
            return usual
        logits = log_odds(pooled(self.risks) if member is None else self.risks[..., member])
        low, high = np.where(self.months >= 0, logits, [-np.inf, np.inf]).T
        return fit_to_intervals(low, high, self.weight * weights, usual)


def calibrate(forecaster: Forecaster, eyes: Sequence[EyeHistory]) -> None:
    """Fit the calibration in its `facts`, starting from any that they hold."""
    settings, facts = forecaster.settings, forecaster.facts
    graded = _evidence(forecaster, eyes, graded=True)
    withheld = _evidence(forecaster, eyes, graded=False) if settings.use_labels else graded
    draws = resampled_patients(eyes, settings.members, settings.seed)

    def fitted(member: int | None, usual: Calibration | None) -> Calibration:
        def fit(evidence: _Evidence, labels: list[float], start: Platt | None) -> Platt | None:
            drawn = [1 if member is None else draws[patient][member] for patient in evidence.patients]
            return evidence.fit(member, np.isin(evidence.current_labels, labels) * np.array(drawn), start)

        negative, positive, ungraded = (usual or Calibration()).by_label()
        return Calibration(
            graded=fit(graded, [0, 1], positive),
            negative=fit(graded, [0], negative),
            ungraded=fit(withheld, [0, 1, UNKNOWN], ungraded),
        )

    overall = fitted(None, facts.calibration)
    facts.calibration = overall if any(overall.by_label()) else None
    if settings.members > 1 and facts.calibration:
        earlier: Sequence[Calibration | None] = facts.member_calibrations or [None] * settings.members
        facts.member_calibrations = [fitted(member, usual) for member, usual in enumerate(earlier)]


def set_thresholds(forecaster: Forecaster, outcomes: Sequence[Outcome]) -> None:
    negative_now = np.array([never_positive(o.eye, o.visit, forecaster.settings) for o in outcomes], bool)
    chosen, facts = choose_thresholds(*_columns(outcomes), negative_now), forecaster.facts
    facts.threshold, facts.threshold_negative_now = chosen.threshold, chosen.threshold_negative_now


def split_scores(split: str, outcomes: Sequence[Outcome], settings: ForecasterSettings) -> list[SplitScore]:
    groups = {"never yet positive": [o for o in outcomes if never_positive(o.eye, o.visit, settings)]}
    scores = []
    for name, some in (groups if settings.survival else groups | {"all": outcomes}).items():
        (risks, labels), patients = _columns(some), [outcome.eye.patient_id for outcome in some]
        auc = score_forecasts(labels, risks, patients, resamples=0)["auc"].value if some else None
        scores.append(SplitScore(split=split, eyes=name, forecasts=len(some), positive=labels.sum(), auc=auc))
    return scores if outcomes else []


def _evidence(forecaster: Forecaster, eyes: Sequence[EyeHistory], graded: bool) -> _Evidence:
    settings = forecaster.settings
    clips = [
        replace(c, graded=c.graded and graded)
        for c in clips_with_targets(forecaster.as_read(eyes), settings, 0)
    ]

    def bounds(clip: Clip, index: int) -> list[float] | None:
        """-1 stands for an open end."""
        visits = clip.eye.visits
        if not settings.survival:
            label = next_label(clip, index, settings)
            gap = None if label is None else visits[index + 1].months - visits[index].months
            return None if gap is None else [-1, gap] if label else [gap, -1]
        later = is_scored(visits[index], settings) and follow_up(visits, index, settings.confirm_conversion)
        return [months if 0 < months < np.inf else -1 for months in later.interval_months] if later else None

    made = forecaster.at_visits(clips, bounds, 2 if settings.conditional else 1)
    months = np.array([each.months for each in made]).reshape(-1, 2)
    labels = np.array([UNKNOWN if each.visit.label is None else each.visit.label for each in made])
    weight = 1.0
    if settings.survival:  # Every earlier visit foresees the same conversion, which is one piece of evidence.
        converting = [each for each in made if each.months[1] >= 0]
        dates = {(id(each.clip.eye), round(each.visit.months + each.months[1], 3)) for each in converting}
        weight = len(dates) / max(len(converting), 1)
    risks = np.array([np.broadcast_to(each.members, (2, settings.members)) for each in made])
    return _Evidence(risks, months, labels, [each.clip.eye.patient_id for each in made], weight)


def _columns(outcomes: Sequence[Outcome]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([outcome.risk for outcome in outcomes]), np.array([o.label for o in outcomes], int)
