"""Tables that don't have a row for one eye on one day: columns for each eye, and rows about a patient."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from retinacast.data.tables.cells import EYES, is_missing
from retinacast.data.tables.columns import names_in, plain_header
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.rows import RowReader
from retinacast.data.tables.table import Problem, Table, TableRow, counted, places, quoted, some

_SIDE = re.compile(rf"(?i)(?<![^\W_])({'|'.join(map(re.escape, EYES))})(?:[ _-]?eye)?(?![^\W_])")
# "PhotoOD", "LeftImage", "右眼眼压"
_WORD_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=^O[DS])(?=[A-Z][a-z])|(?=[左右])|(?<=[左右]眼)")
# "glucose (mmol/L)", "crp_mg_l", "cells per uL"
_LITRE = re.compile(
    r"(?i:/ ?[dmuµμ]?l|(mol|(?<![a-z])[munpµμ]?g|eq|iu|per)[ _]?[dm]?l)(?![a-z])|\b[dmuµμ]L\b"
)
_EVENT = re.compile(r"(redcap)?eventname")
_BOOKKEEPING = re.compile(r"redcap.*|eventname|repeatinstrument|repeatinstance")


def with_a_row_for_each_eye(table: Table, options: TableOptions) -> Table:
    """The table itself, unless it has pairs of columns in place of an eye column and an image column."""
    pairs, lone = _sided_columns(table)
    sided = {header for pair in pairs.values() for header in pair.values()}
    common = {header: header for header in table.header if header not in sided}
    if not pairs or "eye" in options.columns or names_in(common, options) & {"eye", "image"}:
        return table
    if sided & set(options.columns.values()) or "eye" in names_in(pairs, options):
        return table
    common = {header: header for header in common if header not in lone}
    stems = set(map(plain_header, pairs))
    common |= {header: f"both eyes: {header}" for header in common if plain_header(header) in stems}
    pairs |= {header: {side: header} for header, side in lone.items()}
    times = [header for header in common if names_in([header], options) & {"date", "months"}]
    halves = {row: _halves(row, common, pairs, times) for row in table.rows}
    table.notes.append(
        f"Read the columns for each eye as a row for each eye: {some(map(quoted, pairs))}. The other columns "
        "hold for both eyes."
    )
    return dataclasses.replace(
        table,
        header=[*common.values(), "eye", *pairs],
        rows=[half for both in halves.values() for half in both],
        problems=[
            Problem(problem.reason, tuple(half for row in problem.rows for half in halves[row]))
            for problem in table.problems
        ],
    )


def _sided_columns(table: Table) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """Pairs, as the header without its side -> side -> header, and the side of each unpaired header."""
    found: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    spelling = {}
    for header in table.header:
        spaced = _WORD_EDGE.sub(" ", header)
        if len(sides := list(_SIDE.finditer(spaced))) == 1 and (side := EYES.get(sides[0][1].casefold())):
            rest = re.sub(r"\(\s*\)|\[\s*\]", "", _SIDE.sub("", spaced))
            stem = re.sub(r"([ _.-])[ _.-]+", r"\1", rest).strip(" _-.,:") or "image"
            found[plain_header(stem)].append((stem, side, header))
            spelling[header] = sides[0][1]
    pairs = {
        columns[0][0]: {side: header for _, side, header in columns}
        for columns in found.values()
        if sorted(side for _, side, _ in columns) == ["OD", "OS"]
    }
    # Without a pair, one letter is a side only in a table that writes its sides so.
    by_letter = any(len(spelling[header]) == 1 for pair in pairs.values() for header in pair.values())
    return pairs, {
        header: side
        for (_, side, header), *others in found.values()
        if not others and not _LITRE.search(header) and (by_letter or spelling[header].upper() not in "RL")
    }


def _halves(
    row: TableRow, common: dict[str, str], pairs: dict[str, dict[str, str]], times: list[str]
) -> list[TableRow]:
    """An eye with nothing in its columns had no visit, unless that is so for both."""
    shared = {name: row.cells[header] for header, name in common.items() if header in row.cells}
    own = {
        side: {stem: row.cells[pair[side]] for stem, pair in pairs.items() if pair.get(side) in row.cells}
        for side in ("OD", "OS")
    }
    seen = [side for side in own if not all(map(is_missing, own[side].values()))]
    if not seen and not any(header in row.cells for header in times):
        return [TableRow(row.place, shared)]
    stem_of = {header: stem for stem, pair in pairs.items() for header in pair.values()}
    lacks = tuple(stem_of.get(header, header) for header in row.lacks)
    return [
        TableRow(f"{row.place} ({side})", {**shared, "eye": side, **own[side]}, lacks) for side in seen or own
    ]


def spread_patient_rows(reader: RowReader, covariates: Collection[str]) -> None:
    """Copy such a row's cells to the patient's visits, or to those of its REDCap event, and drop the row.

    It has an id, and otherwise only columns that no visit fills, or that all the patient's visits fill
    alike. Any other row without an eye is a bad row. `covariates` are headers that a model reads.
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
        elif name in covariates:
            reader.table.refuse(f"The rows about its patient disagree on {quoted(name)}.", visit)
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
