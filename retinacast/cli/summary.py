"""`retinacast summary`."""

from typing import Annotated

import typer

from retinacast.cli.setting_options import Assignments, Config, Preset


def summary(
    model: Annotated[
        str, typer.Argument(help="glim, c-glim, glim-survival, captioner or a baseline, such as deepgf.")
    ],
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Print a model's layers and parameter counts. Nothing is downloaded."""
    from retinacast.commands.summary import print_summary
    from retinacast.settings import combine, parse_assignments

    print_summary(combine(model, preset, config, parse_assignments(assignments or ())))
