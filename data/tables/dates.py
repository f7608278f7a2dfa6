"""Dates. A column has one order of day, month and year, and it is never guessed when two fit."""

import datetime
import re
import unicodedata
from contextlib import suppress

from retinacast.data.tables.cells import CellError, is_missing
from retinacast.data.tables.options import DATE_ORDERS, DateOrder, TableOptions
from retinacast.data.tables.table import Table, TableRow, places, quoted

_TIME = re.compile(
    r"(?:t|,? |,? at |(?<=[a-z]\d\d):|(?<=[a-z]\d{4}):)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:[+-]\d\d:?(?:\d\d)?)?$"
)
_MARK = r"(?: ?[-/.] ?| )"
_NEEDS_ORDER = re.compile(rf"(\d\d?){_MARK}(\d\d?){_MARK}(\d{{4}}|\d\d)\.?")
_SPREADSHEET_EPOCH = datetime.date(1899, 12, 30)
_WHOLE_DATES = (
    *("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%Y %B %d"),
    *("%d %b %y", "%d %B %y", "%b %d %y", "%B %d %y"),
)
_MONTHS_ONLY = ("%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y %b", "%Y %B")
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_SERIAL = re.compile(r"([1-6]\d{4})(?:[.,]\d+)?")
# What a spreadsheet makes of the text that it takes for a date.
_CONVERTED = re.compile(rf"\d{{4}}[-/]\d\d?[-/]\d\d?|{_SERIAL.pattern}")
# Day zero of Unix (in any time zone), of Stata and SAS, and of old spreadsheets: what a missing date becomes.
_DAY_ZERO = set(
    map(datetime.date.fromisoformat, ("1970-01-01", "1969-12-31", "1960-01-01", "1904-01-01", "1901-01-01"))
)
# A camera whose clock was never set starts at one of these.
_CLOCK_RESET = {datetime.date(1980, 1, 1), datetime.date(2000, 1, 1)}
_EARLIEST = datetime.date(1970, 1, 1)
_ENOUGH_SHIFTED_DATES = 20
KEEP_DATES = "If the dates are right, pass --trust-dates."


class Dates:
    """Reads one column's dates. What concerns the whole column is added to the table's problems and notes."""

    def __init__(self, table: Table, header: str, options: TableOptions) -> None:
        plain = {text: _plain(text) for text in {row.cells.get(header, "") for row in table.rows}}
        texts = {row: plain[row.cells.get(header, "")] for row in table.rows}
        unordered = {row: text for row, text in texts.items() if _NEEDS_ORDER.fullmatch(text)}
        self._stated, self._trusted = options.date_order, options.trust_dates
        order = self._stated or _infer_order(table, unordered)
        self._dates = {text: _parse(text, order) for text in set(texts.values())}
        months = {text for text, date in self._dates.items() if date and date.day == 1 and _month_only(text)}
        if rows := [row for row, text in texts.items() if text in months]:
            table.notes.append(f"A date without a day counts as the first of its month: {places(rows)}.")
        real = {date for date in self._dates.values() if date} - _DAY_ZERO - _CLOCK_RESET
        self._doubts = _doubtful_dates(real)
        if shifted := [date for date in real if _out_of_time(date) and date not in self._doubts]:
            table.notes.append(f"Took dates such as {min(shifted)} to be shifted, to hide the real ones.")
        converted = [date for text, date in self._dates.items() if date and _CONVERTED.fullmatch(text)]
        left_as_text = {text: date.day for text in unordered.values() if (date := self._dates[text])}
        if (
            not self._trusted
            and any(date.day != date.month for date in converted)
            and max(date.day for date in converted) <= 12 < min(left_as_text.values(), default=0)
        ):
            table.refuse(
                f"Only the dates after the 12th of a month are written like {quoted(min(left_as_text))}, so "
                "a spreadsheet may have swapped day and month in the others. Export the table again, "
                f"without opening it in a spreadsheet. {KEEP_DATES}"
            )

    def read(self, text: str) -> datetime.date:
        if is_missing(text):
            raise CellError("The date is missing.")
        plain = _plain(text)
        date = self._dates[plain]
        if date is None and not self._stated:
            # The column mixes orders, which is already reported once.
            date = next(filter(None, (_parse(plain, order) for order in DATE_ORDERS)), None)
        if date is None:
            order = f" with --date-order {self._stated}" if self._stated else ""
            raise CellError(f"{quoted(text)} is not a date from 1901 to 2199{order}. Write it as 2018-09-03.")
        if date < _EARLIEST and (serial := _SERIAL.fullmatch(plain)):
            stata, unix = (
                datetime.date(year, 1, 1) + datetime.timedelta(int(serial[1])) for year in (1960, 1970)
            )
            raise CellError(
                f"The day number {quoted(text)} is {date} in a spreadsheet, {stata} in Stata or SAS, and "
                f"{unix} in R. Export the column as dates, such as 2018-09-03."
            )
        if date in self._doubts and not self._trusted:
            raise CellError(f"The date {quoted(text)} {self._doubts[date]}. {KEEP_DATES}")
        return date


def possible_days(text: str) -> set[object]:
    """What a cell can mean in any order and century, or else its text. Two spellings of a day share one."""
    dates = filter(None, (_parse(_plain(text), order) for order in DATE_ORDERS))
    return {(date.year % 100, date.month, date.day) for date in dates} or {_plain(text)}


def _out_of_time(date: datetime.date) -> str:
    if date < _EARLIEST:
        return f"is before {_EARLIEST.year}, and may be a birth date"
    # It may be tomorrow already where the table was made.
    return "is in the future" if date > datetime.date.today() + datetime.timedelta(days=1) else ""


def _doubtful_dates(real: set[datetime.date]) -> dict[datetime.date, str]:
    """Why each date may not be a visit's. Shifting a table to hide its dates moves all or most of them."""
    doubts = {date: reason for date in real if (reason := _out_of_time(date))}
    if len(doubts) == len(real) or len(doubts) >= max(_ENOUGH_SHIFTED_DATES, len(real) / 2):
        doubts = {}
    for marks, reason in (
        (_DAY_ZERO, "is what programs write for a missing date"),
        (_CLOCK_RESET, "is what a clock shows that was never set"),
    ):
        # Shifted dates may really start at such a day, and then others follow it.
        doubts |= {mark: reason for mark in marks if all(abs((date - mark).days) > 3 * 365 for date in real)}
    return doubts


def _plain(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text[:100]).casefold().split())
    return _TIME.sub("", text).strip()


def _infer_order(table: Table, texts: dict[TableRow, str]) -> DateOrder:
    readings = {order: {text: _parse(text, order) for text in set(texts.values())} for order in DATE_ORDERS}
    real = {row: text for row, text in texts.items() if any(dates[text] for dates in readings.values())}
    if not real:
        return "dmy"
    misfits = {order: [row for row, text in real.items() if not readings[order][text]] for order in readings}
    fitting = [order for order in DATE_ORDERS if not misfits[order]]
    today = datetime.date.today()
    if len(fitting) > 1 and any(date and date > today for date in readings["ymd"].values()):
        fitting = [order for order in fitting if order != "ymd"]
    if not fitting:
        examples = (
            f"{misfits[order][0].place} has {quoted(real[misfits[order][0]])}, "
            f"which is not {_ORDER_NAMES[order]}"
            for order in DATE_ORDERS[:2]
        )
        table.refuse(f"The dates mix orders: {', and '.join(examples)}. Fix them, or pass --date-order.")
        return "dmy"
    for row, text in real.items():
        if len({readings[order][text] for order in fitting}) > 1:
            choices = " or ".join(f"--date-order {order} for {readings[order][text]}" for order in fitting)
            table.refuse(
                f"The dates can be read in two ways, as {quoted(text)} in {row.place}. Pass {choices}."
            )
            return fitting[0]
    table.notes.append(f"Read dates {_ORDER_NAMES[fitting[0]]}; no other order gives different valid dates.")
    return fitting[0]


def _parse(text: str, order: DateOrder) -> datetime.date | None:
    if match := _NEEDS_ORDER.fullmatch(text):
        year = "%Y" if len(match[3]) == 4 else "%y"
        form = {"dmy": f"%d %m {year}", "mdy": f"%m %d {year}", "ymd": "%y %m %d"}[order]
        return _first_fit(" ".join(match.groups()), (form,))
    if match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(?:t?\d{6})?(?:[.,]0+)?", text):
        return _first_fit(" ".join(match.groups()), ("%Y %m %d",))
    if match := _SERIAL.fullmatch(text):
        return _SPREADSHEET_EPOCH + datetime.timedelta(days=int(match[1]))
    return _month_only(text) or _first_fit(_fields(text), _WHOLE_DATES)


def _month_only(text: str) -> datetime.date | None:
    # 2018.5 is more likely a fraction of a year than May.
    return None if re.fullmatch(r"\d{4}[.,]\d+", text) else _first_fit(_fields(text), _MONTHS_ONLY)


def _fields(text: str) -> str:
    """The numbers and month of a date, without weekday, ordinal endings or punctuation."""
    words = re.findall(r"\d+|[^\W\d_]+", re.sub("[年月日]", " ", text))
    filler = re.compile(r"st|nd|rd|th|of|(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
    return " ".join("sep" if word == "sept" else word for word in words if not filler.fullmatch(word))


def _first_fit(fields: str, forms: tuple[str, ...]) -> datetime.date | None:
    for form in forms:
        if form.count(" ") == fields.count(" "):
            with suppress(ValueError):
                date = datetime.datetime.strptime(fields, form).date()
                # 1900-01-01 and 9999-12-31 are what records systems write for "no date".
                return date if 1900 < date.year < 2200 else None
    return None
