"""Forecasts that need no deep model: a forecaster has learned something only if it beats them.

The next visit has logistic regressions, and conversion by a date has regressions with proportional odds. A
run keeps their weights, so that another clinic's table can be evaluated without the training table.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from retinacast.data.clips import Question
from retinacast.data.follow_up import latest_label
from retinacast.data.records import Photograph, Visit
from retinacast.forecasting.calibration import NARROWEST, choose_thresholds, log_likelihood
from retinacast.forecasting.survival import Conversions
from retinacast.measuring.covariate import LATEST, measured_ratios
from retinacast.runs.facts import (
    Controls,
    Linear,
    Measuring,
    Regression,
    SurvivalControls,
    SurvivalRegression,
    Thresholds,
)
from retinacast.settings import ForecasterSettings
from retinacast.settings.forecaster import PERIOD_ENDS_MONTHS

Features = Mapping[Photograph, np.ndarray]
Columns = dict[str, Any]
Rows = TypeVar("Rows", pd.DataFrame, np.ndarray)

MEASURED_RATIO, AVERAGE_RISK = "measured_ratio", "kaplan_meier"
NEXT_VISIT_TITLES = {
    "always_negative": "Always negative",
    "carried_forward": "Current label carried forward",
    "times": "Regression on times and visit count",
    "photograph": "Regression on the latest photograph",
    "label_and_photograph": "Regression on current label and photograph",
    "photograph_change": "Regression on current label, photograph and its change",
    "covariates": "Regression on covariates",
    "decayed_means": "Regression on covariates and their decayed means",
    MEASURED_RATIO: "The measured cup-to-disc ratio",
}
HORIZON_TITLES = {
    AVERAGE_RISK: "The training eyes' average risk",
    "photograph": "Regression on the latest photograph",
    "photograph_change": "Regression on the latest photograph and its change",
    "covariates": "Regression on the latest covariates",
    "decayed_means": "Regression on covariates and their decayed means",
    "covariates_and_photograph": "Regression on the latest covariates and photograph",
}
USE_LABELS = ("carried_forward", "label_and_photograph", "photograph_change")
USE_COVARIATES = ("covariates", "decayed_means", "covariates_and_photograph")

WIDTHS_MONTHS = np.diff(PERIOD_ENDS_MONTHS, prepend=0.0)

_MOST_ROWS = 5000
_AVERAGE_RISK_MONTHS = np.arange(241.0)
_DECAY_MONTHS = (6.0, 24.0)
# A wide scale all but frees a column from the penalty that hundreds of image features need.
_WIDE_SCALE = 30.0
_LARGE_CUP = 0.6
# Over a shorter time, a rate of change would be mostly noise.
_SHORTEST_YEARS = 0.25


def fit_controls(visits: pd.DataFrame, features: Features, settings: ForecasterSettings) -> Controls:
    """Fit the regressions on the training rows of `scored_visits`, and tune them on the validation rows.

    They read the model's covariates or, if it has none, every numeric column. A regression that can't be
    fitted is listed under `unavailable`, with the reason.
    """
    training, validation = _training_and_validation(visits[visits.label.notna()])
    numeric = sorted({name for question in training.question for name in _earlier(question)[0].covariates})
    covariates = list(settings.covariates or numeric)
    fitted = Controls(covariates=covariates)
    for name in NEXT_VISIT_TITLES:
        if not (name == "times" or _applies(name, covariates, settings)):
            continue
        if training.label.nunique() < 2:
            fitted.unavailable[name] = "the training forecasts do not have both outcomes"
        elif not _can_answer(name, training.question, features, covariates):
            fitted.unavailable[name] = why_no_answer(name, covariates)
        else:
            fitted.regressions[name] = _logistic(name, training, validation, features, covariates)

    training, validation = _training_and_validation(visits[visits.negative_until.notna()])
    if training.positive_by.notna().any():
        average = Conversions(training.negative_until, training.positive_by).observed_risk(
            _AVERAGE_RISK_MONTHS
        )
        regressions = {
            name: _proportional_odds(name, training, validation, features, covariates)
            for name in HORIZON_TITLES
            if _applies(name, covariates, settings)
            and _can_answer(name, training.question, features, covariates)
        }
        fitted.survival = SurvivalControls(kaplan_meier=average[0].round(6).tolist(), regressions=regressions)
    return fitted


def next_visit_controls(
    fitted: Controls | None, questions: Sequence[Question], features: Features
) -> Columns:
    """The columns of each control that can answer these questions: its risks and its thresholds."""
    carried = [latest_label(q.clip.eye.visits[: q.visit + 1]) or 0 for q in questions]
    columns = _columns("always_negative", 0.0) | _columns("carried_forward", np.array(carried, float))
    for name, regression in fitted.regressions.items() if fitted else ():
        if fitted and _can_answer(name, questions, features, fitted.covariates):
            risks = _logistic_risks(regression, _inputs(name, questions, features, fitted.covariates))
            columns |= _columns(name, risks, regression.thresholds)
    return columns


def horizon_controls(
    fitted: Controls | None, questions: Sequence[Question], features: Features, months: Sequence[float]
) -> Columns:
    """The column of each control that can answer, with all of `months` for one question after another."""
    if not (fitted and fitted.survival and months):
        return {}
    average = np.interp(months, _AVERAGE_RISK_MONTHS, fitted.survival.kaplan_meier)
    columns = {f"control_{AVERAGE_RISK}": np.tile(average, len(questions))}
    for name, regression in fitted.survival.regressions.items():
        if _can_answer(name, questions, features, fitted.covariates):
            terms = _linear_term(regression, _inputs(name, questions, features, fitted.covariates))
            columns[f"control_{name}"] = risks_by(np.array(months), np.array(regression.odds), terms).ravel()
    return columns


def ratio_control(questions: Sequence[Question], how: Measuring | None = None) -> Columns:
    """The control that every clinic has: the latest cup-to-disc ratio, or the median for an eye with none."""
    own = [[visit.photograph for visit in _earlier(question) if visit.photograph] for question in questions]
    if not (ratios := measured_ratios((each for photographs in own for each in photographs), how or LATEST)):
        return {}
    median = np.median(list(ratios.values()))
    risks = [next((ratios[each] for each in photographs if each in ratios), median) for photographs in own]
    return _columns(MEASURED_RATIO, np.array(risks), Thresholds(threshold=_LARGE_CUP))


def why_no_answer(name: str, covariates: Sequence[str]) -> str:
    """What a table lacks if a control has no column in its predictions."""
    if name == MEASURED_RATIO:
        return "there is no photograph with a disc that could be measured"
    if "photograph" in name:
        return "there are no image features"
    return f"the table has no value of {', '.join(covariates)}"


def sample_for_regression(rows: Rows) -> Rows:
    """As many rows as a regression needs, always the same ones."""
    if len(rows) <= _MOST_ROWS:
        return rows
    return rows.take(np.random.default_rng(0).choice(len(rows), _MOST_ROWS, replace=False), axis=0)


def conversion_intervals(visits: pd.DataFrame) -> np.ndarray:
    """(rows, 2), as `fit_odds` takes them."""
    return np.column_stack([visits.negative_until, visits.positive_by.fillna(np.inf)])


def _columns(name: str, risks: Any, thresholds: Thresholds | None = None) -> Columns:
    thresholds = thresholds or Thresholds()
    return {
        f"control_{name}": risks,
        f"threshold_of_{name}": thresholds.for_all,
        f"threshold_negative_now_of_{name}": thresholds.for_negative_now,
    }


def _training_and_validation(visits: pd.DataFrame) -> list[pd.DataFrame]:
    return [sample_for_regression(visits[visits.split == split]) for split in ("train", "validation")]


def _applies(name: str, covariates: Sequence[str], settings: ForecasterSettings) -> bool:
    """Whether this is a regression on photographs or covariates, and the model's table has all of those."""
    on_photographs, on_covariates = "photograph" in name, name in USE_COVARIATES
    lacking = (on_photographs and not settings.reads_photographs) or (on_covariates and not covariates)
    return (on_photographs or on_covariates) and not lacking


def _can_answer(name: str, questions: Any, features: Features, covariates: Sequence[str]) -> bool:
    if "photograph" in name and not any(
        _earlier(question)[0].photograph in features for question in questions
    ):
        return False
    visits = (visit for question in questions for visit in _earlier(question))
    if name in USE_COVARIATES:
        return any(column in visit.covariates for visit in visits for column in covariates)
    return len(questions) > 0


def _logistic(
    name: str, training: pd.DataFrame, validation: pd.DataFrame, features: Features, covariates: Sequence[str]
) -> Regression:
    own, held_out, centre, scale = _standardising(name, training, validation, features, covariates)
    model, candidates = LogisticRegression(max_iter=100, warm_start=True), []
    for inverse_penalty in _inverse_penalties(name):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=inverse_penalty).fit(_centred(own, centre) / scale, training.label)
        weights, intercept = (model.coef_[0] / scale).tolist(), float(model.intercept_[0])
        candidates.append(Regression(centre=centre.tolist(), weights=weights, intercept=intercept))
    best = candidates[0]
    if validation.label.nunique() == 2:
        best = min(candidates, key=lambda fit: log_loss(validation.label, _logistic_risks(fit, held_out)))
    best.thresholds = choose_thresholds(validation.assign(risk=_logistic_risks(best, held_out)))
    return best


def _proportional_odds(
    name: str, training: pd.DataFrame, validation: pd.DataFrame, features: Features, covariates: Sequence[str]
) -> SurvivalRegression:
    *inputs, centre, scale = _standardising(name, training, validation, features, covariates)
    own, held_out = (_centred(each, centre) / scale for each in inputs)
    fits = [fit_odds(own, conversion_intervals(training), inverse) for inverse in _inverse_penalties(name)]
    checks = conversion_intervals(validation)
    slopes, odds = max(fits, key=lambda fit: total_log_likelihood(checks, fit.odds, held_out @ fit.slopes))
    return SurvivalRegression(centre=centre.tolist(), weights=(slopes / scale).tolist(), odds=odds.tolist())


def _standardising(
    name: str, training: pd.DataFrame, validation: pd.DataFrame, features: Features, covariates: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Both splits' inputs, and each column's centre and scale. A constant column's scale is infinite."""
    inputs = _inputs(name, [*training.question, *validation.question], features, covariates)
    own, held_out = np.split(inputs, [len(training)])
    known = np.isfinite(own)
    centre = np.where(known, own, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    spread = _centred(own, centre).std(axis=0)
    scale = np.where(spread > 1e-8, spread, np.inf)
    before_features = len(covariates) if name == "covariates_and_photograph" else int(name in USE_LABELS)
    scale[:before_features] /= _WIDE_SCALE
    return own, held_out, centre, scale


def _inverse_penalties(name: str) -> tuple[float, ...]:
    """Those to choose among on validation patients. The first serves where they can't tell."""
    return (1e-3, 1e-4, 1e-2, 1e-1) if "photograph" in name else (1.0,)


def _logistic_risks(regression: Regression, inputs: np.ndarray) -> np.ndarray:
    return expit(_linear_term(regression, inputs) + regression.intercept)


def _linear_term(fit: Linear, inputs: np.ndarray) -> np.ndarray:
    # Not a matrix product, whose rounding depends on a row's place and would break ties between equal rows.
    return (_centred(inputs, fit.centre) * fit.weights).sum(axis=1)


def _centred(inputs: np.ndarray, centre: Sequence[float] | np.ndarray) -> np.ndarray:
    """A missing input counts as the centre."""
    return np.where(np.isfinite(inputs), inputs - centre, 0)


def _inputs(
    name: str, questions: Sequence[Question], features: Features, covariates: Sequence[str]
) -> np.ndarray:
    """(questions, inputs), with NaN for a missing value. Saved runs hold weights for these very columns."""
    absent = np.full(np.size(next(iter(features.values()), 0)), np.nan)

    def row(question: Question) -> Any:
        earlier = _earlier(question)
        if name == "times":
            return [earlier[0].months - earlier[-1].months, question.months_ahead, len(earlier)]
        latest = [next((v.covariates[c] for v in earlier if c in v.covariates), np.nan) for c in covariates]
        if name == "covariates":
            return latest
        if name == "decayed_means":
            return [*latest, *(mean for column in covariates for mean in _decayed_means(earlier, column))]
        photograph, label = earlier[0].photograph, latest_label(earlier[::-1])
        before = [np.nan if label is None else label] if name in USE_LABELS else []
        before = latest if name == "covariates_and_photograph" else before
        now = features.get(photograph, absent) if photograph else absent
        if name != "photograph_change":
            return np.append(before, now)
        first = next((visit for visit in earlier[::-1] if visit.photograph in features), earlier[0])
        change = now - features[first.photograph] if first.photograph else absent
        years = (earlier[0].months - first.months) / 12
        return np.concatenate([before, now, change, change / max(years, _SHORTEST_YEARS)])

    inputs = np.array([row(question) for question in questions], dtype=float)
    return np.log1p(inputs) if name == "times" else inputs


def _earlier(question: Question) -> Sequence[Visit]:
    """The question's visit and those before it, latest first. No control reads any other."""
    return question.clip.eye.visits[question.visit :: -1]


def _decayed_means(earlier: Sequence[Visit], name: str) -> list[float]:
    known = [(visit.months, visit.covariates[name]) for visit in earlier if name in visit.covariates]
    if not known:
        return [np.nan] * len(_DECAY_MONTHS)
    months, values = np.transpose(known)
    weights = np.exp(np.divide.outer(months - months[0], _DECAY_MONTHS))
    return list(values @ weights / weights.sum(axis=0))


class OddsFit(NamedTuple):
    """A regression with proportional odds, for conversions that are known only to lie within an interval.

    The odds of having converted grow at a steady rate within each period, as those of the hazard head do.
    `odds` has what each period adds to the odds of an eye whose inputs are all 0.
    """

    slopes: np.ndarray
    odds: np.ndarray


def risks_by(months: np.ndarray, odds: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(eyes, months), for each eye's linear term."""
    return expit(terms[:, None] + np.log(_passed(months) @ odds))


def total_log_likelihood(intervals: np.ndarray, odds: np.ndarray, terms: np.ndarray) -> float:
    return float(log_likelihood(*_Intervals(intervals).logits(odds, terms)).sum())


def fit_odds(
    x: np.ndarray, intervals: np.ndarray, inverse_penalty: float, weights: np.ndarray | float = 1
) -> OddsFit:
    """`x` (rows, inputs) is standardised, and `intervals` (rows, 2) bound each conversion, in months."""
    ends, periods = _Intervals(intervals), len(WIDTHS_MONTHS)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        odds, slopes = np.exp(values[:periods]) * WIDTHS_MONTHS, values[periods:]
        logits = ends.logits(odds, x @ slopes)
        pulls = np.array(_gradients(*logits)) * ends.bounded * weights
        by_odds = np.einsum("er,erp->p", pulls / (ends.passed @ odds), ends.passed) * odds
        # A period that no eye reaches takes the rate of the others.
        unevenness = values[:periods] - values[:periods].mean()
        penalty = (slopes @ slopes / inverse_penalty + unevenness @ unevenness) / 2
        gradient = np.concatenate([unevenness - by_odds, slopes / inverse_penalty - pulls.sum(axis=0) @ x])
        return penalty - np.sum(weights * log_likelihood(*logits)), gradient

    start = np.concatenate([np.full(periods, -5.0), np.zeros(x.shape[1])])
    bounds = [(-30, 10)] * periods + [(None, None)] * x.shape[1]
    best = minimize(cost, start, jac=True, bounds=bounds, options={"maxiter": 200}).x
    return OddsFit(best[periods:], np.exp(best[:periods]) * WIDTHS_MONTHS)


def _gradients(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those of `log_likelihood`, by `low` and by `high`."""
    pull = 1 / np.expm1(np.clip(high - low, NARROWEST, 700))
    return -expit(low) - pull, expit(-high) + pull


def _passed(months: np.ndarray) -> np.ndarray:
    """The share of each period that has passed. The last goes on for ever."""
    shares = (months[..., None] - PERIOD_ENDS_MONTHS + WIDTHS_MONTHS) / WIDTHS_MONTHS
    return np.clip(shares, 0, [1] * (len(WIDTHS_MONTHS) - 1) + [np.inf])


class _Intervals:
    def __init__(self, intervals: np.ndarray) -> None:
        months = np.reshape(intervals, (-1, 2)).T
        self.bounded = (months > 0) & np.isfinite(months)
        self.passed = _passed(np.where(self.bounded, months, 1))

    def logits(self, odds: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """(2, rows): the log-odds of having converted by each end."""
        return np.where(self.bounded, np.log(self.passed @ odds) + terms, [[-np.inf], [np.inf]])
