"""The option of every command that writes files."""

from typing import Annotated

import typer

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Also replace files that you made or changed. Never an input."),
]
