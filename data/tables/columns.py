"""Which column is which."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from retinacast.data.tables.options import TableOptions, TimeUnit
from retinacast.data.tables.table import Table, quoted, some
from retinacast.errors import InputError

Value = TypeVar("Value")

# Our name -> (headers that can mean little else, headers that count only where nothing better is found).
_HEADERS = {
    "patient_id": (
        "mrn patientno patientnumber patientnr patientcode patientidentifier patid pid ptid subjectid "
        "subjectnumber subjectno participantid medicalrecordnumber hospitalnumber hospitalno "
        "患者编号 患者id 病历号",
        "patient subject participant id studyid caseid recordid",
    ),
    "eye": ("laterality imagelaterality eyeside odos lr rl leftright auge oeil ojo 眼别", "side"),
    "date": (
        "examdate examinationdate visitdate studydate acquisitiondate capturedate imagedate photodate "
        "dateofexam dateofexamination dateofvisit examdatetime visitdatetime datum fecha 检查日期 日期",
        "datetime timestamp",
    ),
    "months": (
        "monthsfrombaseline monthssincebaseline monthssincefirstvisit followupmonths timemonths visitmonth",
        "month",
    ),
    "image": (
        "imagepath imagefile imagename imagefilename img imgpath photo photograph photopath photofile "
        "fundus fundusimage fundusphoto 图像 图片",
        "file filename filepath path picture imageid 文件名",
    ),
    "label": (
        "glaucoma glaucomalabel glaucomastatus glaucomadiagnosis hasglaucoma groundtruth 标签",
        "labels diagnosis dx class target outcome 诊断",
    ),
    "split": ("datasplit partition", "subset set"),
    "disc_x": ("opticdiscx disccentrex disccenterx diskx", ""),
    "disc_y": ("opticdiscy disccentrey disccentery disky", ""),
    "disc_diameter_px": ("discdiameterpixels opticdiscdiameterpx diskdiameterpx", ""),
    "image_kind": ("photokind photographkind", ""),
    "keywords": ("keyword diagnostickeywords 关键词", "tags"),
    "description": ("caption clinicaldescription 描述", "report findings text descriptions captions"),
    "age": ("patientage ageyears 年龄", ""),
    "sex": ("gender patientsex 性别", ""),
}
_MEANINGS = {
    header: (name, rank)
    for name, (clear, vague) in _HEADERS.items()
    for rank, headers in enumerate((name.replace("_", ""), clear, vague))
    for header in headers.split()
}
# Failing all of those: "test_date", "Date of field", "Follow-up (years)", "days_from_baseline".
_LAST_RESORT = 3
_EXAMINATION = "(test|testing|scan|field|visualfield|vf|hvf|oct|measurement|assessment|appointment|encounter)"
_DATE_OF_A_TEST = re.compile(rf"{_EXAMINATION}date(time)?|date(of)?{_EXAMINATION}")
_ELAPSED_TIME = re.compile(
    r"(follow|up|fu|time|elapsed|in|of|from|since|after|baseline|first|visit|study|entry)*"
)
TIME_UNITS: dict[TimeUnit, str] = {
    "days": "days?|d|tage?|jours?|días?|天",
    "weeks": "weeks?|wks?|w|wochen?|semaines?|semanas?|周",
    "months": "months?|mos?|mths?|m|monate?|mois|meses|个?月",
    "years": "years?|yrs?|y|jahre?|ans|années?|años?|年",
}
# In brackets after a header, these words only say how the cells are written: "Exam date (dd/mm/yyyy)".
_FORMAT_WORDS = re.compile(
    r"[dmyjta]+|mon|hh|ss|iso|yes|no|n|true|false|pos\w*|neg\w*|normal|healthy|glaucoma|binary|or|f|(fe)?male"
    r"|o[ds]|[rl]e?|right|left|years?|yrs|months?|px|pixels?|jpe?g|png|file|name|path|text|mrn"
)
# And these say that the column is about somebody or something else: "Glaucoma (family history)".
_OTHER_SUBJECT = re.compile(
    r"famil|hist|\bf?hx\b|\bfh\b|mother|father|parent|sibling|brother|sister|relative|aternal|fellow|other"
    r"|contralateral|dominant|baseline|previous|prior|suspect|risk|medic|drops|treat|surg|predict|self|birth"
    r"|\bdob\b|death|export|doctor|physician|\bsite\b|\bever\b|家族"
    r"|diabet|retinopath|\bamd\b|catarac|hypertens|quality|gradab"
)
# The covariate that can be measured in the photographs, and so needs no column.
_MEASURED = "vcdr"
MEASUREMENTS_ALONE = (
    "To forecast from measurements alone, train with --set image_encoder=none --set covariates=COLUMN."
)


@functools.lru_cache(maxsize=4096)
def plain_header(header: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).casefold())


def _meaning(header: str) -> tuple[str, float] | None:
    """Our name for a header, and a rank that is lower the surer that is."""
    if known := _MEANINGS.get(plain_header(header)):
        return known[0], known[1] - (header == known[0]) / 2
    # "Exam date (dd/mm/yyyy)", "Glaucoma [0/1]"
    if known := _MEANINGS.get(_stem(header)):
        return known[0], known[1] + 0.5
    if _DATE_OF_A_TEST.fullmatch(_stem(header)):
        return "date", _LAST_RESORT
    words = _words(header)
    others = [word for word in words if not time_unit_of(word)]
    # Alone, "year" and "day" are those of the calendar.
    is_elapsed = _ELAPSED_TIME.fullmatch("".join(others)) and (others or header.casefold().endswith("s"))
    return ("months", _LAST_RESORT) if is_elapsed and len(words) == len(others) + 1 else None


def _stem(header: str) -> str:
    """The plain header, up to any bracket."""
    return plain_header(re.split(r"[(\[（]", header)[0])


def _words(header: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def time_unit_of(text: str) -> TimeUnit | None:
    """The unit that a header or a cell's ending names. In "Visit day (weeks)" the last counts."""
    named = [unit for word in _words(text) for unit, form in TIME_UNITS.items() if re.fullmatch(form, word)]
    return named[-1] if named else None


def is_about(header: str, name: str) -> bool:
    """Whether a header is a further column's name, as "MD (dB)" is md's and "Gender" is sex's."""
    if _OTHER_SUBJECT.search(_qualifier(header)):
        return False
    return plain_header(name) in (_stem(header), (_meaning(header) or [None])[0])


def _qualifier(header: str) -> str:
    """What follows a known header in brackets, unless it only tells the format."""
    rest = "" if plain_header(header) in _MEANINGS else "".join(re.split(r"[(\[（]", header.casefold())[1:])
    return "" if all(map(_FORMAT_WORDS.fullmatch, re.findall(r"[^\W\d_]+", rest))) else rest


def names_in(header: Iterable[str], options: TableOptions) -> set[str]:
    """Our names for the headers that can be recognised in a row."""
    cells = [cell for cell in header if 0 < len(cell) < 200]
    plain = {plain_header(cell) for cell in cells}
    guessed = {meaning[0] for cell in cells if (meaning := _meaning(cell))} - set(options.columns)
    return guessed | {
        name for name, given in options.columns.items() if given and plain_header(given) in plain
    }


def match_columns(
    table: Table, names: Sequence[str], required: Sequence[tuple[str, ...]], options: TableOptions
) -> dict[str, str]:
    """Our name -> the table's header. One name from each tuple of `required` must be found."""
    found, faults, mentioned = {}, [], set()
    taken = {plain_header(given) for given in options.columns.values() if given}
    meanings = {header: _meaning(header) for header in table.header if plain_header(header) not in taken}
    for name in names:
        if name in options.columns:
            given = options.columns[name]
            if not given:
                continue
            candidates = _headers_named(given, table.header)
            if not candidates:
                faults.append(f"--column {name}={quoted(given)} names a column that is not there.")
                mentioned.add(name)
        else:
            ranks = {header: means[1] for header, means in meanings.items() if means and means[0] == name}
            candidates = [header for header, rank in ranks.items() if rank == min(ranks.values())]
            if len(candidates) == 1 and (qualifier := _qualifier(candidates[0])):
                other_subject = _OTHER_SUBJECT.search(qualifier)
                if len(ranks) > 1 and (other_subject or name == "label"):
                    candidates = [header for header in ranks if header not in candidates] + candidates
                elif other_subject:
                    faults.append(
                        f"{quoted(candidates[0])} may not be the {name}. Name the right column with "
                        f"--column {name}=HEADER, or pass --column {name}= if there is none."
                    )
        if len(candidates) > 1:
            faults.append(
                f"{' or '.join(map(quoted, candidates))} could be the {name}. "
                f"Choose with --column {name}={quoted(candidates[0])}."
            )
        if candidates:
            found[name] = candidates[0]
    if "date" in found and "months" in found:
        dated = any(row.cells.get(found["date"]) for row in table.rows)
        ranks = {name: (meanings.get(found[name]) or (name, 0))[1] for name in ("date", "months")}
        by_date = dated and "months" not in options.columns
        del found["months" if by_date and not ranks["months"] < ranks["date"] == _LAST_RESORT else "date"]
    if (
        plain_header(found.get("months", "")) == "month"
        and "year" in map(plain_header, meanings)
        and "months" not in options.columns
    ):
        faults.append(
            f"Beside a year, {quoted(found['months'])} looks like a month of the calendar. Join them in one "
            f"date column, or pass --column months={quoted(found['months'])} if it is elapsed time."
        )
    if found.keys() & {"disc_x", "disc_y"}:
        required = [*required, ("disc_x",), ("disc_y",)]
    for choices in required:
        if not (found.keys() | mentioned) & set(choices):
            faults.append(f"No {' or '.join(choices)} column. Name it with --column {choices[0]}=HEADER.")
            if choices == ("image",) and "label" in names:
                faults.append(MEASUREMENTS_ALONE)
    if faults and (numbered := _numbered_columns(table.header, found)):
        faults.append(
            f"If {some(map(quoted, numbered))} are one for each visit, give each visit a row instead."
        )
    if faults:
        lines = "".join(f"\n  {fault}" for fault in faults)
        raise InputError(f"{table.name} has the columns {some(map(quoted, table.header), 60)}.{lines}")
    if renamed := [f"{quoted(header)} as {name}" for name, header in found.items() if header != name]:
        table.notes.append(f"Read {', '.join(renamed)}.")
    return found


def _numbered_columns(headers: Iterable[str], found: Mapping[str, str]) -> list[str]:
    """Such as date_1 and date_2, where there is no date column."""
    meanings = {header: _meaning(re.sub(r"(?i)(v|visit)?[ _]?\d+", "", header)) for header in headers}
    numbered = [
        header for header, means in meanings.items() if means and means[0] in {"date", "image"} - set(found)
    ]
    return numbered if len(numbered) > 1 else []


def further_columns(
    table: Table, found: Mapping[str, str], names: Sequence[str], options: TableOptions
) -> dict[str, str]:
    """The other columns, as name -> header. One that would be taken for ours in a clean table is renamed."""
    renamed = {}
    for name, given in options.columns.items():
        if given and name not in names:
            if not (headers := _headers_named(given, table.header)):
                raise InputError(
                    f"--column {name}={quoted(given)} names a column that is not there. {table.name} has "
                    f"the columns {some(map(quoted, table.header), 60)}."
                )
            renamed[headers[0]] = name
    replaced = {plain_header(name) for name in options.columns if name not in names}
    further = {}
    for header in table.header:
        if header in renamed:
            further[renamed[header]] = header
        elif header not in found.values():
            name, rank = _meaning(header) or ("", 0)
            clashes = name in names and (rank <= 0 or name not in found) and rank < _LAST_RESORT
            further[f"unused {header}" if clashes or plain_header(header) in replaced else header] = header
    return further


def covariate_columns(table: Table, further: dict[str, str], covariates: Sequence[str]) -> dict[str, str]:
    """Further column -> the covariate that it gives. A column found by its meaning takes that name."""
    found = {}
    for covariate in covariates:
        name = covariate if covariate in further else spellings(further).get(plain_header(covariate))
        alike = [] if name else [name for name in further if is_about(name, covariate)]
        if len(alike) == 1:
            table.notes.append(f"Read {quoted(alike[0])} as {covariate}.")
            further[name := covariate] = further.pop(alike[0])
        if name:
            found[name] = covariate
        elif alike or plain_header(covariate) != _MEASURED:
            raise InputError(
                f"{table.name} has {'several columns' if alike else 'no column'} for the covariate "
                f"{covariate}. Its further columns are: {some(map(quoted, further), 60) or 'none'}. "
                f"Name the right one with --column {covariate}=HEADER."
            )
    return found


def _headers_named(given: str, headers: Sequence[str]) -> list[str]:
    return [given] if given in headers else [h for h in headers if plain_header(h) == plain_header(given)]


def spellings(headers: Iterable[str]) -> dict[str, str]:
    """Plain form -> header, except where two headers share that form: those must be named exactly."""
    forms = {header: plain_header(header) for header in headers}
    uses = Counter(forms.values())
    return {form: header for header, form in forms.items() if form and uses[form] == 1}


class FurtherCells(Mapping[str, Value]):
    """Cells by header, so that a model trained on "IOP" finds a table's "iop"."""

    __slots__ = ("_cells", "_headers")

    def __init__(self, cells: dict[str, Value], headers: Mapping[str, str]) -> None:
        self._cells, self._headers = cells, headers

    def __getitem__(self, name: str) -> Value:
        return self._cells[name if name in self._cells else self._headers[plain_header(name)]]

    def __contains__(self, name: object) -> bool:
        return name in self._cells or self._headers.get(plain_header(str(name))) in self._cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)

    def __repr__(self) -> str:
        return repr(self._cells)
