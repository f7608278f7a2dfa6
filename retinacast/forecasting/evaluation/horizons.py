"""Risks of converting by chosen dates, made at each negative visit, beside what followed and the controls."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from retinacast.data.clips import Clip, cut, is_scored
from retinacast.data.follow_up import FollowUp, follow_up
from retinacast.data.records import EyeHistory
from retinacast.data.tables.table import counted
from retinacast.forecasting.control_inputs import Question
from retinacast.forecasting.evaluation.judging import judge_forecasts, miscalibration
from retinacast.forecasting.evaluation.metrics import MODEL, calibration_slope
from retinacast.forecasting.survival import HORIZON_SCORES, Conversions, score_at_horizon
from retinacast.forecasting.survival_controls import KAPLAN_MEIER, apply_survival_controls
from retinacast.reporting.bootstrap import Estimate, Resampling, summarise, summarise_share
from retinacast.reporting.verdict import FEWEST_PATIENTS, judge

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

CONTROLS = {
    KAPLAN_MEIER: "The training eyes' average risk",
    "photograph": "Regression on the latest photograph",
    "covariates": "Regression on the latest covariates",
    "decayed_means": "Regression on covariates and their decayed means",
    "covariates_and_photograph": "Regression on the latest covariates and photograph",
}
_SCORES = (*HORIZON_SCORES, "excess_risk", "calibration_slope")


@dataclass(frozen=True)
class HorizonForecast:
    """`risks` has one for each horizon, from the model under MODEL and from each control under its name."""

    eye: EyeHistory
    later: FollowUp
    risks: Mapping[str, np.ndarray]
    fold: int | None = None

    def for_csv(self, months: Sequence[float]) -> list[dict[str, Any]]:
        visit, (low, high) = self.later.start, self.later.interval_months
        shared = {
            "patient_id": self.eye.patient_id,
            "eye": self.eye.eye,
            **({"date": visit.date} if visit.date else {}),
            "months": round(visit.months, 2),
            "negative_until": round(low, 6),
            "positive_by": round(high, 6) if self.later.converted else None,
            "time": round((low + high) / 2 if self.later.converted else low, 6),
            "converted": int(self.later.converted),
            **({"fold": self.fold} if self.fold else {}),
        }
        return [
            shared
            | {"months_ahead": f"{ahead:g}"}
            | {"risk" if name == MODEL else f"control_{name}": own[n] for name, own in self.risks.items()}
            for n, ahead in enumerate(months)
        ]


def horizon_forecasts(
    forecaster: "Forecaster", eyes: Sequence[EyeHistory], months: Sequence[float], fold: int | None = None
) -> list[HorizonForecast]:
    settings = forecaster.settings

    def later(clip: Clip, index: int) -> FollowUp | None:
        visits = clip.eye.visits
        return (
            follow_up(visits, index, settings.confirm_conversion)
            if is_scored(visits[index], settings)
            else None
        )

    if not months:
        return []
    clips = [cut(eye, settings) for eye in forecaster.as_read(eyes)]
    made = forecaster.at_visits(clips, lambda clip, index: later(clip, index) and months, len(months))
    questions = [Question(each.clip.eye, each.index, 0.0) for each in made]
    controls = apply_survival_controls(
        forecaster.facts.controls, questions, forecaster.features(eyes), months
    )
    return [
        HorizonForecast(
            each.clip.eye, outcome, {MODEL: each.risks} | {k: v[n] for k, v in controls.items()}, fold
        )
        for n, each in enumerate(made)
        if (outcome := later(each.clip, each.index))
    ]


def horizon_results(
    rows: Sequence[HorizonForecast], months: Sequence[float], better_informed: Collection[str] = ()
) -> dict[str, dict[str, Any]]:
    """The `horizons` of metrics.json. The controls in `better_informed` have inputs that the model lacks."""
    return {f"{ahead:g}": _section(rows, place, ahead, better_informed) for place, ahead in enumerate(months)}


def conversions_of(rows: Sequence[HorizonForecast]) -> Conversions:
    return Conversions(*np.reshape([row.later.interval_months for row in rows], (-1, 2)).T)


def tested_months(rows: Sequence[HorizonForecast]) -> list[tuple[int, int]]:
    """The ranges of whole months that the report would score."""
    times, eyes = conversions_of(rows), np.array([id(row.eye) for row in rows])
    scored = [not times.why_unscored(months, eyes) for months in range(1, int(times.low.max(initial=0)) + 1)]
    changes = np.flatnonzero(np.diff([False, *scored, False])).reshape(-1, 2)
    return [(int(start) + 1, int(end)) for start, end in changes]


def risk_groups(risks: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows of up to `count` groups of equal size, lowest risks first. Equal risks stay together."""
    group = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    return [np.flatnonzero(group == number) for number in np.unique(group)]


def _section(
    rows: Sequence[HorizonForecast], place: int, months: float, better_informed: Collection[str]
) -> dict[str, Any]:
    times = conversions_of(rows)
    patients = np.array([row.eye.patient_id for row in rows], str)
    eyes = np.array([f"{row.eye.patient_id} {row.eye.eye}" for row in rows], str)
    shares, reaching = times.converted_by(months), times.low >= months
    cases = shares >= 0.5
    counts = {
        "patients": len(set(patients)),
        "eyes": len(set(eyes)),
        "forecasts": len(rows),
        "events": int(cases.sum()),
        "censored_before": int((~times.converted & ~reaching).sum()),
        "eyes_converting": len(set(eyes[cases])),
        "eyes_reaching": len(set(eyes[reaching])),
    }
    if note := times.why_unscored(months, eyes):
        nothing = Estimate(None, note=note)
        unscored = {"scored": False, "note": note, "counts": counts, "controls": {}, "calibration": []}
        return unscored | dict.fromkeys(_SCORES, nothing.as_json()) | {"verdict": judge("AUC", nothing, {})}

    names = [name for name in (MODEL, *CONTROLS) if all(name in row.risks for row in rows)]
    risks = {name: np.array([row.risks[name][place] for row in rows]) for name in names}
    resampling, folds = Resampling(patients.tolist()), np.array([row.fold or 0 for row in rows])
    controls = score_at_horizon(times, risks, months, resampling, folds if folds.any() else None)
    model = controls.pop(MODEL)
    excess = summarise(model.draws["mean_risk"] - model.draws["observed_rate"])
    slope = calibration_slope(
        shares, risks[MODEL], resampling, lambda w: w * times.censoring_weights(w, months)
    )
    converting = len(set(patients[cases]))
    too_few = f"only {counted(converting, 'patient')} converted" * (converting < FEWEST_PATIENTS)
    section = {
        "scored": True,
        "counts": counts,
        **model.as_json(),
        "excess_risk": excess.as_json(),
        "calibration_slope": slope.as_json(),
        "calibration": [
            _against_kaplan_meier(times.part(some), risks[MODEL][some], patients[some], months)
            for some in risk_groups(risks[MODEL], int(np.clip(counts["eyes_converting"] // 3, 2, 5)))
        ],
        "controls": {
            name: {
                "title": CONTROLS[name],
                "knows_more_than_model": name in better_informed,
                "scores": its.as_json(),
                "model_minus_control": {metric: model.minus(its, metric).as_json() for metric in its.draws},
            }
            for name, its in controls.items()
        },
        "verdict": judge_forecasts(
            model, {name: (CONTROLS[name], its) for name, its in controls.items()}, too_few
        ),
    }
    sentence = "" if too_few else miscalibration(model, excess, "converted, allowing for censoring")
    return section | ({"miscalibration": sentence} if sentence else {})


def _against_kaplan_meier(
    times: Conversions, risks: np.ndarray, patients: np.ndarray, months: float
) -> dict[str, Any]:
    resampling = Resampling(patients.tolist())
    draws = resampling.apply(lambda weights: times.observed_risk(months, weights)[:, 0])
    observed = summarise_share(draws, resampling.patients)
    return {"forecasts": len(risks), "mean_risk": float(risks.mean()), "observed_rate": observed.as_json()}
