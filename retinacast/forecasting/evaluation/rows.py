"""A forecaster's forecasts as rows, each beside its outcome and the controls' answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from retinacast.data.clips import cut, is_scored, never_positive, next_label
from retinacast.data.records import EyeHistory
from retinacast.errors import InputError
from retinacast.forecasting.control_inputs import Question
from retinacast.forecasting.controls import apply_controls
from retinacast.forecasting.evaluation.horizons import HorizonForecast, horizon_forecasts
from retinacast.forecasting.evaluation.metrics import MODEL
from retinacast.forecasting.ratio_control import ratio_control
from retinacast.runs.facts import Controls, ForecasterFacts
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster
    from retinacast.forecasting.results import Outcome

_OWN_COLUMNS = ("eye", "patient_id")


class Call(NamedTuple):
    """A risk, with the validation thresholds of whichever model or control gave it."""

    risk: float
    threshold: float
    threshold_negative_now: float


@dataclass(frozen=True)
class ScoredForecast:
    """`calls` has the model's under MODEL, and each control's under its name.

    `risk_labels_withheld` is the same model's risk when told no label, if it was trained for that too.
    """

    outcome: "Outcome"
    calls: Mapping[str, Call]
    at_risk: bool
    fold: int | None = None
    risk_labels_withheld: float | None = None

    @property
    def history_visits(self) -> int:
        return self.outcome.visit + 1

    def cell(self, column: str) -> str | float | None:
        """The column's latest value up to the visit that the forecast was made at."""
        eye = self.outcome.eye
        if column in _OWN_COLUMNS:
            return getattr(eye, column)
        earlier = eye.visits[self.outcome.visit :: -1]
        return next(
            (v.covariates.get(column, v.columns[column]) for v in earlier if column in v.columns), None
        )

    def for_csv(self, by: Sequence[str]) -> dict[str, Any]:
        outcome, call, withheld = self.outcome, self.calls[MODEL], self.risk_labels_withheld
        visit = outcome.eye.visits[outcome.visit]
        cells = {
            "patient_id": outcome.eye.patient_id,
            "eye": outcome.eye.eye,
            **({"date": visit.date} if visit.date else {}),
            "months": round(visit.months, 2),
            "visits": self.history_visits,
            "months_ahead": round(outcome.months_ahead, 2),
            "current_label": outcome.current_label,
            "at_risk": int(self.at_risk),
            "label": outcome.label,
            **call._asdict(),
            **({} if withheld is None else {"risk_labels_withheld": withheld}),
            **{f"control_{name}": other.risk for name, other in self.calls.items() if name != MODEL},
            **({"fold": self.fold} if self.fold else {}),
            "flags": "; ".join(outcome.flags),
        }
        return cells | {f"by_{column}": self.cell(column) for column in by}


@dataclass(frozen=True)
class Backtest:
    """One model's rows: each next visit once, pooled over clips as in the paper, and for `months`."""

    rows: Sequence[ScoredForecast]
    paper_rows: Sequence[ScoredForecast]
    unavailable: Mapping[str, str]
    facts: ForecasterFacts
    history: Sequence[Mapping[str, Any]]
    months: Sequence[float] = ()
    at_horizons: Sequence[HorizonForecast] = ()


def backtest(
    forecaster: "Forecaster",
    eyes: Sequence[EyeHistory],
    history: Sequence[Mapping[str, Any]],
    fold: int | None = None,
    months: Sequence[float] = (),
    measure: bool = False,
) -> Backtest:
    """The measured ratio is a control with `measure`, and wherever it is a covariate."""
    eyes = forecaster.as_read(eyes)
    rows, unavailable = scored_rows(
        forecaster, forecaster.backtest(eyes), forecaster.facts.controls, fold, measure
    )
    if forecaster.settings.use_labels and forecaster.settings.hide_labels:
        withheld = forecaster.backtest(eyes, graded=False)
        rows = [replace(row, risk_labels_withheld=o.risk) for row, o in zip(rows, withheld, strict=True)]
    paper_rows, _ = scored_rows(forecaster, forecaster.backtest(eyes, paper_protocol=True), None, fold)
    at_horizons = horizon_forecasts(forecaster, eyes, months, fold)
    return Backtest(rows, paper_rows, unavailable, forecaster.facts, history, months, at_horizons)


def scored_rows(
    forecaster: "Forecaster",
    outcomes: "Sequence[Outcome]",
    controls: Controls | None,
    fold: int | None = None,
    measure: bool = False,
) -> tuple[list[ScoredForecast], dict[str, str]]:
    """The rows, and the reason for each control that can't answer."""
    if not outcomes:
        return [], {}
    questions = [Question(outcome.eye, outcome.visit, outcome.months_ahead) for outcome in outcomes]
    eyes = {id(outcome.eye): outcome.eye for outcome in outcomes}.values()
    answers, unavailable = apply_controls(controls, questions, forecaster.features(eyes) if controls else {})
    if controls and (measure or forecaster.facts.measures_ratio):
        more, reasons = ratio_control(questions)
        answers, unavailable = answers | more, unavailable | reasons
    rows = []
    for index, outcome in enumerate(outcomes):
        calls = {MODEL: Call(outcome.risk, forecaster.facts.for_all, forecaster.facts.for_negative_now)}
        calls |= {name: Call(float(risks[index]), *cuts) for name, (risks, *cuts) in answers.items()}
        rows.append(
            ScoredForecast(
                outcome, calls, never_positive(outcome.eye, outcome.visit, forecaster.settings), fold
            )
        )
    return rows, unavailable


def exclusions(eyes: Sequence[EyeHistory], settings: ForecasterSettings) -> dict[str, int]:
    """Why visits gave no scored forecast. With the forecasts, these add up to all visits."""
    lacks = "no_photograph" if settings.reads_photographs else "no_measurement"
    counts = {"last_visit": len(eyes), lacks: 0, "next_visit_ungraded": 0}
    counts |= {"not_at_risk": 0} if settings.survival else {}
    for clip in (cut(eye, settings) for eye in eyes):
        for index, visit in enumerate(clip.eye.visits[:-1]):
            if not is_scored(visit, settings):
                counts[lacks] += 1
            elif next_label(clip, index, settings) is None:
                counts["not_at_risk" if clip.target(index) else "next_visit_ungraded"] += 1
    return counts


def require_forecasts(eyes: Sequence[EyeHistory], name: str, settings: ForecasterSettings) -> None:
    if sum(exclusions(eyes, settings).values()) == sum(len(eye.visits) for eye in eyes):
        kind = "negative, " * settings.survival + (
            "photographed" if settings.reads_photographs else "measured"
        )
        raise InputError(
            f"{name} has nothing to score: no {kind} visit is followed by a labelled one. "
            "For risks without scores, use `retinacast forecast`."
        )


def columns_of(eyes: Sequence[EyeHistory]) -> list[str]:
    return [*_OWN_COLUMNS, *sorted({name for eye in eyes for visit in eye.visits for name in visit.columns})]
