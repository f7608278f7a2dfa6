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
        str | None,
        typer.Option(help="glim, c-glim, glim-survival, captioner or a baseline.", show_default="glim"),
    ] = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    start_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this run's weights and settings.")
    ] = None,
    more_epochs: Annotated[
        int,
        typer.Option(
            metavar="N", help="Train the finished run in --out for N more epochs.", show_default=False
        ),
    ] = 0,
    *,
    options: TableOptions,
) -> None:
    """Train a model and save the run. The same command again resumes a training that was stopped."""
    from retinacast.commands.train import train_from
    from retinacast.runs.model_card import score_table
    from retinacast.settings import parse_assignments

    settings = parse_assignments(assignments or ())
    run = train_from(
        table, out, (model, preset, config, settings), options, overwrite, start_from, more_epochs
    )
    if scores := getattr(run.facts, "scores", None):
        marks = " (simulated)" * run.simulated + " (SEES THE FUTURE)" * getattr(
            run.settings, "sees_future", False
        )
        print_table(f"Next-visit forecasts on {run.data_name}{marks}", *score_table(scores))
    say(f"\nThe run is in {run.folder}.")
    command = shlex.join(["retinacast", "evaluate", str(run.folder), "--out", f"{run.folder}-report"])
    say(f"For scores with intervals and controls: {command}")
