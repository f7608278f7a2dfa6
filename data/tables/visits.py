"""From a table to eye histories."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from retinacast.data.records import DAYS_PER_MONTH, EyeHistory, Visit
from retinacast.data.tables import cells, limits
from retinacast.data.tables.consistency import Entry, check_entries, grouped
from retinacast.data.tables.dates import Dates
from retinacast.data.tables.doubts import doubts
from retinacast.data.tables.further import FurtherCells, spellings
from retinacast.data.tables.labels import Labels
from retinacast.data.tables.options import VISIT_COLUMNS, TableOptions
from retinacast.data.tables.patient_rows import spread_patient_rows
from retinacast.data.tables.reading import Reading, conclude
from retinacast.data.tables.rows import RowReader
from retinacast.data.tables.table import Table, counted, places, quoted, some

_REQUIRED = (("patient_id",), ("eye",), ("date", "months"))


@dataclass(kw_only=True)
class _VisitEntry(Entry):
    """`time` is the date's ordinal, or else the table's months."""

    time: float | None
    label: int | None
    columns: dict[str, str]
    covariates: dict[str, float]

    def value(self, name: str) -> float | str:
        return self.covariates.get(name, self.columns[name])

    def eye_key(self) -> tuple[str, str] | None:
        return (self.patient_id, self.eye) if self.patient_id and self.eye else None

    def visit_key(self) -> tuple[object, float] | None:
        return (self.eye_key(), self.time) if self.eye_key() and self.time is not None else None


def visits_from(
    table: Table, options: TableOptions, covariates: Sequence[str] = (), need_images: bool = True
) -> Reading[EyeHistory]:
    """Eyes in order of patient id and side, from the rows that have no problem."""
    reader = RowReader(table, VISIT_COLUMNS, (*_REQUIRED, *[("image",)] * need_images), options)
    spread_patient_rows(reader)
    labels = Labels(reader.columns.get("label", ""), options)
    entries = _entries(reader, labels, options)
    headers = spellings(reader.further)
    _check_covariates(table, entries, covariates, headers)
    flagged = check_entries(reader, entries, options)
    _check_days(table, entries)
    refused = reader.refused()
    sound = [entry for entry in entries if entry.row not in refused]
    _note_merges(table, sound)
    _note_dropped_values(table, sound)
    if "label" not in reader.columns:
        others = " If there is one, name it with --column label=HEADER." if reader.further else ""
        table.notes.append(f"There is no label column, so every visit is ungraded.{others}")
    eyes = [_history(table, own, headers) for own in grouped(sound, _VisitEntry.eye_key)]
    eyes.sort(key=lambda eye: (eye.patient_id, eye.eye))
    table.notes += doubts(eyes, reader.further)
    reading = conclude(table, eyes, reader.columns, list(reader.further), flagged, options.skip_bad_rows)
    return replace(reading, label_words=labels.words() if "label" in reader.columns else ())


def _entries(reader: RowReader, labels: Labels, options: TableOptions) -> list[_VisitEntry]:
    table, entries = reader.table, []
    dates = Dates(table, reader.columns["date"], options.date_order) if "date" in reader.columns else None
    for row in reader.rows:
        patient_id, eye = reader.patient_id(row), reader.read(row, "eye", cells.eye)
        date = reader.read(row, "date", dates.read) if dates else None
        months = None if dates else reader.number(row, "months")
        if months is not None and abs(months) > limits.MAX_MONTHS:
            table.refuse(f"{months:g} months is over the limit of {limits.MAX_MONTHS:,}. Are they days?", row)
        if not (eye or date or months is not None or reader.text(row, "image")):
            table.refuse(
                "It may be a row of totals, units or remarks, and not a visit. If so, delete it.", row
            )
        columns, covariates = reader.further_cells(row)
        entries.append(
            _VisitEntry(
                row=row,
                patient_id=patient_id,
                eye=eye,
                date=date,
                time=date.toordinal() if date else months,
                photograph=reader.photograph(row),
                label=reader.read(row, "label", labels.read),
                split=reader.read(row, "split", cells.split),
                columns=columns,
                covariates=covariates,
            )
        )
    return entries


def _check_covariates(
    table: Table, entries: Sequence[_VisitEntry], names: Sequence[str], headers: Mapping[str, str]
) -> None:
    for entry in entries if names else ():
        texts, numbers = FurtherCells(entry.columns, headers), FurtherCells(entry.covariates, headers)
        for name in names:
            if name in texts and name not in numbers:
                table.refuse(
                    f"{name} is {quoted(texts[name])}, which is not a number. Blank means unknown.", entry.row
                )


def _check_days(table: Table, entries: Sequence[_VisitEntry]) -> None:
    for day in grouped(entries, _VisitEntry.visit_key):
        if {0, 1} <= {entry.label for entry in day}:
            table.refuse(
                f"Patient {quoted(day[0].patient_id or '')}, {day[0].eye}, has both labels on one day.",
                *(entry.row for entry in day if entry.label is not None),
            )
    for own in grouped(entries, _VisitEntry.eye_key):
        if (count := len({entry.time for entry in own})) > limits.MAX_VISITS_PER_EYE:
            table.refuse(
                f"Patient {quoted(own[0].patient_id or '')}, {own[0].eye}, has {count:,} visits from "
                f"{own[0].row.place} on, over the limit of {limits.MAX_VISITS_PER_EYE} for one eye."
            )


def _note_merges(table: Table, entries: Sequence[_VisitEntry]) -> None:
    repeats, merged = [], []
    for day in grouped(entries, _VisitEntry.visit_key):
        if len({(_content(entry), entry.label) for entry in day}) > 1:
            merged.append(f"({places([entry.row for entry in day])})")
        else:
            repeats += [entry.row for entry in day[1:]]
    if repeats:
        table.notes.append(f"Merged {counted(len(repeats), 'duplicate row')}: {places(repeats)}.")
    if merged:
        table.notes.append(
            "Rows for one eye on one day became one visit, with the first usable photograph by file name: "
            f"{some(merged)}."
        )
    reused = [
        f"({places([entry.row for entry in copies])})"
        for copies in grouped(entries, lambda entry: entry.digest and (entry.digest, entry.patient_id))
        if len({entry.visit_key() for entry in copies}) > 1
    ]
    if reused:
        table.notes.append(f"The same photograph stands for different visits: {some(reused)}.")


def _note_dropped_values(table: Table, entries: Sequence[_VisitEntry]) -> None:
    dropped = []
    for day in grouped(entries, _VisitEntry.visit_key):
        for name, kept in _sources(sorted(day, key=_precedence)).items() if len(day) > 1 else ():
            dropped += [
                f"{quoted(name)} is {quoted(kept.columns[name])} ({kept.row.place}), "
                f"not {quoted(entry.columns[name])} ({entry.row.place})"
                for entry in day
                if name in entry.columns and entry.value(name) != kept.value(name)
            ]
    if dropped:
        table.notes.append(
            "Where one day's rows have different values, the row of the photograph that is used wins, and "
            f"else the first by its cells' text: {some(dropped)}."
        )


def _sources(day: Sequence[_VisitEntry]) -> Mapping[str, _VisitEntry]:
    """For each further column, the first of the day's rows that fills it."""
    return ChainMap(*(dict.fromkeys(entry.columns, entry) for entry in day))


def _content(entry: _VisitEntry) -> tuple[object, ...]:
    return entry.digest, entry.photograph and entry.photograph.disc, *sorted(entry.columns.items())


def _precedence(entry: _VisitEntry) -> tuple[object, ...]:
    """Orders one day's rows by what they hold, so that the order of rows never matters."""
    photograph = entry.photograph
    picture = (
        (
            photograph.path.name,
            photograph.path,
            not photograph.disc,
            photograph.disc or (),
            -(photograph.disc_diameter_px or 0),
            photograph.kind or "~",
        )
        if photograph
        else ()
    )
    return photograph is None, bool(entry.flags), picture, sorted(entry.columns.items())


def _history(table: Table, entries: Sequence[_VisitEntry], headers: Mapping[str, str]) -> EyeHistory:
    days = {day[0].time or 0: sorted(day, key=_precedence) for day in grouped(entries, _VisitEntry.visit_key)}
    start, visits = min(days), []
    for time, day in sorted(days.items()):
        first = day[0]
        sources = _sources(day)
        numbers = {name: by.covariates[name] for name, by in sources.items() if name in by.covariates}
        visits.append(
            Visit(
                # Rounding takes off only the noise of the subtraction.
                months=(time - start) / DAYS_PER_MONTH if first.date else round(float(time - start), 12),
                photograph=first.photograph,
                label=next((entry.label for entry in day if entry.label is not None), None),
                date=first.date,
                covariates=FurtherCells(numbers, headers),
                columns=FurtherCells({name: by.columns[name] for name, by in sources.items()}, headers),
                origin=table.origin(first.row),
            )
        )
    return EyeHistory(entries[0].patient_id or "", entries[0].eye or "", tuple(visits), entries[0].split)
