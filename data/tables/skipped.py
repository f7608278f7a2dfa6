"""The list of skipped rows, as one of a command's outputs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from retinacast.console import remark
from retinacast.data.records import CaptionExample, EyeHistory
from retinacast.data.tables.reading import Reading
from retinacast.data.tables.table import counted
from retinacast.files import write_csv
from retinacast.outputs import Outputs


def announce(reading: Reading[Any], outputs: Outputs | None, name: str = "skipped.csv") -> None:
    """Print the notes, protect the photographs, and add the list of skipped rows to `outputs`.

    Without `outputs`, skipped rows go to the screen.
    """
    if outputs is None:
        reading.announce()
        return
    outputs.protect(photograph_paths(reading))
    announce_list(reading, outputs.folder / name)
    if reading.skipped:
        outputs.defer(name, lambda path: write_skipped(path, reading))


def announce_list(reading: Reading[Any], path: Path) -> None:
    """Print the notes, and where the skipped rows are listed."""
    replace(reading, skipped=()).announce()
    if reading.skipped:
        remark(f"Skipped {counted(len(reading.skipped), 'row')}; {path} gives the reasons.")


def write_skipped(path: Path, reading: Reading[Any]) -> None:
    rows = ({"row": row.origin, "reason": row.reason, **row.cells} for row in reading.skipped)
    write_csv(path, ["row", "reason", *reading.columns], rows)


def photograph_paths(reading: Reading[Any]) -> set[Path]:
    def paths() -> Iterator[Path]:
        for record in reading.records:
            if isinstance(record, EyeHistory):
                yield from (photograph.path for photograph in record.photographs)
            else:
                yield (record.photograph if isinstance(record, CaptionExample) else record).path

    return set(paths())
