"""What cells of words mean: eyes, ids, labels and the like. `CellError` says why one is unclear."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, TypeVar

from retinacast.data.records import Split
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import quoted

Meaning = TypeVar("Meaning")


class CellError(Exception):
    """A cell that can't be understood. The reader adds its row."""


def by_word(meanings: Mapping[Meaning, str]) -> dict[str, Meaning]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split(",")}


MISSING_WORDS = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", *"-–—/?."}
EYES = by_word(
    {
        "OD": "od,o.d,r,re,rt,right,right eye,oculus dexter,rechts,droit,derecho,右,右眼",
        "OS": "os,o.s,l,le,lt,left,left eye,oculus sinister,links,gauche,izquierdo,左,左眼",
    }
)
_SPLIT_WORDS: dict[Split, str] = {
    "train": "train,training",
    "validation": "validation,valid,val,validate,dev",
    "test": "test,testing,holdout",
}
_SPLITS = by_word(_SPLIT_WORDS)
_KIND_WORDS: dict[Literal["whole", "crop"], str] = {
    "whole": "whole,full,entire,uncropped,fundus,cfp,whole photograph,whole photo,whole image,whole fundus,"
    "full photograph,full photo,full image,full fundus,full field,full frame",
    "crop": "crop,cropped,roi,disc crop,disk crop,optic disc crop,disc roi,onh crop",
}
_KINDS = by_word(_KIND_WORDS)
SEXES = by_word(
    {
        "female": "f,female,fem,woman,w,weiblich,femme,féminin,mujer,femenino,女,女性",
        "male": "m,male,man,männlich,homme,masculin,hombre,masculino,男,男性",
        None: "o,other,u,unknown,x",
    }
)
_YES = "1,yes,y,true,t,positive,pos,ja,oui,sí,wahr,vrai,是,阳性"
_NO = "0,no,n,false,f,negative,neg,nein,non,falsch,faux,否,阴性"
ANSWERS = by_word({"yes": f"{_YES},present,有", "no": f"{_NO},absent,无"})


@functools.lru_cache(maxsize=4096)
def plain_word(text: str) -> str:
    return without_zero_decimals(
        " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    )


def without_zero_decimals(text: str) -> str:
    """Spreadsheets and pandas write 12 as 12.0."""
    return match[1] if (match := re.fullmatch(r"(-?(?:0|[1-9][0-9]*))[.,]0+", text)) else text


def is_missing(text: str) -> bool:
    return text.casefold() in MISSING_WORDS


def eye(text: str) -> str:
    if side := EYES.get(plain_word(text)):
        return side
    if is_missing(text):
        raise CellError("The eye is missing.")
    raise CellError(f"The eye {quoted(text)} is not one eye. Write OD or OS (or right or left).")


def eye_if_any(text: str) -> str | None:
    return (
        None if is_missing(text) or plain_word(text) in ("ou", "both", "bilateral", "unknown") else eye(text)
    )


def split(text: str) -> Split | None:
    return _one_of(_SPLITS, plain_word(text), text, "split", "train, validation or test")


def image_kind(text: str) -> Literal["whole", "crop"] | None:
    return _one_of(_KINDS, plain_word(re.sub("[-_]", " ", text)), text, "image_kind", "whole or crop")


def sex(text: str) -> str | None:
    return _one_of(SEXES, plain_word(text), text, "sex", "female or male")


def _one_of(meanings: Mapping[str, Meaning], word: str, text: str, name: str, choices: str) -> Meaning | None:
    if not is_missing(text) and word not in meanings:
        raise CellError(f"The {name} {quoted(text)} is not {choices}. --column {name}= ignores the column.")
    return meanings.get(word)


def age(text: str) -> int | None:
    """Completed years."""
    if is_missing(text):
        return None
    match = re.fullmatch(r"([0-9]{1,3}([.,][0-9]+)?(e\+0[0-2])?) ?(y|yo|yrs?|years?|岁)?", plain_word(text))
    if not match or (years := int(float(match[1].replace(",", ".")))) > 125:
        raise CellError(f"The age {quoted(text)} is not in years. --column age= ignores the column.")
    return years


def prose(text: str, name: str, limit: int) -> str:
    if len(text) > limit:
        raise CellError(f"The {name} cell has {len(text):,} characters, over the limit of {limit:,}.")
    return "" if is_missing(text) and text.casefold() != "none" else text.replace("\xa0", " ")


_NOBODY = re.compile(
    r"(unknown|missing|anon(ymous|ymi[sz]ed)?)( (id|patient))?|no (id|mrn)|unk|undefined|unassigned|pending"
    r"|blank|empty|nil|tb[acd]|x{3,}|redacted|not (known|available|recorded|given|applicable)"
    r"|unbekannt|inconnu|desconocido|未知|不详|不明|无"
)
_DITTO = re.compile(r"|ditto|dito|idem|same|(same as|as|see) above|同上|々")
# As in #REF!, #NAME? and #N/A, in any language.
_SPREADSHEET_ERROR = re.compile(r"#(\S+[!?]|n/?[adv]|н/д|error|getting_data)|err:\d+")
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+|\d[.,]\d+e\d+")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,])000")


def names_nobody(text: str) -> bool:
    return is_missing(text) or bool(
        re.fullmatch("-9{2,}", plain_word(text)) or _NOBODY.fullmatch(_words(text))
    )


def _words(text: str) -> str:
    """Without punctuation: "(blank)", "not_available"."""
    return " ".join(re.findall(r"[^\W_]+", plain_word(text)))


def patient_id(text: str, three_decimals: bool = False) -> str:
    """12.0 is 12. So is 12.000 if its column has `three_decimals`; otherwise it may be twelve thousand."""
    word = plain_word(text)
    if is_missing(text):
        raise CellError("The patient_id is missing.")
    is_ditto = _DITTO.fullmatch(_words(text)) or text.casefold() in ("-do-", "do.")
    if is_ditto or names_nobody(text) or _SPREADSHEET_ERROR.fullmatch(word):
        raise CellError(f"The patient_id is missing: {quoted(text)} is not an id. Write the id in every row.")
    if _ROUNDED.fullmatch(word):
        raise CellError(
            f"The patient_id {quoted(text)} was rounded by a spreadsheet or stored as a float. Export that "
            "column as text."
        )
    if re.search(r"[\x00-\x1f]", text):
        raise CellError(f"The patient_id {quoted(text)} has a line break, tab or control character in it.")
    text = " ".join(text.split())
    return text if _THOUSANDS.fullmatch(text) and not three_decimals else without_zero_decimals(text)


def has_three_decimals(column: Iterable[str]) -> bool:
    """Whether several ids all end in the same .000, as a statistics package writes whole numbers."""
    ids = {text for text in column if any(map(str.isdigit, text))}
    return len(ids) > 1 and {text[-4:] for text in ids} in ({".000"}, {",000"})


def loose_id(patient: str) -> tuple[str, ...]:
    """Equal for ids that may be one patient's: 007 and 7, ab-01 and AB1, 1,000 and 1000."""
    text = re.sub(r"(?<=\d)[.,' ](?=\d{3}\b)", "", unicodedata.normalize("NFKC", patient).casefold())
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", text)) or (patient,)


_LABELS = by_word(
    {
        1: f"{_YES},+,glaucoma,glaucomatous,青光眼",
        0: f"{_NO},normal,healthy,control,no glaucoma,non-glaucoma,non glaucoma,nonglaucoma,"
        "not glaucoma,正常",
        None: "unknown,ungraded,not graded,ungradable,missing",
    }
)
# In a label column, "none" and a dash might mean no glaucoma.
_LABELS |= dict.fromkeys(word.removesuffix(".") for word in MISSING_WORDS - {"none", *"-–—"})
_LABEL_FLAGS = {1: "--positive", 0: "--negative", None: "--ungraded"}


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
        self._meanings = {word: _LABELS[word] for word in _LABELS if word not in self._doubts} | given

    def read(self, text: str) -> int | None:
        if (word := plain_word(text)) not in self._meanings:
            doubt = f"is unclear, since {self._doubts[word]}" if word in self._doubts else "is not understood"
            raise CellError(
                f"The label {quoted(text)} {doubt}. Say what it means with --positive, --negative "
                "or --ungraded."
            )
        return self._meanings[word]

    def may_be_positive(self, text: str) -> bool:
        return self._meanings.get(plain_word(text), 1) == 1

    def words(self, texts: Iterable[str]) -> tuple[LabelWord, ...]:
        counts = Counter(word for word in map(plain_word, texts) if word in self._meanings)
        return tuple(LabelWord(word, self._meanings[word], rows) for word, rows in counts.most_common())


def _doubted_by_flags(given: dict[str, int | None]) -> dict[str, str]:
    """Beside --positive 2, 1 may mean no. Beside --positive no, yes can't be positive too."""
    doubts = {}
    for word, label in given.items():
        if label is None or _LABELS.get(word) == label:
            continue
        reason = f"{_LABEL_FLAGS[label]} {word} shows another coding"
        if re.fullmatch(r"[+-]?\d+([.,]\d+)?", word):
            doubts[str(label)] = reason
        elif _LABELS.get(word) == 1 - label:
            doubts |= {other: reason for other in _LABELS if _LABELS[other] == label}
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
        if _LABELS.get(word) == 1 - int(digit)
    }
