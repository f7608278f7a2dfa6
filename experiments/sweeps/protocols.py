"""The tables that a worker gets from a trained run: `evaluate`'s predictions, or the papers' variants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from retinacast.captioning.captioner import Captioner
from retinacast.data.clips import PAPER_CLIP_VISITS, Clip, Question, cut, is_scored, windows
from retinacast.data.follow_up import at_risk
from retinacast.data.records import CaptionExample, EyeHistory
from retinacast.errors import InputError
from retinacast.experiments.sweeps.experiment import HORIZONS_MONTHS
from retinacast.experiments.sweeps.plan import Request
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.predictions import predictions
from retinacast.models.inspection import time_parameters
from retinacast.runs import Run
from retinacast.runs.provenance import Record

_SHOWN_VISITS = 4
_STEPS_BETWEEN_VISITS = np.linspace(0, 1, 6)


def tables_for(
    requests: Sequence[Request], run: Run, records: Sequence[Record], model: Any
) -> Iterator[pd.DataFrame]:
    """`model` is the run's Keras model, if that is still in memory."""
    predictor = _PREDICTORS[run.settings.task](run, model)
    for request in requests:
        table = _PROTOCOLS[request.protocol](predictor, records, request)
        if table.empty:
            raise InputError(
                f"There is nothing to score: the {request.split} split has no "
                f"{_NEEDS.get(request.protocol, 'eye with a labelled visit after a usable one')}."
            )
        if not getattr(run.settings, "calibrate", True):  # The paper cuts its raw output at a half.
            table = table.assign(threshold=0.5, threshold_negative_now=0.5)
        yield table


def _in_split(records: Sequence[Record], split: str) -> list[Record]:
    return [record for record in records if record.split == split]


def _visits(forecaster: Forecaster, eyes: Sequence[EyeHistory], request: Request) -> pd.DataFrame:
    months = HORIZONS_MONTHS if forecaster.objective.dated else ()
    return predictions(forecaster, _in_split(eyes, request.split), months)


def _clips(forecaster: Forecaster, eyes: Sequence[EyeHistory], request: Request) -> pd.DataFrame:
    return predictions(forecaster, _in_split(eyes, request.split), paper_protocol=True)


def _fourth_visit(forecaster: Forecaster, eyes: Sequence[EyeHistory], request: Request) -> pd.DataFrame:
    """Table VIII: from each clip's first four visits, the label of its fifth or its sixth."""
    rows, questions, confirm = [], [], forecaster.settings.confirm_conversion
    for clip in _first_four(forecaster, _in_split(eyes, request.split)):
        eye, now = clip.eye, clip.shown[-1]
        questions.append(Question(clip, now, _months_to(clip, request.number)))
        rows.append(
            {
                "patient_id": eye.patient_id,
                "eye": eye.eye,
                "visit": now,
                "months": eye.visits[now].months,
                "horizon": np.nan,
                "months_ahead": questions[-1].months_ahead,
                "current_label": eye.visits[now].label,
                "at_risk": eye.visits[now].label == 0 and at_risk(eye.visits[: now + 1], confirm),
                "label": eye.visits[now + request.number].label,
                "threshold": forecaster.facts.for_all,
                "threshold_negative_now": forecaster.facts.for_negative_now,
            }
        )
    return _with_risks(rows, questions, forecaster)


def _between_visits(forecaster: Forecaster, eyes: Sequence[EyeHistory], request: Request) -> pd.DataFrame:
    """Figure 6: risks at steps from each clip's fifth visit to its sixth, and the sixth's label."""
    rows, questions = [], []
    for clip in _first_four(forecaster, _in_split(eyes, request.split)):
        fifth, sixth = _months_to(clip, 1), _months_to(clip, 2)
        for step in _STEPS_BETWEEN_VISITS:
            questions.append(Question(clip, clip.shown[-1], fifth + step * (sixth - fifth)))
            rows.append({"step": step, "label": clip.eye.visits[clip.shown[-1] + 2].label})
    return _with_risks(rows, questions, forecaster)


def _with_risks(rows: list[dict], questions: Sequence[Question], forecaster: Forecaster) -> pd.DataFrame:
    return pd.DataFrame(rows).join(forecaster.predict(questions)) if rows else pd.DataFrame()


def _first_four(forecaster: Forecaster, eyes: Sequence[EyeHistory]) -> list[Clip]:
    """The first four visits of each clip of six whose fourth is usable and whose last two are labelled."""
    return [
        replace(cut(eye, forecaster.settings, start, start + _SHOWN_VISITS), end=end)
        for eye in forecaster.as_read(eyes)
        for start, end in windows(eye, PAPER_CLIP_VISITS)
        if end - start == PAPER_CLIP_VISITS
        and is_scored(eye.visits[start + _SHOWN_VISITS - 1], forecaster.settings)
        and all(visit.label is not None for visit in eye.visits[start + _SHOWN_VISITS : end])
    ]


def _months_to(clip: Clip, ahead: int) -> float:
    return clip.eye.visits[clip.shown[-1] + ahead].months - clip.eye.visits[clip.shown[-1]].months


def _time_matrix(forecaster: Forecaster, eyes: Sequence[EyeHistory], request: Request) -> pd.DataFrame:
    """A and B of Eq. 6 for each attention layer, and the longest gap that is worth drawing."""
    layers = [{"layer": name, **own} for name, own in time_parameters(forecaster.model).items()]
    spans = [eye.visits[-1].months - eye.visits[0].months for eye in eyes]
    return pd.DataFrame(layers).assign(longest_months=np.quantile(spans, 0.95))


def _captions(captioner: Captioner, examples: Sequence[CaptionExample], request: Request) -> pd.DataFrame:
    from retinacast.captioning import evaluate as captions  # NLTK is slow to import.

    asked, training = _in_split(examples, request.split), _in_split(examples, "train")
    return captions.predictions(captioner, asked, training, request.number, request.protocol == "controls")


_PREDICTORS: Mapping[str, Callable[[Any, Any], Any]] = {
    "forecasting": lambda run, model: Forecaster(model or run.model, run.settings, run.facts),
    "captioning": Captioner.from_run,
}
_PROTOCOLS: Mapping[str, Callable[..., pd.DataFrame]] = {
    "visits": _visits,
    "clips": _clips,
    "fourth-visit": _fourth_visit,
    "horizons": _between_visits,
    "time-matrix": _time_matrix,
    "captions": _captions,
    "controls": _captions,
}
_NEEDS = dict.fromkeys(("fourth-visit", "horizons"), f"eye with {PAPER_CLIP_VISITS} visits")
