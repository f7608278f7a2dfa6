"""`python -m retinacast.experiments.evaluation.cross_validation TABLE --out DIR [--set KEY=VALUE]...`"""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.commands.evaluate import cross_validate
from retinacast.console import Assignments, run_script
from retinacast.data.objectives import parse_months
from retinacast.settings import combine, parse_assignments


def main(
    table: Annotated[Path, typer.Argument(help="A visit table, or a published data set.")],
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    folds: int = 5,
    model: str | None = None,
    preset: str | None = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings.")] = None,
    assignments: Assignments = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN")] = None,
    months: Annotated[str | None, typer.Option(metavar="12,24,60", help="The horizons to score.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Also replace others' files.")] = False,
) -> None:
    """Cross-validate a preset by patient. `retinacast evaluate RUN --folds 5` does so for a run."""
    settings = combine(model, preset, config, parse_assignments(assignments or ()))
    cross_validate(
        table,
        settings,
        folds,
        out,
        by=by or (),
        overwrite=overwrite,
        config=config,
        months=parse_months(months),
    )


if __name__ == "__main__":
    run_script(main)
