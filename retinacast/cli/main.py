"""The `retinacast` program."""

import atexit
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from retinacast.cli.inputs import check, measure, prepare, tumor_cifar
from retinacast.cli.runs import (
    caption,
    demo,
    evaluate,
    export,
    forecast,
    pack,
    recalibrate,
    runs,
    summary,
    sweep,
    train,
)
from retinacast.console import exit_on_mistake, say
from retinacast.parts import import_module
from retinacast.version import __version__

Imports = Annotated[
    list[str] | None,
    typer.Option("--import", metavar="MODULE", help="Your own code that a run needs. Repeatable."),
]


def _with_imports(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the flag --import."""

    @functools.wraps(command)
    def with_flag(imports: Imports = None, **arguments: Any) -> None:
        for module in imports or ():
            import_module(module)
        command(**arguments)

    signature = inspect.signature(command)
    flag = inspect.Parameter("imports", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Imports)
    with_flag.__signature__ = signature.replace(parameters=[*signature.parameters.values(), flag])  # type: ignore[attr-defined]
    with_flag.__annotations__ = {**command.__annotations__, "imports": Imports}
    return with_flag


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for _command in (
    measure,
    demo,
    check,
    prepare,
    train,
    forecast,
    caption,
    evaluate,
    recalibrate,
    summary,
    sweep,
    runs,
    pack,
    export,
    tumor_cifar,
):
    app.command()(_with_imports(_command))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"retinacast {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure, forecast and describe from retinal photographs. Research software, not a medical device."""


def main() -> None:
    gc.set_threshold(100_000, 20, 20)  # Tracing makes many objects, which are all kept.
    if sys.argv[1:2] == ["caption"]:  # It makes next to no garbage, and each search for some takes a second.
        gc.disable()
    atexit.register(gc.freeze)  # Python would search TensorFlow's objects again as it ends.
    with exit_on_mistake():
        app(prog_name="retinacast")
