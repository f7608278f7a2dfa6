"""The terminal. Results go to standard output; progress and remarks go to standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Annotated, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from retinacast.errors import InputError

T = TypeVar("T")
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated.")
]

# Markup is off so that a user's "[red]" or ":eye:" stays text.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)


_QUIET = ContextVar("quiet", default=False)


def say(message: str = "") -> None:
    """Print a result."""
    if not _QUIET.get():
        stdout.print(message, soft_wrap=True)


def remark(message: str) -> None:
    """Print a warning or a word on progress."""
    if not _QUIET.get():
        stderr.print(message, soft_wrap=True)


@contextmanager
def quietly() -> Iterator[None]:
    """Show only progress bars."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End a program on a user's mistake with its message and status 2, and no traceback."""
    try:
        yield
    except InputError as error:
        remark(f"Error: {error}")
        sys.exit(2)


def run_script(main: Callable[..., None]) -> None:
    """Run a function as a program, with its arguments as the flags."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command(context_settings={"help_option_names": ["-h", "--help"]})(main)
    with exit_on_mistake():
        app()


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table of results. Cells wrap and are never cut short."""
    if _QUIET.get():
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    say(f"\n{title}")
    # In a pipe or a log there is no edge to wrap at.
    (stdout if stdout.is_terminal else Console(markup=False, emoji=False, width=200)).print(table)


def progress_bar() -> Progress:
    """A bar that is drawn only on a terminal, and removed when it ends."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
        disable=not stderr.is_terminal,
    )


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items under a progress bar."""
    with progress_bar() as bar:
        yield from bar.track(items, total=total, description=description)
