"""What a table holds and what is wrong with it, without training anything."""

import itertools
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from retinacast.data.follow_up import follow_up_months
from retinacast.data.records import SPLITS, CaptionExample, EyeHistory
from retinacast.data.sources import Kind, Source, kind_of_table, open_source, path_of
from retinacast.data.splits import assign_splits
from retinacast.data.tables.captions import captions_from
from retinacast.data.tables.columns import MEASUREMENTS_ALONE, names_in, plain_header
from retinacast.data.tables.image_paths import ImageFinder
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import Reading, announce, write_clean
from retinacast.data.tables.table import Table, quoted
from retinacast.data.tables.visits import visits_from
from retinacast.errors import InputError
from retinacast.outputs import Outputs
from retinacast.settings.common import Settings

# An export of visual fields has such a column for its printouts.
_ANY_FILE = ("file", "filename", "filepath", "path")


@dataclass(frozen=True)
class Check:
    """`summary` describes the rows that have no problem.

    `training_obstacle` says why a sound table could still not be trained on with the default shares.
    """

    kind: Kind
    reading: Reading[Any]
    summary: Mapping[str, int | float | str]
    training_obstacle: str | None

    @property
    def problems(self) -> tuple[str, ...]:
        return self.reading.problems


def check(
    table: Source,
    out: Path | str | None = None,
    *,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> Check:
    """Read a table as every command does, and write it clean to `out` if it has no problems.

    Skipped rows go beside `out`, in <name>.skipped.csv. Problems in rows are returned. A file that can't
    be opened, or lacks a column, raises `InputError`.
    """
    options = options or TableOptions()
    path, clean = path_of(table), None if out is None else Path(out)
    outputs = Outputs.for_table(clean, "check", [path] if path else [], overwrite) if clean else None
    opened = open_source(table, options)
    kind = kind_of_table(opened, options)
    reading: Reading[Any]
    if kind == "visits":
        reading = visits_from(opened, _without_other_files(opened, options), "if named")
        if "image" not in reading.columns:
            note = "There is no image column. If there is one, name it with --column image=HEADER."
            reading = replace(reading, notes=(*reading.notes, f"{note} {MEASUREMENTS_ALONE}"))
        summary = _visit_summary(reading.records)
    else:
        if names_in(opened.header, options) & {"date", "months"}:
            opened.notes.append(
                "Took this for a table of captions, so its times are not used. If it holds visits, name the "
                "label with --column label=HEADER, or pass --column description= --column keywords="
            )
        described = [header for header in opened.header if "description" in names_in([header], options)]
        for_training = any(row.cells.get(header) for header in described for row in opened.rows)
        reading = captions_from(opened, options, need_descriptions=for_training)
        summary = _caption_summary(reading.records)
    noun, sizes = "eyes" if kind == "visits" else "examples", Counter(each.split for each in reading.records)
    summary |= {f"{noun}_in_{split}": sizes[split] for split in SPLITS if sizes[split]}
    announce(reading, None if reading.problems else outputs)
    if reading.problems:
        return Check(kind, reading, summary, None)
    if clean and outputs:
        with outputs.writing(last=clean.name) as staging:
            write_clean(staging / clean.name, reading.records, clean.parent)
    if kind == "captions" and not for_training:
        return Check(kind, reading, summary, "It has no descriptions.")
    defaults, records = Settings(model=""), list[Any](reading.records)
    try:
        assign_splits(records, defaults.validation_share, defaults.test_share, defaults.seed)
    except InputError as error:
        return Check(kind, reading, summary, str(error))
    return Check(kind, reading, summary, None)


def _without_other_files(table: Table, options: TableOptions) -> TableOptions:
    """In a table with further columns, a list of files of which none is there need not be of photographs."""
    headers = [header for header in table.header if "image" in names_in([header], options)]
    if len(headers) != 1 or plain_header(headers[0]) not in _ANY_FILE or "image" in options.columns:
        return options
    named = {row.cells[headers[0]] for row in table.rows if headers[0] in row.cells}
    has_further = any(not names_in([header], options) for header in table.header)
    if options.image_folder or not (has_further and named) or any(map(ImageFinder(table.folder).has, named)):
        return options
    table.notes.append(
        f"None of the files under {quoted(headers[0])} is in {table.folder}. If they are photographs, say "
        "where they are with --image-folder."
    )
    return replace(options, columns={**options.columns, "image": ""})


def _visit_summary(eyes: Sequence[EyeHistory]) -> dict[str, int | float | str]:
    visits = [visit for eye in eyes for visit in eye.visits]
    labels = Counter(visit.label for visit in visits)
    summary: dict[str, int | float | str] = {
        "patients": len({eye.patient_id for eye in eyes}),
        "eyes": len(eyes),
        "visits": len(visits),
        "photographs": sum(visit.photograph is not None for visit in visits),
        "positive_visits": labels[1],
        "negative_visits": labels[0],
        "ungraded_visits": labels[None],
        "eyes_that_convert": sum(eye.converts for eye in eyes),
        "eyes_with_one_visit": sum(len(eye.visits) == 1 for eye in eyes),
        "most_visits_of_an_eye": max((len(eye.visits) for eye in eyes), default=0),
    }
    histories = ([visit.label for visit in eye.visits] for eye in eyes)
    if reverting := sum(1 in own and 0 in own[own.index(1) :] for own in histories):
        summary["eyes_that_revert"] = reverting
    if dates := [visit.date for visit in visits if visit.date]:
        summary["first_date"], summary["last_date"] = min(dates).isoformat(), max(dates).isoformat()
    gaps = [b.months - a.months for eye in eyes for a, b in itertools.pairwise(eye.visits)]
    if gaps:
        summary["shortest_gap_months"] = min(gaps)
        summary["median_gap_months"] = statistics.median(gaps)
        summary["longest_gap_months"] = max(gaps)
    if spans := [follow_up_months(eye.visits) for eye in eyes]:
        summary["median_follow_up_months"] = statistics.median(spans)
        summary["longest_follow_up_months"] = max(spans)
        for name, months in (("1_year", 12), ("2_years", 24), ("5_years", 60)):
            summary[f"eyes_followed_for_{name}"] = sum(span >= months for span in spans)
    return summary


def _caption_summary(examples: Sequence[CaptionExample]) -> dict[str, int | float | str]:
    words = [len(example.description.split()) for example in examples if example.description]
    summary: dict[str, int | float | str] = {
        "examples": len(examples),
        "photographs": len({example.photograph.path for example in examples}),
        "patients": len({example.patient_id for example in examples} - {None}),
        "with_keywords": sum(bool(example.keywords) for example in examples),
        "with_a_description": len(words),
    }
    if words:
        summary["median_description_words"] = statistics.median_low(words)
        summary["longest_description_words"] = max(words)
    return summary
