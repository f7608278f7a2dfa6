"""Rows that describe a patient and not a visit, as in a REDCap export."""

import re
from collections import defaultdict
from collections.abc import Iterable

from retinacast.data.tables.cells import is_missing
from retinacast.data.tables.columns import plain_header
from retinacast.data.tables.rows import RowReader
from retinacast.data.tables.table import TableRow, counted, places, quoted, some

_EVENT = re.compile(r"(redcap)?eventname")
_BOOKKEEPING = re.compile(r"redcap.*|eventname|repeatinstrument|repeatinstance")


def spread_patient_rows(reader: RowReader) -> None:
    """Copy such a row's cells to the patient's visits, or to those of its REDCap event, and drop the row.

    It has an id, and otherwise only columns that no visit fills, or that all the patient's visits fill
    alike. Any other row without an eye is a bad row.
    """
    visits: dict[str, list[TableRow]] = defaultdict(list)
    others = []
    for row in reader.rows:
        if all(is_missing(reader.text(row, name)) for name in ("eye", "image", "label")):
            others.append(row)
        else:
            visits[reader.text(row, "patient_id")].append(row)
    if not others or not visits:
        return
    header = reader.table.header
    event = next((name for name in header if _EVENT.fullmatch(plain_header(name))), "")
    ignored = {
        reader.columns["patient_id"],
        *(name for name in header if _BOOKKEEPING.fullmatch(plain_header(name))),
    }
    of_visits = {name for own in visits.values() for row in own for name in _filled(row)} - ignored
    # REDCap can give a form's status in every row.
    ignored |= {name for name in of_visits if plain_header(name).endswith("complete")}
    time = reader.columns.get("date") or reader.columns["months"]
    offers: dict[tuple[TableRow, str], set[str]] = defaultdict(set)
    used: list[TableRow] = []
    unvisited: list[TableRow] = []
    for row in others:
        patient, names = reader.text(row, "patient_id"), set(_filled(row)) - ignored
        own = visits.get(patient, [])
        names -= {
            name for name in names - {time} if {visit.cells.get(name) for visit in own} == {row.cells[name]}
        }
        same_event = [visit for visit in own if event and visit.cells.get(event) == row.cells.get(event)]
        if is_missing(patient) or not (names or event in row.cells) or names & of_visits:
            continue
        if time in names and not event:
            continue
        if time in names and not same_event:
            own = []
        (used if own else unvisited).append(row)
        for visit in same_event or own:
            for name in names:
                offers[visit, name].add(row.cells[name])
    for (visit, name), texts in offers.items():
        if len(texts) == 1:
            visit.cells[name] = min(texts)
    dropped = {*used, *unvisited}
    reader.rows = [row for row in reader.rows if row not in dropped]
    notes = reader.table.notes
    if used:
        notes.append(f"Copied {counted(len(used), 'row')} about a patient to their visits: {places(used)}.")
    if unvisited:
        notes.append(f"Passed over rows about a patient that belong to no visit: {places(unvisited)}.")
    if unclear := {
        (reader.text(visit, "patient_id"), name) for (visit, name), texts in offers.items() if len(texts) > 1
    }:
        listed = some(f"{quoted(name)} of patient {quoted(patient)}" for patient, name in sorted(unclear))
        notes.append(f"Left blank what differs between the rows about one patient: {listed}.")


def _filled(row: TableRow) -> Iterable[str]:
    return (name for name, text in row.cells.items() if not is_missing(text))
