"""Patient ids. Rows are joined by them, so a cell that names nobody must never count as one."""

import re
import unicodedata
from collections.abc import Iterable

from retinacast.data.tables.cells import CellError, is_missing, plain_word, without_zero_decimals
from retinacast.data.tables.table import quoted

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


def loose_form(patient: str) -> str:
    """Equal for ids that may be one patient's: 007 and 7, ab1 and AB1, 1,000 and 1000."""
    return re.sub(
        r"(?<=\d)[.,' ](?=\d{3}\b)", "", unicodedata.normalize("NFKC", patient).casefold().lstrip("0")
    )
