"""Cutting text into words, and joining words into sentences."""

import re
import unicodedata
from collections.abc import Callable, Sequence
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
# Scripts that put no spaces between words: Chinese and Japanese; Thai, Lao, Burmese and Khmer.
_CJK = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = f"{_CJK}\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
_FULL_WIDTH = str.maketrans(".?!,;:", "。？！，；：")
_PLAIN = str.maketrans({"。": ".", "、": ",", "’": "'", "‐": "-", "–": "-", "−": "-", "⁄": "/"})


def tidy(text: str) -> str:
    """One form for full-width and typographic signs. Braces go, since they mark slots."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # or 1½ would become 11/2
    text = text.replace("+/-", "±")
    return " ".join(re.sub(r"[{}]", " ", unicodedata.normalize("NFKC", text).translate(_PLAIN)).split())


def split_characters(text: str, split_rest: Callable[[str], list[str]]) -> list[str]:
    """Each character of a script without spaces is a word. `split_rest` splits what lies between them."""
    pieces = re.split(f"([{_UNSPACED}])", text)
    return [
        word for place, piece in enumerate(pieces) for word in ([piece] if place % 2 else split_rest(piece))
    ]


def join_characters(sentence: str) -> str:
    """A finished sentence without the spaces that `split_characters` caused, in its script's punctuation."""
    if 2 * len(re.findall(f"[{_CJK}]", sentence)) >= max(1, len(sentence.split())):
        sentence = re.sub(r"([.?!,;:])(?: |$)", lambda found: found[1].translate(_FULL_WIDTH), sentence)
    return re.sub(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])", "", sentence)


def split_words(text: str, style: Style, by_character: bool = False) -> list[str]:
    """The words of tidied text, in their own case.

    "letters" is the paper's rule, under which "C/D 0.7" is "C", "D". "clinical" keeps numbers, compounds
    and the punctuation between words. `by_character` applies `split_characters` too.
    """
    words: list[str] = []
    find = _WORD[style].findall
    for word in split_characters(text, find) if by_character else find(text):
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
