"""`retinacast sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.setting_options import Assignments, whole_numbers
from retinacast.cli.table_options import with_table_options
from retinacast.data.tables.options import TableOptions


@with_table_options
def sweep(
    experiment: Annotated[str, typer.Argument(help="A TOML file, or one of ours, such as glim-table4.")],
    out: Annotated[Path, typer.Option(help="The folder for all sweeps' runs and tables.")] = Path(
        "runs/sweeps"
    ),
    data: Annotated[
        Path | None,
        typer.Option(help="A table or published data set.", show_default="the file's, or simulated"),
    ] = None,
    preset: Annotated[str | None, typer.Option(help="In place of the file's preset.")] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1,2", help="In place of the file's seeds.")] = None,
    rows: Annotated[
        list[str] | None,
        typer.Option("--row", metavar="NAME", help="Train only this row. May be repeated."),
    ] = None,
    assignments: Assignments = None,
    processes: Annotated[
        int | None,
        typer.Option(min=1, help="Runs at a time.", show_default="one a core, up to 4; 1 with a GPU"),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and estimate their time and disk.")
    ] = False,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Train and score every row of an experiment, and write its table. The same command again resumes it."""
    from retinacast.experiments.sweeps import run
    from retinacast.settings import parse_assignments

    results = run.sweep(
        experiment,
        out,
        data=data,
        preset=preset,
        seeds=None if seeds is None else whole_numbers("--seeds", seeds),
        rows=rows or (),
        processes=processes,
        scheduler=scheduler,
        dry_run=dry_run,
        options=options,
        overwrite=overwrite,
        settings=parse_assignments(assignments or ()),
    )
    if results["failures"]:
        raise typer.Exit(1)
