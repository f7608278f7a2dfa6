"""From a saved run and a visit table to a table of forecasts."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from retinacast.console import print_table
from retinacast.data.clips import Clip, Question, cut
from retinacast.data.objectives import Months, checked_months, objective_of
from retinacast.data.records import DAYS_PER_MONTH, EyeHistory
from retinacast.data.sources import Source, source_name
from retinacast.data.tables.columns import plain_header
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading, SkippedRow, announce, photograph_paths
from retinacast.data.training_ranges import OLD_MONTHS, checked_ranges, why_no_horizon
from retinacast.errors import InputError
from retinacast.files import write_csv
from retinacast.forecasting.flags import NO_FORECAST, eye_flags, without_guessed_views
from retinacast.measuring.covariate import VCDR, as_in_training
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import Estimate
from retinacast.runs import Run
from retinacast.runs.facts import ForecasterFacts, Measuring
from retinacast.runs.run import files_read
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

INDEX = "index.html"


@dataclass(frozen=True)
class Forecast:
    """One row of `forecast`'s table.

    `months_ahead` counts from `last_visit` (a date, or months since the eye's first visit) to `risk_date`,
    and is None for "at the next visit". `date_passed` says that this date is before today, or that the next
    visit is long overdue. Where `risk` is None, the first of the `flags` says why. An ensemble gives
    `risk_low` and `risk_high`, a 95% interval.
    """

    patient_id: str
    eye: str
    months_ahead: float | None
    risk: float | None
    risk_low: float | None
    risk_high: float | None
    visits: int
    last_visit: datetime.date | float | None
    last_label: int | None
    risk_date: datetime.date | None
    date_passed: bool
    flags: tuple[str, ...]


def forecast(
    run: Run | Path | str,
    table: Source,
    out: Path | str | None = None,
    *,
    months: Months = None,
    report: Path | str | None = None,
    measure: bool = True,
    accept_columns: Sequence[str] = (),
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> list[Forecast]:
    """A calibrated risk for each eye of a visit table, from all its visits, written to `out` if given.

    GLIM-Net forecasts the next visit. C-GLIM-Net forecasts each of `months` after the latest visit (12 by
    default), and glim-survival a conversion within each of them (12, 24 and 60).

    `report` names a folder for a page on each eye, which shows its measured discs unless `measure` is False.
    `accept_columns` names covariates whose values are right, however unlike training's they are.
    `overwrite` also replaces files that `forecast` did not write, or that have changed since.
    """
    run, settings = open_forecaster_run(run)
    horizons = checked_months(months, settings, run.folder, objective_of(settings).default_months)
    inputs, out = files_read(table, run), None if out is None else Path(out)
    risks = None if out is None else Outputs.for_table(out, "forecast", inputs, overwrite)
    pages = None if report is None else Outputs(Path(report), "eye-pages", inputs, overwrite)
    reading = run.read_table(table, options)
    if pages:
        declare_pages(pages, len(reading.records))
        pages.protect(photograph_paths(reading))
    announce(reading, risks)
    eyes, facts = checked_eyes(run, reading, table, accept_columns)

    # A mistake above should not wait for TensorFlow.
    from retinacast.forecasting.forecaster import Forecaster

    forecaster = Forecaster(run.model, settings, facts)
    forecasts = forecast_eyes(run, forecaster, eyes, horizons, reading.skipped)
    if out and risks:
        with risks.writing() as staging:
            write_forecasts(staging / out.name, forecasts)
    if pages:
        from retinacast.forecasting.pages import write_eye_pages

        write_eye_pages(run, forecaster, table, eyes, forecasts, pages, measure)
    return forecasts


def page_name(number: int) -> str:
    """Pages are numbered, so that no patient id becomes a file name."""
    return f"eye-{number:04d}.html"


def declare_pages(outputs: Outputs, eyes: int) -> None:
    outputs.add(INDEX, *map(page_name, range(1, eyes + 1)))


def open_forecaster_run(run: Run | Path | str) -> tuple[Run, ForecasterSettings]:
    run = run if isinstance(run, Run) else Run.open(run)
    if not isinstance(run.settings, ForecasterSettings):
        raise InputError(
            f"{run.folder} holds a captioner, and this command takes only forecasters. "
            "Use `retinacast caption` with it."
        )
    return run, run.settings


def checked_eyes(
    run: Run, reading: Reading[EyeHistory], table: Source, accept_columns: Sequence[str]
) -> tuple[Sequence[EyeHistory], ForecasterFacts]:
    """A table's eyes as the run reads them, and the run's facts as they hold for that table.

    Those have the ranges of any accepted columns, and trust no doubtful ratio outside the run's own table.
    """
    run, settings = open_forecaster_run(run)
    facts, name = run.facts, source_name(table)
    reads_ratio = VCDR in map(plain_header, settings.covariates) and not facts.measures_ratio
    if reads_ratio and VCDR not in map(plain_header, reading.further_columns):
        raise InputError(
            f"{name} has no column for the covariate {VCDR}. This run learned from a table's own ratios, "
            f"which differ from measured ones. Name the column with --column {VCDR}=HEADER."
        )
    if facts.measuring and not run.manifest.data.is_of(reading.records, settings):
        facts = facts.model_copy(update={"measuring": Measuring(weights=facts.measuring.weights)})
    eyes = without_guessed_views(as_in_training(reading.records, facts), settings)
    ranges = checked_ranges(eyes, settings, facts.training_ranges, accept_columns, name)
    return eyes, facts.model_copy(update={"training_ranges": ranges})


def forecast_eyes(
    run: Run,
    forecaster: "Forecaster",
    eyes: Sequence[EyeHistory],
    months: Sequence[float] = (),
    skipped: Sequence[SkippedRow] = (),
) -> list[Forecast]:
    """Each eye's risk from all its visits: at each of `months`, or else at the next visit."""
    clips, facts = [cut(eye, forecaster.settings) for eye in eyes], forecaster.facts
    forecaster.prepared(eyes)
    rows: list[Forecast] = []
    questions, horizons = {}, list[float | None](months) or [None]
    for clip, flags in zip(clips, eye_flags(run, forecaster, clips, skipped), strict=True):
        for ahead in horizons:
            if flags and flags[0].startswith(NO_FORECAST):
                own = flags
            elif ahead and (reason := why_no_horizon(ahead, facts.horizon_months)):
                own = [NO_FORECAST + reason]
            else:
                questions[len(rows)] = Question(clip, clip.shown[-1], ahead)
                untested = ahead and not facts.is_tested(ahead)
                own = [f"the run is untested at {ahead:g} months", *flags] if untested else flags
            rows.append(_without_risk(clip, ahead, own))
    answers = forecaster.predict(list(questions.values()))[["risk", "risk_low", "risk_high"]]
    for number, answer in zip(questions, answers.to_numpy().tolist(), strict=True):
        risk, low, high = (None if math.isnan(value) else value for value in answer)
        rows[number] = replace(rows[number], risk=risk, risk_low=low, risk_high=high)
    return rows


def _without_risk(clip: Clip, months_ahead: float | None, flags: Sequence[str]) -> Forecast:
    last = clip.eye.visits[clip.shown[-1] if clip.shown else -1]
    end = last.date and months_after(last.date, months_ahead or OLD_MONTHS)
    return Forecast(
        patient_id=clip.eye.patient_id,
        eye=clip.eye.eye,
        months_ahead=months_ahead,
        risk=None,
        risk_low=None,
        risk_high=None,
        visits=len(clip.shown),
        last_visit=last.date or round(last.months, 2),
        last_label=last.label,
        risk_date=end if months_ahead else None,
        date_passed=bool(end and end < datetime.date.today()),
        flags=tuple(flags),
    )


def months_after(date: datetime.date, months: float) -> datetime.date:
    """By the calendar, so that 12 months after a day is the same day of the next year."""
    return (date + pd.DateOffset(months=int(months), days=round(months % 1 * DAYS_PER_MONTH))).date()


def write_forecasts(path: Path, forecasts: Sequence[Forecast]) -> None:
    """The interval's columns are written only for an ensemble, and the date's only for a table of dates."""
    columns = [field.name for field in fields(Forecast)]
    if all(row.risk_low is None for row in forecasts):
        columns = [name for name in columns if name not in ("risk_low", "risk_high")]
    if not any(isinstance(row.last_visit, datetime.date) for row in forecasts):
        columns = [name for name in columns if name not in ("risk_date", "date_passed")]
    write_csv(path, columns, [{name: _cell(row, name) for name in columns} for row in forecasts])


def _cell(row: Forecast, name: str) -> object:
    value = getattr(row, name)
    if name == "flags":
        return "; ".join(value)
    if name == "date_passed":
        return int(value)
    if name == "months_ahead" and value is not None and value.is_integer():
        return int(value)
    return float(f"{value:.6g}") if name.startswith("risk") and isinstance(value, float) else value


def print_forecasts(forecasts: Sequence[Forecast], most: int | None = None) -> None:
    """Print the `most` highest risks, or all, with those whose date has passed in a table of their own."""
    ranked = sorted(forecasts, key=lambda row: -(row.risk or 0))
    for passed, title in ((False, "Highest risks first"), (True, "Forecasts whose date has passed")):
        rows = [
            (
                row.patient_id,
                row.eye,
                row.visits,
                row.last_label,
                "next visit" if row.months_ahead is None else f"{row.months_ahead:g}",
                row.risk_date,
                None if row.risk is None else Estimate(row.risk, row.risk_low, row.risk_high),
                "; ".join(row.flags),
            )
            for row in ranked
            if row.date_passed == passed
        ]
        if rows:
            header = ("patient", "eye", "visits", "last label", "months ahead", "date", "risk", "flags")
            print_table(title, header, rows[:most])
