"""Tables that have columns for each eye, such as "IOP OD" and "IOP OS", as a row for each eye."""

import dataclasses
import re
from collections import defaultdict

from retinacast.data.tables.cells import EYES, is_missing
from retinacast.data.tables.columns import names_in, plain_header
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Problem, Table, TableRow, quoted, some

_SIDE = re.compile(rf"(?i)(?<![^\W_])({'|'.join(map(re.escape, EYES))})(?:[ _-]?eye)?(?![^\W_])")
# "PhotoOD", "LeftImage", "右眼眼压"
_WORD_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=^O[DS])(?=[A-Z][a-z])|(?=[左右])|(?<=[左右]眼)")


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
    """Pairs, as the header without its side -> side -> header, and the side of each header with no twin."""
    found: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for header in table.header:
        spaced = _WORD_EDGE.sub(" ", header)
        if len(sides := list(_SIDE.finditer(spaced))) == 1 and (side := EYES.get(sides[0][1].casefold())):
            rest = re.sub(r"\(\s*\)|\[\s*\]", "", _SIDE.sub("", spaced))
            stem = re.sub(r"([ _.-])[ _.-]+", r"\1", rest).strip(" _-.,:") or "image"
            found[plain_header(stem)].append((stem, side, header))
    pairs = {
        columns[0][0]: {side: header for _, side, header in columns}
        for columns in found.values()
        if sorted(side for _, side, _ in columns) == ["OD", "OS"]
    }
    return pairs, {columns[0][2]: columns[0][1] for columns in found.values() if len(columns) == 1}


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
