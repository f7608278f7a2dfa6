"""The option of every command that writes files."""

from typing import Annotated

import typer

Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Also replace files that this command did not write. Never an input."),
]
