"""The inputs of a command that takes a table, a run or both."""

from pathlib import Path

from retinacast.data.sources import Source, path_of
from retinacast.runs import Run
from retinacast.runs.inputs import inputs_of


def files_read(table: Source | None, run: Run | None = None) -> list[Path]:
    """A DataFrame is no file. A table's photographs are known only once it has been read."""
    path = None if table is None else path_of(table)
    return [*([path] if path else []), *(inputs_of(run) if run else [])]
