"""From a saved run and a visit table to a table of forecasts."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from retinacast.console import print_table, remark
from retinacast.data.clips import cut
from retinacast.data.covariates import absent_covariates
from retinacast.data.records import EyeHistory
from retinacast.data.sources import Source, read_visits, source_name
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.skipped import announce, photograph_paths
from retinacast.errors import InputError
from retinacast.files import skipped_rows_beside, write_csv
from retinacast.forecasting.eye_pages.folder import declare_pages
from retinacast.forecasting.flags import with_flags
from retinacast.forecasting.months import CLINICS_MONTHS, Months, checked_months
from retinacast.measuring.covariate import as_in_training
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.inputs import files_read
from retinacast.runs import Run
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.results import Forecast

DEFAULT_MONTHS = (12.0,)


def forecast(
    run: Run | Path | str,
    table: Source,
    out: Path | str | None = None,
    *,
    months: Months = None,
    report: Path | str | None = None,
    measure: bool = True,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> "list[Forecast]":
    """A calibrated risk for each eye of a visit table, from all its visits, written to `out` if given.

    GLIM-Net forecasts the next visit. C-GLIM-Net forecasts each of `months` after the latest visit (12 by
    default), and glim-survival a conversion within each of them (12, 24 and 60).

    `report` names a folder for a page on each eye, which shows its measured discs unless `measure` is False.
    `overwrite` also replaces files that `forecast` did not write, or that have changed since.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    settings = run.settings
    if not isinstance(settings, ForecasterSettings):
        raise InputError(f"{run.folder} holds a captioner. Use `retinacast caption` with it.")
    horizons = _horizons(run, settings, months)
    inputs, out = files_read(table, run), None if out is None else Path(out)
    risks = None if out is None else Outputs.for_table(out, "forecast", inputs, overwrite)
    pages = None if report is None else Outputs(Path(report), "eye-pages", inputs, overwrite)
    reading = read_visits(
        table, options, covariates=settings.covariates, need_images=settings.reads_photographs
    )
    eyes: Sequence[EyeHistory] = reading.records
    if pages:
        declare_pages(pages, sum(bool(cut(eye, settings).shown) for eye in eyes))
        pages.protect(photograph_paths(reading))
    announce(reading, risks, skipped_rows_beside(out).name if out else "")
    eyes = as_in_training(eyes, run.facts)
    if absent := absent_covariates(eyes, settings.covariates):
        remark(
            f"The model uses {', '.join(absent)}, which no visit of {source_name(table)} has. "
            "They count as missing."
        )

    from retinacast.forecasting.forecaster import (
        Forecaster,  # A mistake above should not wait for TensorFlow.
    )

    forecaster = Forecaster.from_run(run)
    forecasts = with_flags(forecaster.forecast(eyes, horizons), run, eyes, reading.skipped)
    if out and risks:
        with risks.writing() as staging:
            write_forecasts(staging / out.name, forecasts)
    if pages:
        from retinacast.forecasting.eye_pages.writing import write_eye_pages

        write_eye_pages(run, forecaster, table, eyes, forecasts, pages, measure)
    return forecasts


def write_forecasts(path: Path, forecasts: "Sequence[Forecast]") -> None:
    rows = [dataclasses.asdict(row) for row in forecasts]
    interval = ["risk_low", "risk_high"] * any(row.risk_low is not None for row in forecasts)
    for row in rows:
        row["flags"] = "; ".join(row["flags"])
        row |= {name: float(f"{row[name]:.6g}") for name in ("risk", *interval) if row[name] is not None}
        if row["months_ahead"] is not None and row["months_ahead"].is_integer():
            row["months_ahead"] = int(row["months_ahead"])
    columns = [
        "patient_id",
        "eye",
        "months_ahead",
        "risk",
        *interval,
        "visits",
        "last_visit",
        "last_label",
        "flags",
    ]
    write_csv(path, columns, rows)


def print_forecasts(title: str, forecasts: "Sequence[Forecast]") -> None:
    print_table(
        title,
        ("patient", "eye", "visits", "last label", "months ahead", "risk", "flags"),
        (
            (
                row.patient_id,
                row.eye,
                row.visits,
                row.last_label,
                "next visit" if row.months_ahead is None else f"{row.months_ahead:g}",
                None if row.risk is None else Estimate(row.risk, row.risk_low, row.risk_high),
                "; ".join(row.flags),
            )
            for row in forecasts
        ),
    )


def _horizons(run: Run, settings: ForecasterSettings, months: Months) -> list[float]:
    horizons = checked_months(
        months, settings, run.folder, CLINICS_MONTHS if settings.survival else DEFAULT_MONTHS
    )
    longest = run.facts.horizon_months[1]
    if any(horizon > longest for horizon in horizons):
        remark(f"Training saw horizons up to {longest:.1f} months, so longer ones will be flagged.")
    return horizons
