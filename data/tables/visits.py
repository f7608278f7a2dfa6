"""From a table to eye histories."""

import itertools
import re
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from retinacast.data.records import DAYS_PER_MONTH, EyeHistory, Visit
from retinacast.data.tables import cells
from retinacast.data.tables.columns import (
    MEASUREMENTS_ALONE,
    FurtherCells,
    is_about,
    plain_header,
    spellings,
    time_unit_of,
)
from retinacast.data.tables.dates import KEEP_DATES, Dates, possible_days
from retinacast.data.tables.layouts import spread_patient_rows
from retinacast.data.tables.numbers import Coding, Column, require_stated_columns
from retinacast.data.tables.options import VISIT_COLUMNS, TableOptions
from retinacast.data.tables.reading import Reading, conclude
from retinacast.data.tables.rows import Entry, RowReader, check_ids, check_photographs, check_splits, grouped
from retinacast.data.tables.table import Table, counted, places, quoted, some
from retinacast.data.tables.workbooks import cell_text

# "required": there must be an image column. "if named": any that it names must open. "if found": neither.
Photographs = Literal["required", "if named", "if found"]
_REQUIRED = (("patient_id",), ("eye",), ("date", "months"))
_MONTHS_IN = {"days": 1 / DAYS_PER_MONTH, "weeks": 7 / DAYS_PER_MONTH, "months": 1, "years": 12}
_MAX_VISITS_PER_EYE = 500
_MAX_MONTHS = 1_800
_LONGEST_GAP_YEARS = 20
_BIRTH = re.compile(
    r"(patients?)?([dy]ob|(date|year)ofbirth|birth(date|day|year)|born)|geburtsdatum|出生日期"
)


@dataclass(kw_only=True, slots=True)
class _VisitEntry(Entry):
    """`time` is the date's ordinal, or else months."""

    time: float | None
    label: int | None
    columns: dict[str, str] = field(default_factory=dict)
    covariates: dict[str, float] = field(default_factory=dict)

    def eye_key(self) -> tuple[str, str] | None:
        return (self.patient_id, self.eye) if self.patient_id and self.eye else None

    def visit_key(self) -> tuple[str, str, float] | None:
        return (*eye, self.time) if (eye := self.eye_key()) and self.time is not None else None


def visits_from(
    table: Table,
    options: TableOptions,
    photographs: Photographs,
    covariates: Sequence[str] = (),
    codings: Mapping[str, Coding] | None = None,
) -> Reading[EyeHistory]:
    """Eyes in order of patient id and side, from the rows that have no problem."""
    required = (*_REQUIRED, ("image",)) if photographs == "required" else _REQUIRED
    reader = RowReader(table, VISIT_COLUMNS, required, options, covariates)
    inputs = reader.inputs
    needed = photographs != "if found" or len(inputs) < len(covariates)
    spread_patient_rows(reader, [reader.further[name] for name in inputs])
    entries = _entries(reader, needed)
    further = _read_further(reader, entries, inputs, codings)
    check_photographs(reader, entries, needed)
    check_splits(table, entries, unusable_too=options.trust_photographs)
    check_ids(reader, entries)
    if not options.trust_ids:
        _check_sex_and_birth(reader, entries)
    days = grouped(entries, _VisitEntry.visit_key)
    _check_days(table, days, [name for name in inputs if further[name].coding.words])
    _check_eyes(table, entries, options)
    if needed and not options.trust_photographs:
        _check_repeated_photographs(table, entries)
    refused = table.refused_rows()
    days = [sound for day in days if (sound := [entry for entry in day if entry.row not in refused])]
    _note_merges(table, days, options)
    if "label" not in reader.columns:
        others = " If there is one, name it with --column label=HEADER." if reader.further else ""
        table.notes.append(f"There is no label column, so every visit is ungraded.{others}")
    days.sort(key=lambda day: day[0].visit_key() or ())
    headers = spellings(reader.further)
    by_eye = itertools.groupby(days, lambda day: day[0].eye_key())
    eyes = [_history(reader, list(own), headers) for _, own in by_eye]
    if not options.trust_photographs and any(entry.flags for entry in entries):
        table.notes.append("No model sees an unusable photograph, unless you pass --trust-photographs.")
    reading = conclude(reader, entries, eyes, {name: _kind(column) for name, column in further.items()})
    return replace(reading, codings={covariate: further[name].coding for name, covariate in inputs.items()})


def _entries(reader: RowReader, need_photographs: bool) -> list[_VisitEntry]:
    table, entries = reader.table, []
    dates = Dates(table, reader.columns["date"], reader.options) if "date" in reader.columns else None
    header = re.sub("(?i)(days|weeks|years|yrs)$", r" \1", reader.columns.get("months", ""))  # As in fudays.
    unit = reader.options.time_unit or time_unit_of(header)
    if unit not in (None, "months") and not dates:
        table.notes.append(f"Converted {quoted(reader.columns['months'])} from {unit} to months.")
    named = [text for row in reader.rows if not cells.is_missing(text := reader.text(row, "image"))]
    # An export of visual fields names its printouts, which are of no use to us and are seldom there.
    none_found = bool(len(named) > 1 and reader.further) and not any(map(reader.images.has, named))
    if none_found and need_photographs:
        table.refuse(
            f"None of the {len(named):,} files under {quoted(reader.columns['image'])}, such as "
            f"{quoted(named[0], 200)}, was found in {reader.images.folder}. Say where they are with "
            f"--image-folder, or pass --column image= if they are not photographs. {MEASUREMENTS_ALONE}"
        )
    read_months = partial(_months, reader, unit)
    for row in reader.rows:
        patient_id, eye = reader.patient_id(row), reader.read(row, "eye", cells.eye)
        date = reader.read(row, "date", dates.read) if dates else None
        months = None if dates else reader.read(row, "months", read_months)
        if not (eye or date or months is not None or reader.text(row, "image")):
            table.refuse(
                "It may be a row of totals, units or remarks, and not a visit. If so, delete it.", row
            )
        entries.append(
            _VisitEntry(
                row=row,
                patient_id=patient_id,
                eye=eye,
                date=date,
                time=date.toordinal() if date else months,
                photograph=None if none_found else reader.photograph(row, need_photographs),
                label=reader.read(row, "label", reader.labels.read),
                split=reader.read(row, "split", cells.split),
            )
        )
    if not need_photographs and (absent := len(named) - sum(bool(entry.photograph) for entry in entries)):
        table.notes.append(f"Did not find {counted(absent, 'photograph')}, which this model does not read.")
    return entries


def _months(reader: RowReader, column_unit: str | None, text: str) -> float:
    """A cell may have its own unit, as in "18 weeks"."""
    number, ending = reader.number_and_unit(text, "months")
    unit = time_unit_of(ending) if ending else column_unit or "months"
    if unit is None or not re.fullmatch(r"[^\W\d]*", ending):
        raise cells.CellError(f"The time {quoted(text)} is not in days, weeks, months or years.")
    if number in (-99, -999) and not reader.options.trust_dates:
        raise cells.CellError(f"The time {quoted(text)} may be a code for a missing time. {KEEP_DATES}")
    if not abs(months := number * _MONTHS_IN[unit]) <= _MAX_MONTHS:
        raise cells.CellError(
            f"{number:g} {unit} is over the limit of {_MAX_MONTHS:,} months. If they are days, pass "
            "--time-unit days."
        )
    return months


def _read_further(
    reader: RowReader,
    entries: Sequence[_VisitEntry],
    inputs: Mapping[str, str],
    codings: Mapping[str, Coding] | None,
) -> dict[str, Column]:
    """Fill the entries' further cells. A cell with no sure value is a problem only in a model's input."""
    require_stated_columns(reader.options, reader.further)
    table, further = reader.table, {}
    for name, header in reader.further.items():
        trained = codings.get(inputs[name], Coding()) if codings is not None and name in inputs else None
        column = further[name] = reader.numbers.column(name, header, trained, name in inputs)
        missing, unclear = [], []
        is_numeric = name in inputs or _kind(column).startswith("numbers")
        for entry in entries:
            text = entry.row.cells.get(header, "")
            if text in column.values:
                entry.columns[name] = text
                if is_numeric:
                    entry.covariates[name] = column.values[text]
            elif text in column.faults:
                entry.columns[name] = text
                unclear.append(f"{entry.row.place} ({quoted(text)})")
                if name in inputs:
                    table.refuse(f"{name} is {quoted(text)}, {column.faults[text]}", entry.row)
            elif text and text in column.missing:
                missing.append(f"{entry.row.place} ({quoted(text)})")
        if missing:
            table.notes.append(f"Read these cells of {quoted(name)} as missing: {some(missing)}.")
        if unclear and is_numeric and name not in inputs:
            table.notes.append(
                f"{quoted(name)} holds numbers, but these cells have no sure value, and stop a model that "
                f"reads it: {some(unclear)}."
            )
    return further


def _kind(column: Column) -> str:
    """What `check` says of a further column."""
    if column.values and len(column.values) * 2 >= len(column.faults):
        return f"numbers{f' in {column.coding.unit}' if column.coding.unit else ''}, which can be a covariate"
    words = {cells.SEXES.get(word, word) for word in map(cells.plain_word, column.faults)} - {None}
    return "two values, which can be a covariate" if len(words) == 2 else "text"


def _check_sex_and_birth(reader: RowReader, entries: Sequence[_VisitEntry]) -> None:
    for name in reader.further:
        is_sex = is_about(name, "sex")
        if not (is_sex or _BIRTH.fullmatch(plain_header(re.split(r"[(\[]", name)[0]))):
            continue
        for own in grouped(entries, lambda entry: entry.patient_id):
            words = {cells.plain_word(entry.columns[name]) for entry in own if name in entry.columns}
            words = {word for word in words if cells.SEXES.get(word, word)}
            meanings: list[set[object]] = [
                {cells.SEXES.get(w, w)} if is_sex else possible_days(w) for w in words
            ]
            if len(words) > 1 and not set.intersection(*meanings):
                reader.table.refuse(
                    f"{quoted(name)} differs between the rows of {quoted(own[0].patient_id or '')}, so two "
                    "patients may share that id. If it is one patient, pass --trust-ids.",
                    *(entry.row for entry in own),
                )


def _check_days(table: Table, days: Sequence[Sequence[_VisitEntry]], two_valued: Sequence[str]) -> None:
    for day in (day for day in days if len(day) > 1):
        eye = f"Patient {quoted(day[0].patient_id or '')}, {day[0].eye},"
        if {0, 1} <= {entry.label for entry in day}:
            table.refuse(
                f"{eye} has both labels on one day.", *(entry.row for entry in day if entry.label is not None)
            )
        for name in two_valued:
            if {0, 1} <= {entry.covariates.get(name) for entry in day}:
                table.refuse(f"{eye} has both values of {name} on one day.", *(entry.row for entry in day))


def _check_eyes(table: Table, entries: Sequence[_VisitEntry], options: TableOptions) -> None:
    for own in grouped(entries, _VisitEntry.eye_key):
        eye = f"Patient {quoted(own[0].patient_id or '')}, {own[0].eye},"
        if (count := len({entry.time for entry in own})) > _MAX_VISITS_PER_EYE:
            table.refuse(
                f"{eye} has {count:,} visits from {own[0].row.place} on, over the limit of "
                f"{_MAX_VISITS_PER_EYE} for one eye."
            )
        timed = [] if options.trust_dates else [entry for entry in own if entry.time is not None]
        for before, after in itertools.pairwise(sorted(timed, key=lambda entry: entry.time or 0)):
            if (years := _months_between(before, after) / 12) > _LONGEST_GAP_YEARS:
                table.refuse(
                    f"{eye} has {years:.0f} years between {before.row.place} and {after.row.place}, so a "
                    f"year may be wrong, or a time may be a code or in days. {KEEP_DATES}",
                    *(entry.row for entry in own),
                )


def _check_repeated_photographs(table: Table, entries: Sequence[_VisitEntry]) -> None:
    """A photograph from another day or eye hides a change, or shows a model the future."""
    usable = (entry for entry in entries if entry.visit_key() and not entry.flags)
    for copies in grouped(usable, lambda entry: entry.digest and (entry.digest, entry.patient_id)):
        if len({entry.visit_key() for entry in copies}) > 1:
            table.refuse(
                "The same photograph stands for different visits. Name it only for the eye and day that it "
                "shows, or pass --trust-photographs.",
                *(entry.row for entry in copies),
            )


def _months_between(before: _VisitEntry, after: _VisitEntry) -> float:
    elapsed = (after.time or 0) - (before.time or 0)
    # Rounding takes off only the noise of the subtraction.
    return elapsed / DAYS_PER_MONTH if after.date else round(float(elapsed), 12)


def _note_merges(table: Table, days: Sequence[Sequence[_VisitEntry]], options: TableOptions) -> None:
    repeats, merged = [], []
    for day in (day for day in days if len(day) > 1):
        if len({(_content(entry), entry.label) for entry in day}) > 1:
            merged.append(f"({places([entry.row for entry in day])})")
        else:
            repeats += [entry.row for entry in day[1:]]
    if repeats:
        table.notes.append(f"Merged {counted(len(repeats), 'duplicate row')}: {places(repeats)}.")
    if merged:
        numbers = "that row's values" if options.same_day == "first" else "the mean of each column's numbers"
        table.notes.append(
            "Rows for one eye on one day became one visit, with the first usable photograph by file name and "
            f"{numbers}: {some(merged)}."
        )


def _content(entry: _VisitEntry) -> tuple[object, ...]:
    values = entry.columns | entry.covariates
    return entry.digest, entry.photograph and entry.photograph.disc, *sorted(values.items())


def _precedence(entry: _VisitEntry) -> tuple[object, ...]:
    """Orders one day's rows by what they hold, so that the order of rows never matters."""
    texts = sorted(entry.columns.items())
    if not (photograph := entry.photograph):
        return True, texts
    disc = not photograph.disc, photograph.disc or (), -(photograph.disc_diameter_px or 0)
    file = photograph.path.name, photograph.path
    return False, bool(entry.flags), file, disc, photograph.kind or "~", texts


def _merged(day: Sequence[_VisitEntry], options: TableOptions) -> _VisitEntry:
    """One day's rows as one. A row that only repeats another adds no weight to the mean."""
    if len(day) == 1:
        return day[0]
    texts = {name: text for entry in reversed(day) for name, text in entry.columns.items()}
    distinct, numbers = {_content(entry): entry for entry in day}.values(), {}
    for name in texts:
        values = [entry.covariates[name] for entry in distinct if name in entry.covariates]
        if len(set(values)) > 1 and options.same_day != "first":
            numbers[name] = statistics.fmean(values)
            texts[name] = cell_text(numbers[name])
        elif values:
            numbers[name] = values[0]
    label = next((entry.label for entry in day if entry.label is not None), None)
    return replace(day[0], label=label, columns=texts, covariates=numbers)


def _history(
    reader: RowReader, days: Sequence[Sequence[_VisitEntry]], headers: Mapping[str, str]
) -> EyeHistory:
    first, visits, clips = days[0][0], list[Visit](), defaultdict(list)
    for rows in days:
        for name in {entry.row.clip for entry in rows if entry.row.clip}:
            clips[name].append(len(visits))
        day = sorted(rows, key=_precedence) if len(rows) > 1 else rows
        entry = _merged(day, reader.options)
        files = grouped(day, lambda each: each.photograph and each.photograph.path)
        is_usable = reader.options.trust_photographs or not entry.flags
        visits.append(
            Visit(
                months=_months_between(first, entry),
                photograph=entry.photograph if is_usable else None,
                label=entry.label,
                date=entry.date,
                covariates=FurtherCells(entry.covariates, headers),
                columns=FurtherCells(entry.columns, headers),
                origin=reader.table.origin(entry.row),
                unusable_photograph=None if is_usable else entry.photograph,
                other_photographs=tuple(filter(None, (own[0].photograph for own in files[1:]))),
            )
        )
    published = tuple(sorted(map(tuple, clips.values())))
    return EyeHistory(first.patient_id or "", first.eye or "", tuple(visits), first.split, published)
