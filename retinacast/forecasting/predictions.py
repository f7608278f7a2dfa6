"""The table of predictions, which calibration, controls, scores, reports, sweeps and studies all read.

It has a row for each forecast, beside what followed:

    patient_id, eye, split, visit, date, months     where it was made; `visit` counts from 0
    horizon                                         months, or NaN for the next visit
    months_ahead                                    the horizon, or the time to the next visit
    current_label, at_risk                          `at_risk`: negative now, and never positive before
    label                                           the next visit's outcome
    negative_until, positive_by                     the months that bound a conversion; NaN if censored
    risk, risk_low, risk_high                       calibrated; only an ensemble has the interval
    risk_labels_withheld                            of a model that was also trained without labels
    control_NAME                                    each control's risk
    threshold, threshold_negative_now               the model's, and with `_of_NAME` each control's
    flags, by_COLUMN

All values are plain, so a table survives a CSV file. Those of several folds are joined with a column `fold`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from retinacast.data.clips import PAPER_CLIP_VISITS, Question, cut, is_scored, windows
from retinacast.data.follow_up import at_risk
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory
from retinacast.data.training_ranges import TrainingRanges, why_no_horizon, why_no_risk
from retinacast.forecasting.controls import horizon_controls, next_visit_controls, ratio_control
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

_OWN_COLUMNS = ("eye", "patient_id")
_VISIT_COLUMNS = {
    "question": object,
    **dict.fromkeys(("patient_id", "eye", "split", "date"), object),
    "visit": int,
    "at_risk": bool,
    **dict.fromkeys(
        ("months", "months_ahead", "current_label", "label", "negative_until", "positive_by"), float
    ),
}


def predictions(
    forecaster: "Forecaster",
    eyes: Sequence[EyeHistory],
    months: Sequence[float] = (),
    *,
    paper_protocol: bool = False,
    by: Sequence[str] = (),
    measure: bool = False,
) -> pd.DataFrame:
    """A forecast from each scored visit for the next visit, and for each of `months` if it is at risk.

    `paper_protocol` forecasts from every clip of six visits, and has no fitted controls. `by` names columns
    of the visit table to add. `measure` adds the measured cup-to-disc ratio to the controls.
    """
    settings, facts, eyes = forecaster.settings, forecaster.facts, forecaster.as_read(eyes)
    visits = scored_visits(eyes, settings, facts.training_ranges, PAPER_CLIP_VISITS if paper_protocol else 0)
    for column in by:
        visits[f"by_{column}"] = pd.Series([_cell(q, column) for q in visits.question], dtype=object)
    controls = None if paper_protocol else facts.controls
    features = forecaster.features(eyes) if controls else {}

    coming = visits[visits.label.notna()].assign(horizon=np.nan)
    coming = coming.assign(**next_visit_controls(controls, list(coming.question), features))
    if controls and (measure or facts.measures_ratio):
        coming = coming.assign(**ratio_control(list(coming.question), facts.measuring))
    if settings.use_labels and settings.hide_labels and not paper_protocol:
        coming["risk_labels_withheld"] = forecaster.predict(labels_withheld(coming.question)).risk.to_numpy()
    coming = coming.assign(threshold=facts.for_all, threshold_negative_now=facts.for_negative_now)

    followed = visits[visits.negative_until.notna()]
    horizons = np.tile(np.array(months, float), len(followed))
    dated = followed.loc[followed.index.repeat(len(months))].assign(
        horizon=horizons,
        months_ahead=horizons,
        label=np.nan,
        **horizon_controls(controls, list(followed.question), features, months),
    )

    table = pd.concat([coming, dated], ignore_index=True) if len(dated) else coming.reset_index(drop=True)
    asked = zip(table.pop("question"), table.months_ahead, strict=True)
    questions = [question._replace(months_ahead=ahead) for question, ahead in asked]
    table = table.join(forecaster.predict(questions))
    table["flags"] = ["; ".join(forecaster.visuals.flags(q.clip.eye, q.visit)) for q in questions]
    for horizon in months:
        if reason := why_no_horizon(horizon, facts.horizon_months):
            table.loc[table.horizon == horizon, ["risk", "risk_low", "risk_high"]] = np.nan
            table.loc[table.horizon == horizon, "flags"] = reason
    return table


def next_visits(table: pd.DataFrame) -> pd.DataFrame:
    """The forecasts for the next visit, of all eyes."""
    return table[table.horizon.isna()]


def never_positive(table: pd.DataFrame) -> pd.DataFrame:
    """The forecasts for the next visit, of eyes that are negative and have never been positive."""
    return table[table.horizon.isna() & table.at_risk]


def at_horizon(table: pd.DataFrame, months: float) -> pd.DataFrame:
    return table[table.horizon == months]


def scored_visits(
    eyes: Sequence[EyeHistory],
    settings: ForecasterSettings,
    ranges: TrainingRanges | None = None,
    clip_visits: int = 0,
) -> pd.DataFrame:
    """The columns that need no model, for each visit that has an outcome, with its `question` for the next.

    With `ranges`, visits that `forecast` would give no risk for are left out. With `clip_visits`, a visit has
    a row for each clip of that length that holds it and the next.
    """
    objective, rows = objective_of(settings), []
    for eye in eyes:
        visits = eye.visits
        labels = [objective.next_label(eye, index) for index in range(len(visits) - 1)]
        laters = [objective.follow_up(eye, index) for index in range(len(visits) - 1)]
        for start, end in windows(eye, clip_visits):
            clip = cut(eye, settings, start, end)
            known = [n for n in clip.shown if n + 1 < clip.end and (labels[n] is not None or laters[n])]
            if clip_visits:
                known = [n for n in known if any(objective.targets(clip, n))]
            # Visits after the last that has an outcome are not shown, as in training.
            clip = replace(clip, shown=tuple(n for n in clip.shown if known and n <= known[-1]))
            for index in known:
                if _why_unscored(eye, index, settings, ranges):
                    continue
                visit, later = visits[index], laters[index]
                gap = visits[index + 1].months - visit.months
                is_at_risk = visit.label == 0 and at_risk(visits[: index + 1], settings.confirm_conversion)
                where = (eye.patient_id, eye.eye, eye.split, visit.date, index, is_at_risk, visit.months)
                outcomes = (labels[index], *(later.interval_months if later else (None, None)))
                rows.append((Question(clip, index, gap), *where, gap, visit.label, *outcomes))
    table = pd.DataFrame(rows, columns=list(_VISIT_COLUMNS), dtype=object).astype(_VISIT_COLUMNS)
    return table.assign(positive_by=table.positive_by.replace(np.inf, np.nan))


def labels_withheld(questions: Sequence[Question] | pd.Series) -> list[Question]:
    """The same questions, for eyes that nobody has graded."""
    clips = {id(question.clip): question.clip for question in questions}
    ungraded = {key: replace(clip, graded=False) for key, clip in clips.items()}
    return [question._replace(clip=ungraded[id(question.clip)]) for question in questions]


def excluded_visits(
    eyes: Sequence[EyeHistory], settings: ForecasterSettings, ranges: TrainingRanges | None
) -> Counter[str]:
    """Why visits gave no forecast for the next visit. With those forecasts, these add up to all visits."""
    objective = objective_of(settings)
    reasons = Counter({"last_visit": len(eyes), _lacking(settings): 0, "next_visit_ungraded": 0})
    for eye in eyes:
        for index, following in enumerate(eye.visits[1:]):
            if reason := _why_unscored(eye, index, settings, ranges):
                reasons[reason] += 1
            elif objective.next_label(eye, index) is None:
                reasons["next_visit_ungraded" if following.label is None else "not_at_risk"] += 1
    return reasons


def columns_of(eyes: Sequence[EyeHistory]) -> list[str]:
    """Those that `by` can name."""
    return [*_OWN_COLUMNS, *sorted({name for eye in eyes for visit in eye.visits for name in visit.columns})]


def _why_unscored(
    eye: EyeHistory, index: int, settings: ForecasterSettings, ranges: TrainingRanges | None
) -> str:
    if not is_scored(eye.visits[index], settings):
        return _lacking(settings)
    return "no_risk" if ranges and why_no_risk(eye.visits[: index + 1], settings, ranges) else ""


def _lacking(settings: ForecasterSettings) -> str:
    return "no_photograph" if settings.reads_photographs else "no_measurement"


def _cell(question: Question, column: str) -> Any:
    """The column's latest value up to the question's visit."""
    eye = question.clip.eye
    if column in _OWN_COLUMNS:
        return getattr(eye, column)
    earlier = eye.visits[question.visit :: -1]
    return next((v.covariates.get(column, v.columns[column]) for v in earlier if column in v.columns), None)
