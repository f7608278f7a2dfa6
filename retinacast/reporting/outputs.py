"""The folder that an evaluation writes."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from retinacast.console import remark, say
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.skipped import announce, photograph_paths
from retinacast.files import write_csv, write_json, write_text
from retinacast.outputs import Outputs
from retinacast.reporting.held_out import HeldOut

METRICS, PREDICTIONS, REPORT, SKIPPED = "metrics.json", "predictions.csv", "report.html", "skipped.csv"
MARKS = ("simulated", "trained_on_simulated", "sees_future")


def results_folder(folder: Path, inputs: Iterable[Path] = (), overwrite: bool = False) -> Outputs:
    """Raises InputError now, and not after the work, if the results can't go there."""
    outputs = Outputs(folder, "evaluate", inputs, overwrite)
    outputs.add(METRICS, PREDICTIONS, REPORT)
    return outputs


def announce_records(held_out: HeldOut, out: Outputs) -> None:
    """Protect the photographs, and declare the list of skipped rows, before any work."""
    out.protect(photograph_paths(Reading(tuple(held_out.own_table or held_out.records))))
    announce(held_out.reading or Reading(()), out, SKIPPED)


def write_results(
    out: Outputs,
    held_out: HeldOut,
    metrics: Mapping[str, Any],
    rows: Sequence[Mapping[str, object]],
    page: str,
    tables: Mapping[str, Sequence[Mapping[str, object]]] = {},
    texts: Mapping[str, str] = {},
) -> None:
    """metrics.json goes first and comes back last, so a folder that has one holds a single evaluation.

    `tables` and `texts` are further files by name. A table without rows is left out.
    """
    marks = {name: 1 for name in MARKS if getattr(held_out.provenance, name)}
    with out.writing(last=METRICS) as staging:
        for name, lines in {PREDICTIONS: rows, **{name: own for name, own in tables.items() if own}}.items():
            columns = dict.fromkeys(column for line in lines for column in line)
            write_csv(staging / name, [*columns, *marks], ({**line, **marks} for line in lines))
        for name, text in {REPORT: page, **texts}.items():
            write_text(staging / name, text)
        write_json(staging / METRICS, metrics)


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
