"""`retinacast train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.setting_options import Assignments, Config, Preset
from retinacast.cli.table_options import with_table_options
from retinacast.console import print_table, say
from retinacast.data.tables.options import TableOptions


@with_table_options
def train(
    table: Annotated[Path, typer.Argument(help="A visit or caption table, or a published data set.")],
    out: Annotated[Path | None, typer.Option(help="The run folder.", show_default="runs/TABLE-MODEL")] = None,
    model: Annotated[
        str | None, typer.Option(help="glim, c-glim, captioner or a baseline.", show_default="glim")
    ] = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    *,
    options: TableOptions,
) -> None:
    """Train a model and save the run. The same command again resumes a training that was stopped."""
    from retinacast.settings import combine, parse_assignments

    settings = combine(model, preset, config, parse_assignments(assignments or ()))

    from retinacast.commands.train import train_with
    from retinacast.runs.model_card import score_table

    run = train_with(settings, table, out, options, overwrite)
    if scores := run.facts.get("scores"):
        marks = " (simulated)" * run.simulated + " (SEES THE FUTURE)" * getattr(
            settings, "sees_future", False
        )
        print_table(f"Next-visit forecasts on {run.data_name}{marks}", *score_table(scores))
    say(f"\nThe run is in {run.folder}.")
    command = shlex.join(["retinacast", "evaluate", str(run.folder), "--out", f"{run.folder}-report"])
    say(f"For scores with intervals and controls: {command}")
