"""What single cells mean. Each function raises `CellError` with the reason where it can't tell."""

import functools
import re
import unicodedata
from collections.abc import Mapping
from typing import Literal, TypeVar

from retinacast.data.records import Split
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
_SEXES = by_word({"female": "f,female,woman,w,女", "male": "m,male,man,男", None: "o,other,u,unknown,x"})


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
    if not is_missing(text) and plain_word(text) not in _SPLITS:
        raise CellError(
            f"The split {quoted(text)} is not train, validation or test. --column split= ignores the column."
        )
    return _SPLITS.get(plain_word(text))


def image_kind(text: str) -> Literal["whole", "crop"] | None:
    word = plain_word(re.sub("[-_]", " ", text))
    if not is_missing(text) and word not in _KINDS:
        raise CellError(
            f"The image_kind {quoted(text)} is not whole or crop. --column image_kind= ignores the column."
        )
    return _KINDS.get(word)


def sex(text: str) -> str | None:
    if not is_missing(text) and plain_word(text) not in _SEXES:
        raise CellError(f"The sex {quoted(text)} is not female or male. --column sex= ignores the column.")
    return _SEXES.get(plain_word(text))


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
