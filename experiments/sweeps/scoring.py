"""A run's scores on its test split, and the numbers that a figure is later drawn from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from retinacast.captioning import Captioner
from retinacast.data.clips import Clip, Question, cut, is_scored
from retinacast.data.follow_up import at_risk
from retinacast.data.records import EyeHistory
from retinacast.errors import InputError
from retinacast.experiments.sweeps.jobs import Scoring
from retinacast.forecasting.evaluate import horizon_section
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.metrics import score_forecasts
from retinacast.forecasting.months import CLINICS_MONTHS
from retinacast.forecasting.predictions import PAPER_CLIP_VISITS, at_horizon, predictions
from retinacast.runs import Run
from retinacast.runs.provenance import Record
from retinacast.settings import ForecasterSettings

_SHOWN_VISITS = 4
_STEPS_BETWEEN_VISITS = np.linspace(0, 1, 6)


def score_all(
    run: Run, records: Sequence[Record], model: Any, scorings: Sequence[Scoring]
) -> Iterator[dict[str, Any]]:
    """`model` is the run's, if it is still in memory."""
    test = [record for record in records if record.split == "test"]
    if isinstance(run.settings, ForecasterSettings):
        forecaster = Forecaster(model or run.model, run.settings, run.facts)
        for scoring in scorings:
            yield _forecast_scores(forecaster, test, scoring) | _figure(forecaster, run, records, scoring)
    else:
        from retinacast.experiments.sweeps.caption_scoring import caption_scores  # NLTK is slow to import.

        captioner = Captioner.from_run(run, model)
        yield from (caption_scores(captioner, records, scoring) for scoring in scorings)


def _forecast_scores(forecaster: Forecaster, eyes: Sequence[EyeHistory], scoring: Scoring) -> dict[str, Any]:
    if not (outcomes := _outcomes(forecaster, eyes, scoring)):
        needs = (
            f"{PAPER_CLIP_VISITS} visits"
            if scoring.protocol == "fourth-visit"
            else "a labelled visit after a photograph"
        )
        raise InputError(f"There is nothing to score: no test eye has {needs}.")
    # The paper cuts its uncalibrated output at a half.
    threshold = forecaster.facts.for_all if forecaster.settings.calibrate else 0.5

    def scores(some: Sequence[Any]) -> dict[str, Any]:
        columns = [o.label for o in some], [o.risk for o in some], [o.patient_id for o in some]
        return score_forecasts(*columns, threshold).as_json()

    negative = [outcome for outcome in outcomes if outcome.at_risk]
    now = {"auc_negative_now": scores(negative)["auc"]} if negative else {}
    counts = {"scored": len(outcomes), "positive": int(sum(outcome.label for outcome in outcomes))}
    months = CLINICS_MONTHS if forecaster.settings.conditional else ()
    table = predictions(forecaster, eyes, months)
    horizons = {f"{ahead:g}": horizon_section(at_horizon(table, ahead), ahead) for ahead in months}
    by_date = {f"auc_{name}": its["auc"] for name, its in horizons.items()}
    return {"scores": scores(outcomes) | now | by_date, **counts}


def _outcomes(forecaster: Forecaster, eyes: Sequence[EyeHistory], scoring: Scoring) -> list[Any]:
    if scoring.protocol != "fourth-visit":
        return list(predictions(forecaster, eyes, paper_protocol=scoring.protocol == "clips").itertuples())
    clips = _first_four(forecaster, eyes)
    table = forecaster.predict([Question(c, c.shown[-1], _months_to(c, scoring.count)) for c in clips])
    table = table.assign(
        patient_id=[clip.eye.patient_id for clip in clips],
        label=[clip.eye.visits[clip.shown[-1] + scoring.count].label for clip in clips],
        at_risk=[at_risk(clip.eye.visits[: clip.shown[-1] + 1]) for clip in clips],
    )
    return list(table.itertuples())


def _first_four(forecaster: Forecaster, eyes: Sequence[EyeHistory]) -> list[Clip]:
    """Table VIII: of each clip of six whose fourth visit is photographed and whose last two are labelled."""
    return [
        replace(cut(eye, forecaster.settings, start, start + _SHOWN_VISITS), end=start + PAPER_CLIP_VISITS)
        for eye in eyes
        for start in range(len(eye.visits) - PAPER_CLIP_VISITS + 1)
        if is_scored(eye.visits[start + _SHOWN_VISITS - 1], forecaster.settings)
        and all(v.label is not None for v in eye.visits[start + _SHOWN_VISITS : start + PAPER_CLIP_VISITS])
    ]


def _months_to(clip: Clip, ahead: int) -> float:
    return clip.eye.visits[clip.shown[-1] + ahead].months - clip.eye.visits[clip.shown[-1]].months


def _figure(forecaster: Forecaster, run: Run, eyes: Sequence[EyeHistory], scoring: Scoring) -> dict[str, Any]:
    def among(split: str) -> list[EyeHistory]:
        return [eye for eye in eyes if eye.split == split]

    if scoring.figure == "training-curves":
        curves = {s: _roc(_outcomes(forecaster, among(s), scoring)) for s in ("train", "validation")}
        return {"roc": curves, "history": run.history}
    if scoring.figure == "horizons":
        return {"changes": _changes(forecaster, _first_four(forecaster, among("test")))}
    return {}


def _roc(outcomes: Sequence[Any]) -> dict[str, Any] | None:
    labels, risks = [outcome.label for outcome in outcomes], [outcome.risk for outcome in outcomes]
    if len(set(labels)) < 2:
        return None
    false, true, _ = roc_curve(labels, risks)
    return {"false": false.tolist(), "true": true.tolist(), "auc": float(roc_auc_score(labels, risks))}


def _changes(forecaster: Forecaster, clips: Sequence[Clip]) -> dict[str, Any]:
    """Figure 6: the mean risk from the fifth visit's date to the sixth's, less that at the fifth's."""
    months = [_months_to(c, 1) + _STEPS_BETWEEN_VISITS * (_months_to(c, 2) - _months_to(c, 1)) for c in clips]
    questions = [Question(c, c.shown[-1], m) for c, own in zip(clips, months, strict=True) for m in own]
    risks = forecaster.predict(questions).risk.to_numpy().reshape(len(clips), len(_STEPS_BETWEEN_VISITS))
    labels = np.array([clip.eye.visits[clip.shown[-1] + 2].label for clip in clips])
    return {
        name: {"clips": len(own), "change": (own - own[:, :1]).mean(axis=0).tolist()}
        for name, own in (("positive", risks[labels == 1]), ("negative", risks[labels == 0]))
        if len(own)
    }
