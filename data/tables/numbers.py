"""Columns of measurements: decimal marks, units, codes for a missing value, and words for two values."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from retinacast.data.tables.cells import ANSWERS, SEXES, CellError, by_word, is_missing, plain_word
from retinacast.data.tables.columns import is_about, plain_header
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import Table, quoted, some
from retinacast.errors import unknown_name

_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", f"{group} '’") for mark, group in (".,", ",.")}
_QUANTITY = re.compile(
    r"([<>≤≥]=?)? ?([-+.,0-9][-+.,0-9 '’]*(?:[eE][+-]?[0-9]+)?) ?((?:[^\W\d_]|[%°])[\w/ ^]*)?"
)
_UNITS = by_word(
    {
        "%": "%,percent",
        "dB": "db",
        "mmHg": "mmhg",
        "kPa": "kpa",
        "µm": "μm,um,micron,microns",
        "mm": "mm",
        "mm²": "mm2,mm^2",
        "mmol/L": "mmol/l",
        "mg/dL": "mg/dl",
        "years": "y,yo,yr,yrs,year,years,岁",
        "months": "mo,month,months",
        "days": "day,days",
    }
)
_VOCABULARIES: dict[tuple[str, ...], Mapping[str, str | None]] = {
    ("female", "male"): SEXES,
    ("no", "yes"): ANSWERS,
}
_UNKNOWN = {"unknown", "not known", "unk", "missing", "not recorded", "unspecified"}
# What statistics packages and devices write for a missing value. The second kind may also be a measurement.
_SURE_CODE = re.compile(r"-9{2,}(?:\.9+)?|9{3,}(?:\.9+)?")
_POSSIBLE_CODE = re.compile(
    r"-?(?:9+[5-8]?|([7-9])\1+|(\d)\2{2,}|10{3,}|255|3276[78]|65535|214748364[78])(?:\.9+)?|-[178]|0"
)
_ENOUGH_VALUES = 10


class UsualValues(NamedTuple):
    """A column's 1st and 99th percentiles, and the standard deviation of the values between them."""

    low: float
    high: float
    standard_deviation: float


@dataclass(frozen=True)
class Coding:
    """How a covariate was written in training, which a run keeps so that later tables are read alike.

    `words` are those for 0 and 1, if the column had two values. `missing` has the cells that --missing named.
    """

    words: tuple[str, ...] = ()
    unit: str = ""
    usual: UsualValues | None = None
    missing: tuple[str, ...] = ()


@dataclass
class Column:
    """What each distinct cell of a column is: a value, a mark for a missing one, or text with its fault.

    A fault's words follow the cell: "which is not a number."
    """

    coding: Coding
    values: dict[str, float] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)
    faults: dict[str, str] = field(default_factory=dict)


class Quantity(NamedTuple):
    """A cell such as "<0 dB", as ("<", "0", "dB"), with the decimal marks that its number can have."""

    bound: str
    number: str
    unit: str
    marks: str


def quantity(text: str) -> Quantity | None:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if not (match := _QUANTITY.fullmatch(text)):
        return None
    bound, number, unit = match[1] or "", match[2].strip(), match[3] or ""
    marks = "".join([mark for mark, form in _FORMS.items() if form.fullmatch(number)])
    # 1.jpg is a name.
    return Quantity(bound, number, unit, marks) if marks and not (unit and number[-1] in ".,") else None


class Numbers:
    """Reads a table's numbers. In 1,234 the mark is judged by its column, and else by the whole table."""

    def __init__(self, table: Table, headers: Iterable[str], options: TableOptions) -> None:
        self._table, self._options = table, options
        self._quantities: dict[str, dict[str, Quantity]] = {}
        self._marks: dict[str, set[str]] = {}
        for header in headers:
            texts = {row.cells.get(header, "") for row in table.rows}
            found = self._quantities[header] = {text: parts for text in texts if (parts := quantity(text))}
            self._marks[header] = {parts.marks for parts in found.values() if len(parts.marks) == 1}
        self._table_marks = set().union(*self._marks.values())

    def value(self, parts: Quantity, header: str) -> float:
        either = len(parts.marks) > 1 and _EITHER.fullmatch(parts.number)
        mark = self._decimal_mark(parts.number, either[1], header) if either else parts.marks[0]
        return float(parts.number.translate(_TO_PYTHON[mark]))

    def _decimal_mark(self, number: str, mark: str, header: str) -> str:
        if self._options.decimal:
            return "." if self._options.decimal == "point" else ","
        if len(self._marks[header]) == 1:
            return min(self._marks[header])
        if mark in (self._table_marks or {"."}):
            return mark
        raise CellError(
            f"{quoted(number)} under {quoted(header)} could be a decimal or thousands. "
            "Pass --decimal point or --decimal comma."
        )

    def column(self, name: str, header: str, trained: Coding | None, is_covariate: bool) -> Column:
        """`trained` is a run's coding of this column. Only a covariate's words are read as 0 and 1."""
        counts = Counter(row.cells.get(header, "") for row in self._table.rows)
        stated = _stated(self._options.missing, name, header)
        column = Column(Coding(), missing={text for text in counts if stated and plain_word(text) in stated})
        texts = [t for t in counts if t not in column.missing and (not is_missing(t) or t.lower() == "none")]
        all_numbers = all(text in self._quantities[header] or plain_word(text) in _UNKNOWN for text in texts)
        words = _two_words(texts, all_numbers, trained) if is_covariate else ()
        if words:
            _read_words(column, name, texts, words)
            column.coding = trained or Coding(words)
            return column
        unit = self._read_quantities(column, name, header, texts, trained, is_covariate and not trained)
        real = _stated(self._options.not_missing, name, header)
        usual = _remove_codes(column, name, counts, real, trained, is_covariate and not trained)
        # Nothing says which sex is 1, where 1 for yes goes without saying.
        is_binary = set(column.values.values()) == {0, 1} and not is_about(name, "sex")
        column.coding = trained or Coding(("0", "1") if is_binary else (), unit, usual, tuple(sorted(stated)))
        return column

    def _read_quantities(
        self,
        column: Column,
        name: str,
        header: str,
        texts: Iterable[str],
        trained: Coding | None,
        any_unit: bool,
    ) -> str:
        """Fill the column's values and faults, and return its unit."""
        found = {text: self._quantities[header].get(text) for text in texts}
        written = set(map(_unit, {parts.unit for parts in found.values() if parts}))
        known = {*_UNITS.values(), trained.unit if trained else ""} - {""}
        in_header = {_unit(text) for text in re.findall(r"[(\[]([^)\]]+)", header)} & known
        # A word that we don't know is a unit only if every number has it.
        units = ((written if any_unit and len(written) == 1 else written & known) | in_header) - {""}
        clash = f"in a column that mixes the units {some(sorted(units))}" if len(units) > 1 else ""
        if trained and trained.unit and units - {trained.unit}:
            clash = f"in {some(sorted(units))}, but the run was trained on {name} in {trained.unit}"
        for text, parts in found.items():
            if not parts and plain_word(text) in _UNKNOWN:
                column.missing.add(text)
            elif not parts or (parts.unit and _unit(parts.unit) not in units):
                column.faults[text] = f"which is not a number. {_if_unknown(name, text)}"
            elif clash and (parts.unit or in_header):
                column.faults[text] = f"{clash}. Convert it."
            elif parts.bound and not self._options.bounds_as_values:
                column.faults[text] = (
                    f"which is a bound. Pass --bounds-as-values to read it as {parts.number}. "
                    f"{_if_unknown(name, text)}"
                )
            else:
                try:
                    value = self.value(parts, header)
                except CellError as error:
                    rows = (row for row in self._table.rows if row.cells.get(header) == text)
                    self._table.refuse(str(error), *rows)
                    continue
                if "%" in written and not parts.unit and 0 < value < 1:
                    column.faults[text] = "among percentages. Write every value in one way."
                elif math.isfinite(value):
                    column.values[text] = value
                else:
                    column.faults[text] = "which is too large."
        return min(units, default="")


def _unit(text: str) -> str:
    plain = plain_word(text).replace(" ", "")
    return _UNITS.get(plain, plain)


def _if_unknown(name: str, text: str) -> str:
    return f"If it means unknown, pass --missing {quoted(f'{name}={text}')}."


def _column_and_cell(given: str) -> tuple[str, str]:
    match = re.fullmatch(r"([^<>=]+)=(.*)", given)
    return (match[1].strip(), match[2]) if match else ("", given)


def _stated(given: Iterable[str], name: str, header: str) -> set[str]:
    """The cells of this column that a flag names."""
    names = ("", plain_header(name), plain_header(header))
    return {
        plain_word(cell) for column, cell in map(_column_and_cell, given) if plain_header(column) in names
    }


def require_stated_columns(options: TableOptions, further: Mapping[str, str]) -> None:
    """A misspelt column in --missing would let its codes through."""
    known = {"", *map(plain_header, (*further, *further.values()))}
    for column, _ in map(_column_and_cell, (*options.missing, *options.not_missing)):
        if plain_header(column) not in known:
            raise unknown_name("column", column, further)


def _two_words(texts: Iterable[str], all_numbers: bool, trained: Coding | None) -> tuple[str, ...]:
    """The words for 0 and 1, or none for a column of numbers. Known words don't depend on which occur."""
    if trained and trained.words == ("0", "1"):
        return () if all_numbers else ("no", "yes")
    if trained or all_numbers:
        return trained.words if trained else ()
    # A code among the words is one cell's fault, and not the column's.
    words = {word for word in map(plain_word, texts) if word == "0" or not _POSSIBLE_CODE.fullmatch(word)}
    words -= _UNKNOWN
    for pair, vocabulary in _VOCABULARIES.items():
        others = words - vocabulary.keys()
        if not others or (set(map(vocabulary.get, words)) >= set(pair) and not any(map(quantity, others))):
            return pair
    return tuple(sorted(words)) if len(words) == 2 and not any(map(quantity, words)) else ()


def _read_words(column: Column, name: str, texts: Iterable[str], words: tuple[str, ...]) -> None:
    vocabulary = _VOCABULARIES.get(words, {})
    for text in texts:
        word = vocabulary.get(plain_word(text), plain_word(text))
        if word in words:
            column.values[text] = float(words.index(word))
        elif word is None or word in _UNKNOWN or _SURE_CODE.fullmatch(word):
            column.missing.add(text)
        else:
            expected = " or ".join(map(quoted, words))
            column.faults[text] = f"and not {expected}. {_if_unknown(name, text)}"


def _remove_codes(
    column: Column,
    name: str,
    counts: Mapping[str, int],
    real: set[str],
    trained: Coding | None,
    for_training: bool,
) -> UsualValues | None:
    """A sure code far from the usual values is missing, and a possible one is a fault: 99 mmHg, not 99 years.

    Returns the usual values, which are training's if there is a run, so that one row is judged as many are.
    """
    plain = {text: f"{value:.15g}" for text, value in column.values.items()}
    stated = set(trained.missing if trained else ())
    suspects = {
        text for text, number in plain.items() if number in stated or _POSSIBLE_CODE.fullmatch(number)
    }
    vouched = {text for text, number in plain.items() if real & {"*", number}}
    others = Counter[float]()
    for text in plain.keys() - (suspects - vouched):
        others[column.values[text]] += counts[text]
    usual = (trained and trained.usual) or _usual_values(others)
    commonest = max([2, *others.values()])
    for text in plain.keys() - vouched:
        value, is_sure = column.values[text], bool(_SURE_CODE.fullmatch(plain[text]))
        if is_sure and (not usual or _is_far(value, usual, 2)):
            column.missing.add(text)
            del column.values[text]
            continue
        # An age that training did not have costs only that eye its risk.
        if not usual or (trained and is_about(name, "age") and 0 <= value <= 110):
            is_doubtful = False
        elif is_sure:
            is_doubtful = counts[text] > commonest or not usual.low <= value <= usual.high
        elif text in suspects:
            # The oldest patient is rare, where a code is often the commonest value.
            is_doubtful = _is_far(value, usual, 1 if counts[text] > commonest and not trained else 4)
        else:
            # One such value would distort the whole column's scale. In a forecast, only its eye gets no risk.
            margin = 5 * (usual.high - usual.low)
            is_doubtful = for_training and 0 < margin < max(value - usual.high, usual.low - value)
        if is_doubtful or plain[text] in stated:
            column.faults[text] = (
                "which may be a code for a missing value, or a mistake. Pass --missing "
                f"{quoted(f'{name}={text}')} if it is, or --not-missing {quoted(f'{name}={plain[text]}')}."
            )
            del column.values[text]
    return usual


def _usual_values(counts: Counter[float]) -> UsualValues | None:
    if counts.total() < _ENOUGH_VALUES:
        return None
    values = np.sort(np.repeat(list(counts), list(counts.values())))
    tail = len(values) // 100
    middle = values[tail : len(values) - tail]
    return UsualValues(float(middle[0]), float(middle[-1]), float(middle.std()))


def _is_far(code: float, usual: UsualValues, standard_deviations: float) -> bool:
    if code < 0 <= usual.low:
        return True
    margin = standard_deviations * usual.standard_deviation
    # One digit is a code only above a short scale such as 0 to 3, or as a zero far below every value.
    if 9 <= code < 10:
        return usual.low >= 0 and usual.high <= 5
    if abs(code) < 10:
        return code == 0 and usual.low > max(min(margin, 2 * usual.standard_deviation), 5)
    return not usual.low - margin <= code <= usual.high + margin
