"""The folder that an evaluation writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from retinacast.console import remark, say
from retinacast.files import refuse_to_replace, require_writable_folder, write_csv, write_json, write_text
from retinacast.reporting.held_out import HeldOut

METRICS, PREDICTIONS, REPORT, SKIPPED = "metrics.json", "predictions.csv", "report.html", "skipped.csv"


def check_folder(out: Path, table: Path | None) -> None:
    """Raise InputError now, and not after the work, if the results could not be written."""
    require_writable_folder(out)
    for name in (METRICS, PREDICTIONS, REPORT, SKIPPED):
        refuse_to_replace(out / name, table or out)


def write_results(
    out: Path, held_out: HeldOut, metrics: Mapping[str, Any], rows: Sequence[Mapping[str, object]], page: str
) -> None:
    """metrics.json goes first and comes back last, so a folder that has one holds a single evaluation."""
    for name in (METRICS, SKIPPED):
        (out / name).unlink(missing_ok=True)
    if held_out.reading:
        held_out.reading.announce(out / SKIPPED)
    marks = {name: 1 for name in ("simulated", "sees_future") if getattr(held_out.provenance, name)}
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_csv(out / PREDICTIONS, [*columns, *marks], ({**row, **marks} for row in rows))
    write_text(out / REPORT, page)
    write_json(out / METRICS, metrics)


def print_heading(metrics: Mapping[str, Any]) -> None:
    for warning in metrics["warnings"]:
        remark(f"Warning: {warning}")
    data = f"{metrics['data']}{' (simulated data)' if metrics['simulated'] else ''}"
    model = f"{metrics['model']}, {metrics['preset']} preset, image encoder {metrics['encoder']}"
    if covariates := metrics.get("covariates"):
        model += f", with {' and '.join(covariates)}"
    say(f"\n{model}, on {data}.")
    say(metrics["description"])
    if metrics["sees_future"]:
        say("This model sees the future: it reads the photograph that it forecasts. These are not forecasts.")
