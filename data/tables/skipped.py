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
from retinacast.outputs import Outputs, csv_starting

_IS_LIST = csv_starting("row", "reason")


def announce(reading: Reading[Any], outputs: Outputs | None, name: str = "skipped.csv") -> None:
    """Print the notes, protect the photographs, and add the list of skipped rows to `outputs`.

    Without `outputs`, skipped rows go to the screen. Without skipped rows, an earlier list is removed.
    """
    if outputs is None:
        reading.announce()
        return
    outputs.protect(photograph_paths(reading))
    replace(reading, skipped=()).announce()
    if not reading.skipped:
        outputs.remove_earlier([name], _IS_LIST)
        return
    rows = [{"row": row.origin, "reason": row.reason, **row.cells} for row in reading.skipped]
    outputs.add(name, _IS_LIST, lambda path: write_csv(path, ["row", "reason", *reading.columns], rows))
    remark(f"Skipped {counted(len(rows), 'row')}; {outputs.folder / name} gives the reasons.")


def photograph_paths(reading: Reading[Any]) -> set[Path]:
    def paths() -> Iterator[Path]:
        for record in reading.records:
            if isinstance(record, EyeHistory):
                yield from (photograph.path for photograph in record.photographs)
            else:
                yield (record.photograph if isinstance(record, CaptionExample) else record).path

    return set(paths())
