"""Cutting text into words, and joining words into sentences."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

Style = Literal["letters", "clinical"]
SENTENCE_ENDS = (".", "?", "!")
PUNCTUATION = (*SENTENCE_ENDS, ",", ";", ":")

_SLOT = r"\{[a-z_]+\}"
_PART = rf"(?:{_SLOT}|\d+(?:[.,:]\d+)+[^\W_]*|[^\W_]+)"
_ABBREVIATION = r"\b(?:e\.g|i\.e|vs)\."
_WORD = {
    "letters": re.compile(rf"{_SLOT}|[^\W\d_]+"),
    # The signs stay with their number, as "-6.5" and "<0.3" mean something else without them.
    "clinical": re.compile(
        rf"{_ABBREVIATION}|\?(?<!\S\?)(?=[^\W\d_]){_PART}"  # "?CNV" is a doubt, and "CNV" a finding.
        rf"|(?:(?<![\w%])[-+](?=\.?\d))?(?:(?<![\w.])\.(?=\d))?{_PART}(?:[-/']{_PART})*[%+°]?|[.?!,;:<>≤≥=±×&]"
    ),
}
_PLAIN = str.maketrans({"。": ".", "、": ",", "’": "'", "‐": "-", "–": "-", "−": "-", "⁄": "/"})


def tidy(text: str) -> str:
    """One form for full-width and typographic signs. Braces go, since they mark slots."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # or 1½ would become 11/2
    text = text.replace("+/-", "±")
    return " ".join(re.sub(r"[{}]", " ", unicodedata.normalize("NFKC", text).translate(_PLAIN)).split())


def split_words(text: str, style: Style) -> list[str]:
    """The words of tidied text, in their own case.

    "letters" is the paper's rule, under which "C/D 0.7" is "C", "D". "clinical" keeps numbers, compounds
    and the punctuation between words.
    """
    words: list[str] = []
    for word in _WORD[style].findall(text):
        if word not in PUNCTUATION or (words and words[-1] not in PUNCTUATION):
            words.append(word)
    return words[:-1] if words and words[-1] in PUNCTUATION else words


def join_words(words: Sequence[str]) -> str:
    return re.sub(r" (?=[.?!,;:](?: |$))", "", " ".join(words))


def as_sentence(text: str) -> str:
    """Give the text capitals where its sentences begin, and a full stop."""
    text = re.sub(r"([.?!,;:])[.?!,;:]+", r"\1", text)
    text = re.sub(r"^(?:[!,;: ]|\?(?!\w))+", "", text).removeprefix(". ").rstrip(".,;: ")
    text = re.sub(
        r"(^|(?<!e\.g)(?<!i\.e)(?<!\bvs)[.?!] )([a-z])(?![A-Z])",
        lambda found: found[1] + found[2].upper(),
        text,
    )
    return text if text.endswith(SENTENCE_ENDS) else f"{text}."
