"""What the words of a label column mean."""

import re
from collections import Counter
from typing import NamedTuple

from retinacast.data.tables.cells import MISSING_WORDS, CellError, by_word, plain_word
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import quoted

_USUAL = by_word(
    {
        1: "1,yes,y,true,t,positive,pos,+,glaucoma,glaucomatous,ja,oui,sí,wahr,vrai,是,阳性,青光眼",
        0: "0,no,n,false,f,negative,neg,normal,healthy,control,no glaucoma,non-glaucoma,non glaucoma,"
        "nonglaucoma,not glaucoma,nein,non,falsch,faux,否,阴性,正常",
        None: "unknown,ungraded,not graded,ungradable,missing",
    }
)
# In a label column, "none" and a dash might mean no glaucoma.
_USUAL |= dict.fromkeys(word.removesuffix(".") for word in MISSING_WORDS - {"none", *"-–—"})
_FLAGS = {1: "--positive", 0: "--negative", None: "--ungraded"}


class LabelWord(NamedTuple):
    """A word of the label column, what it became (1, 0 or None), and how many rows have it."""

    text: str
    label: int | None
    rows: int


class Labels:
    """Reads one column. A usual meaning is dropped where the flags or the header show another coding."""

    def __init__(self, header: str, options: TableOptions) -> None:
        stated = ((options.positive, 1), (options.negative, 0), (options.ungraded, None))
        given = {plain_word(word): label for words, label in stated for word in words}
        self._doubts = _doubted_by_header(header) | _doubted_by_flags(given)
        self._meanings = {word: _USUAL[word] for word in _USUAL if word not in self._doubts} | given
        self._seen: Counter[str] = Counter()

    def read(self, text: str) -> int | None:
        if (word := plain_word(text)) not in self._meanings:
            doubt = f"is unclear, since {self._doubts[word]}" if word in self._doubts else "is not understood"
            raise CellError(
                f"The label {quoted(text)} {doubt}. Say what it means with --positive, --negative "
                "or --ungraded."
            )
        self._seen[word] += 1
        return self._meanings[word]

    def words(self) -> tuple[LabelWord, ...]:
        return tuple(LabelWord(word, self._meanings[word], rows) for word, rows in self._seen.most_common())


def _doubted_by_flags(given: dict[str, int | None]) -> dict[str, str]:
    """Beside --positive 2, 1 may mean no. Beside --positive no, yes can't be positive too."""
    doubts = {}
    for word, label in given.items():
        if label is None or _USUAL.get(word) == label:
            continue
        reason = f"{_FLAGS[label]} {word} shows another coding"
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", word):
            doubts[str(label)] = reason
        elif _USUAL.get(word) == 1 - label:
            doubts |= {other: reason for other in _USUAL if _USUAL[other] == label}
    return doubts


def _doubted_by_header(header: str) -> dict[str, str]:
    """As in "Glaucoma (0=yes, 1=no)"."""
    text = header.casefold()
    pairs = re.findall(r"\b([01]) ?[=:] ?([^\W\d]+)", text) or [
        (digit, word) for word, digit in re.findall(r"([^\W\d]+) ?[=:] ?([01])\b", text)
    ]
    return {
        digit: f"the header says {digit} = {word}"
        for digit, word in pairs
        if _USUAL.get(word) == 1 - int(digit)
    }
