"""Risks of converting by a date that need no deep model: Kaplan-Meier's estimate, and regressions."""

from collections.abc import Sequence

import numpy as np

from retinacast.data.clips import is_scored
from retinacast.data.follow_up import FollowUp, follow_up
from retinacast.data.records import EyeHistory
from retinacast.forecasting.control_inputs import (
    Features,
    Question,
    centred,
    inputs_of,
    inverse_penalties,
    lacking,
    scaling,
)
from retinacast.forecasting.controls import at_most_so_many, linear_term
from retinacast.forecasting.odds_regression import fit_odds, risks_by, total_log_likelihood
from retinacast.forecasting.survival import Conversions
from retinacast.runs.facts import Controls, SurvivalControls, SurvivalRegression
from retinacast.settings import ForecasterSettings

KAPLAN_MEIER = "kaplan_meier"
_KAPLAN_MEIER_MONTHS = np.arange(241.0)


def fit_survival_controls(
    eyes: Sequence[EyeHistory], features: Features, covariates: Sequence[str], settings: ForecasterSettings
) -> SurvivalControls | None:
    """As `fit_controls` does. None if no training eye converts."""
    (training, outcomes), (validation, checks) = (
        _at_risk(eyes, s, settings) for s in ("train", "validation")
    )
    if not any(outcome.converted for outcome in outcomes):
        return None
    risks = Conversions(*_intervals(outcomes).T).observed_risk(_KAPLAN_MEIER_MONTHS)[0]
    fitted = SurvivalControls(kaplan_meier=risks.round(6).tolist())
    names = ["photograph"] * settings.reads_photographs + ["covariates", "decayed_means"] * bool(covariates)
    for name in names + ["covariates_and_photograph"] * (len(names) == 3):
        if lacking(name, training, features, covariates):
            continue
        inputs = inputs_of(name, [*training, *validation], features, covariates)
        own, held_out = inputs[: len(training)], inputs[len(training) :]
        centre, scale = scaling(name, own, covariates)
        x = centred(own, centre) / scale
        fits = [fit_odds(x, _intervals(outcomes), inverse) for inverse in inverse_penalties(name)]
        x = centred(held_out, centre) / scale
        scores = [total_log_likelihood(_intervals(checks), odds, x @ slopes) for slopes, odds in fits]
        slopes, odds = fits[np.argmax(scores)]
        fitted.regressions[name] = SurvivalRegression(
            centre=centre.tolist(), weights=(slopes / scale).tolist(), odds=odds.tolist()
        )
    return fitted


def apply_survival_controls(
    controls: Controls | None, questions: Sequence[Question], features: Features, months: Sequence[float]
) -> dict[str, np.ndarray]:
    """The risks (questions, months) of each control that can answer."""
    if not (controls and controls.survival and questions):
        return {}
    fitted, shape = controls.survival, (len(questions), len(months))
    risks = {
        KAPLAN_MEIER: np.broadcast_to(np.interp(months, _KAPLAN_MEIER_MONTHS, fitted.kaplan_meier), shape)
    }
    for name, regression in fitted.regressions.items():
        if not lacking(name, questions, features, controls.covariates):
            terms = linear_term(regression, inputs_of(name, questions, features, controls.covariates))
            risks[name] = risks_by(np.array(months), np.array(regression.odds), terms)
    return risks


def _at_risk(
    eyes: Sequence[EyeHistory], split: str, settings: ForecasterSettings
) -> tuple[list[Question], list[FollowUp]]:
    pairs = at_most_so_many(
        [
            (Question(eye, index, 0.0), later)
            for eye in eyes
            if eye.split == split
            for index, visit in enumerate(eye.visits)
            if is_scored(visit, settings)
            and (later := follow_up(eye.visits, index, settings.confirm_conversion))
        ]
    )
    return [question for question, _ in pairs], [later for _, later in pairs]


def _intervals(outcomes: Sequence[FollowUp]) -> np.ndarray:
    return np.array([outcome.interval_months for outcome in outcomes])
