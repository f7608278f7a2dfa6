"""Reasons to doubt a forecast that lie in the run or the table. docs/clinic.md lists every flag."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, product

from retinacast.data.clips import cut
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.tables import cells, ids
from retinacast.data.tables.dates import implausible
from retinacast.data.tables.missing_codes import is_missing_code
from retinacast.data.tables.reading import SkippedRow
from retinacast.data.tables.table import counted, some
from retinacast.data.training_ranges import ENOUGH_PAIRS, CovariateRange, TrainingRanges
from retinacast.forecasting.results import Forecast
from retinacast.runs import Run
from retinacast.runs.run import SPLIT
from retinacast.runs.seen import seen_by_photograph
from retinacast.settings import ForecasterSettings

SIMULATED = "the model was trained on simulated data"
_OLD_MONTHS = 36
_LONGEST_GAP_YEARS = 20
# A yearly visit that comes a few weeks early still teaches a horizon of 12 months.
_NEARLY = 0.9
# For a run that kept no range: the standard deviations from the mean that stand in for it.
_SPREAD = 3.0


def with_flags(
    forecasts: Sequence[Forecast], run: Run, eyes: Sequence[EyeHistory], skipped: Sequence[SkippedRow] = ()
) -> list[Forecast]:
    """The forecasts of `eyes`, with these flags after those that the forecaster gave them."""
    settings, ranges = run.settings, run.facts.training_ranges
    assert isinstance(settings, ForecasterSettings)
    covariates = ranges.covariates if ranges else _covariates_from_model(run, settings.covariates)
    left_out = _skipped_by_eye(skipped)
    of_eye: dict[tuple[str, str], list[str]] = {}
    for eye, training in zip(eyes, _training_flags(run, eyes), strict=True):
        flags = of_eye[eye.patient_id, eye.eye] = []
        if rows := left_out.get((eye.patient_id, eye.eye)):
            flags.append(f"{counted(len(rows), 'row')} of this eye skipped ({some(rows, 3)})")
        if visits := [eye.visits[index] for index in cut(eye, settings).shown]:
            for name in settings.covariates:
                flags += covariate_flags(name, visits, covariates.get(name), kept=ranges is not None)
            flags += [
                *date_flags(visits),
                *old_photograph_flags(visits) * settings.reads_photographs,
                *training,
            ]
            flags += [SIMULATED] * run.simulated

    def flagged(row: Forecast) -> Forecast:
        horizon = horizon_flags(row.months_ahead, ranges) if row.risk is not None else ()
        return replace(row, flags=(*row.flags, *horizon, *of_eye[row.patient_id, row.eye]))

    return list(map(flagged, forecasts))


def covariate_flags(name: str, visits: Sequence[Visit], seen: CovariateRange | None, kept: bool) -> list[str]:
    """Far means over a standard deviation beyond the range. `kept` says that the range is the true one."""
    values = sorted({visit.covariates[name] for visit in visits if name in visit.covariates})
    if not values:
        return [f"no visit has a value for {name}"]
    age_months = visits[-1].months - max(visit.months for visit in visits if name in visit.covariates)
    flags = [f"the latest {name} is {age_months:.0f} months older than the latest visit"] * (
        age_months > _OLD_MONTHS
    )
    for value in values:
        beyond = max(seen.low - value, value - seen.high) if seen else 0.0
        if is_missing_code(value) and not (kept and seen and beyond <= 0):
            flags.append(f"{name} of {value:g} looks like a code for a missing value")
        elif seen and beyond > seen.standard_deviation:
            usual = f"{seen.low:.4g} to {seen.high:.4g}" if kept else f"mean {(seen.low + seen.high) / 2:.4g}"
            flags.append(f"{name} of {value:g} is far outside the training values ({usual})")
    return flags


def date_flags(visits: Sequence[Visit]) -> list[str]:
    flags = [f"the date {v.date} {reason}" for v in visits if v.date and (reason := implausible(v.date))]
    years = max((after.months - visit.months for visit, after in pairwise(visits)), default=0) / 12
    if years > _LONGEST_GAP_YEARS and not flags:
        flags.append(f"two visits in a row are {years:.0f} years apart, so a date may be wrong")
    return flags


def old_photograph_flags(visits: Sequence[Visit]) -> list[str]:
    """Counted back from the latest visit, as the horizon is counted on from it, and not from today."""
    ages = [visits[-1].months - visit.months for visit in visits if visit.photograph]
    if ages and ages[-1] > _OLD_MONTHS:
        return [f"the latest photograph is {ages[-1]:.0f} months older than the latest visit"]
    return []


def horizon_flags(months: float | None, ranges: TrainingRanges | None) -> list[str]:
    """The forecaster itself flags a horizon beyond the longest."""
    if months is None or ranges is None or months > max(ranges.longest_horizons_months, default=0) + 0.05:
        return []
    pairs = sum(horizon >= _NEARLY * months for horizon in ranges.longest_horizons_months)
    if pairs >= ENOUGH_PAIRS:
        return []
    return [f"training had only {counted(pairs, 'pair')} of visits about {months:g} months apart or more"]


def _training_flags(run: Run, eyes: Sequence[EyeHistory]) -> Iterator[list[str]]:
    splits = run.patients if (run.folder / SPLIT).exists() else {}
    for eye, photograph in zip(eyes, seen_by_photograph(run, eyes) or [False] * len(eyes), strict=True):
        if photograph:
            yield ["a photograph of this eye was seen in training"]
        elif splits.get(eye.patient_id, "test") != "test":
            yield ["a patient with this id was seen in training"]
        else:
            yield []


def _skipped_by_eye(skipped: Sequence[SkippedRow]) -> dict[tuple[str, str], list[str]]:
    """A row whose side can't be read counts for both of its patient's eyes."""
    origins = defaultdict(list)
    for row in skipped:
        sides = ["OD", "OS"]
        with suppress(cells.CellError):
            sides = [cells.eye(row.cells.get("eye", ""))]
        with suppress(cells.CellError):
            text = row.cells.get("patient_id", "")
            for key in product({ids.patient_id(text), ids.patient_id(text, three_decimals=True)}, sides):
                origins[key].append(row.origin)
    return origins


def _covariates_from_model(run: Run, names: Sequence[str]) -> dict[str, CovariateRange]:
    if not names:
        return {}
    layer = run.model.get_layer("covariate_embedding")
    return {
        name: CovariateRange(
            low=mean - _SPREAD * scale, high=mean + _SPREAD * scale, standard_deviation=scale
        )
        for name, mean, scale in zip(
            names, layer.mean.numpy().tolist(), layer.scale.numpy().tolist(), strict=True
        )
    }
