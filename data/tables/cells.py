"""What single cells mean. Each function raises `CellError` with the reason where it can't tell."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal, TypeVar

from retinacast.data.records import Split
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import quoted

Meaning = TypeVar("Meaning")


class CellError(Exception):
    """A cell that can't be understood. The reader adds its row."""


def _words(meanings: Mapping[Meaning, str]) -> dict[str, Meaning]:
    return {word: meaning for meaning, words in meanings.items() for word in words.split(",")}


_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", *"-–—/?."}
_EYES = _words(
    {
        "OD": "od,o.d,r,re,rt,right,right eye,oculus dexter,rechts,droit,derecho,右,右眼",
        "OS": "os,o.s,l,le,lt,left,left eye,oculus sinister,links,gauche,izquierdo,左,左眼",
    }
)
_LABELS = _words(
    {
        1: "1,yes,y,true,t,positive,pos,+,glaucoma,glaucomatous,ja,oui,sí,wahr,vrai,是,阳性,青光眼",
        0: "0,no,n,false,f,negative,neg,normal,healthy,control,no glaucoma,non-glaucoma,non glaucoma,"
        "nonglaucoma,not glaucoma,nein,non,falsch,faux,否,阴性,正常",
        None: "unknown,ungraded,not graded,ungradable,missing",
    }
)
# In a label column, "none" and a dash might mean no glaucoma.
_LABELS |= dict.fromkeys(word.removesuffix(".") for word in _MISSING - {"none", *"-–—"})
_SPLIT_WORDS: dict[Split, str] = {
    "train": "train,training",
    "validation": "validation,valid,val,validate,dev",
    "test": "test,testing,holdout",
}
_SPLITS = _words(_SPLIT_WORDS)
_KIND_WORDS: dict[Literal["whole", "crop"], str] = {
    "whole": "whole,full,entire,uncropped,fundus,cfp,whole photograph,whole photo,whole image,whole fundus,"
    "full photograph,full photo,full image,full fundus,full field,full frame",
    "crop": "crop,cropped,roi,disc crop,disk crop,optic disc crop,disc roi,onh crop",
}
_KINDS = _words(_KIND_WORDS)
_SEXES = _words({"female": "f,female,woman,w,女", "male": "m,male,man,男", None: "o,other,u,unknown,x"})


def _word(text: str) -> str:
    return _whole(" ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix("."))


def _whole(text: str) -> str:
    """Spreadsheets and pandas write 12 as 12.0."""
    return match[1] if (match := re.fullmatch(r"(-?(?:0|[1-9][0-9]*))[.,]0+", text)) else text


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def patient_id(text: str) -> str:
    if is_missing(text):
        raise CellError("The patient_id is missing.")
    if re.fullmatch(r"\d([.,]\d+)?[Ee]\+\d+", text):
        raise CellError(
            f"The patient_id {quoted(text)} was rounded by a spreadsheet. Export that column as text."
        )
    if re.search(r"[\x00-\x1f]", text):
        raise CellError(f"The patient_id {quoted(text)} has a line break, tab or control character in it.")
    return _whole(" ".join(text.split()))


def eye(text: str) -> str:
    if side := _EYES.get(_word(text)):
        return side
    if is_missing(text):
        raise CellError("The eye is missing.")
    raise CellError(f"The eye {quoted(text)} is not one eye. Write OD or OS (or right or left).")


def eye_if_any(text: str) -> str | None:
    return None if is_missing(text) or _word(text) in ("ou", "both", "bilateral", "unknown") else eye(text)


def label_words(options: TableOptions) -> dict[str, int | None]:
    given = ((options.positive, 1), (options.negative, 0), (options.ungraded, None))
    return _LABELS | {_word(word): meaning for words, meaning in given for word in words}


def label(text: str, words: Mapping[str, int | None]) -> int | None:
    if (word := _word(text)) not in words:
        raise CellError(
            f"The label {quoted(text)} is not understood. Say what it means with --positive, --negative "
            "or --ungraded."
        )
    return words[word]


def split(text: str) -> Split | None:
    if not is_missing(text) and _word(text) not in _SPLITS:
        raise CellError(
            f"The split {quoted(text)} is not train, validation or test. --column split= ignores the column."
        )
    return _SPLITS.get(_word(text))


def image_kind(text: str) -> Literal["whole", "crop"] | None:
    word = _word(re.sub("[-_]", " ", text))
    if not is_missing(text) and word not in _KINDS:
        raise CellError(
            f"The image_kind {quoted(text)} is not whole or crop. --column image_kind= ignores the column."
        )
    return _KINDS.get(word)


def sex(text: str) -> str | None:
    if not is_missing(text) and _word(text) not in _SEXES:
        raise CellError(f"The sex {quoted(text)} is not female or male. --column sex= ignores the column.")
    return _SEXES.get(_word(text))


def age(text: str) -> int | None:
    """Completed years."""
    if is_missing(text):
        return None
    match = re.fullmatch(r"([0-9]{1,3}([.,][0-9]+)?(e\+0[0-2])?) ?(y|yo|yrs?|years?|岁)?", _word(text))
    if not match or (years := int(float(match[1].replace(",", ".")))) > 125:
        raise CellError(f"The age {quoted(text)} is not in years. --column age= ignores the column.")
    return years


def prose(text: str, name: str, limit: int) -> str:
    if len(text) > limit:
        raise CellError(f"The {name} cell has {len(text):,} characters, over the limit of {limit:,}.")
    return "" if is_missing(text) and text.casefold() != "none" else text.replace("\xa0", " ")
