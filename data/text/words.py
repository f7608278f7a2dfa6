"""Cutting text into words, numbering the words, and joining them into sentences."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, Self

Style = Literal["letters", "clinical"]

PADDING, START, END, UNKNOWN = range(4)
UNKNOWN_WORD = "<unk>"
_SPECIAL = ("<pad>", "<start>", "<end>", UNKNOWN_WORD)

SENTENCE_ENDS = (".", "!")
PUNCTUATION = (*SENTENCE_ENDS, ",", ";", ":")
# In clinical shorthand these carry meaning: "RAPD +", "NVD (-)", "↑IOP", "?CNV".
SIGNS = r"\-+±?<>≤≥=~≈←-↓⇑⇓⬆⬇✓✔✗✘Ø∅"

_SLOT = r"\{[a-z_]+\}"
_PART = rf"(?:{_SLOT}|\d+(?:[.,:]\d+)+[^\W_]*|[^\W_]+)"
_WORD = {
    "letters": re.compile(rf"{_SLOT}|[^\W\d_]+"),
    "clinical": re.compile(
        r"\b(?:e\.g|i\.e|vs)\.|[(\[] ?[-+±?]+(?:ve)? ?[)\]]"
        rf"|(?:(?<![\w%])[-+?↑↓]+)?(?:(?<![\w.])\.(?=\d))?{_PART}(?:[-/']{_PART})*[%°]?(?:[-+?↑↓]+(?![\w{{]))?"
        rf"|[{SIGNS}]+|[.!,;:()\[\]×&/]"
    ),
}
# Scripts that put no spaces between words: Chinese and Japanese; Thai, Lao, Burmese and Khmer.
_CJK = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_UNSPACED = f"{_CJK}\u0e01-\u0e4e\u0e81-\u0ece\u1000-\u103f\u1780-\u17d3"
_FULL_WIDTH = str.maketrans(".?!,;:", "。？！，；：")
_PLAIN = str.maketrans("。、’‐–—−⁄{}", ".,'----/  ")


def tidy(text: str) -> str:
    """One form for full-width and typographic signs. Braces go, since they mark slots."""
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)  # or 1½ would become 11/2
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).replace("+/-", "±").split())


def split_characters(text: str, split_rest: Callable[[str], list[str]]) -> list[str]:
    """Each character of a script without spaces is a word. `split_rest` splits what lies between them."""
    pieces = re.split(f"([{_UNSPACED}])", text)
    return [
        word for place, piece in enumerate(pieces) for word in ([piece] if place % 2 else split_rest(piece))
    ]


def split_words(text: str, style: Style = "clinical", by_character: bool = True) -> list[str]:
    """The words of tidied text, in their own case.

    "letters" is the paper's rule, under which "C/D 0.7" is "C", "D". "clinical" keeps numbers, compounds,
    signs, brackets and the punctuation between words.
    """
    words: list[str] = []
    find = _WORD[style].findall
    for word in split_characters(text, find) if by_character else find(text):
        if word not in PUNCTUATION or (words and words[-1] not in PUNCTUATION):
            words.append(word.replace(" ", ""))
    return words[:-1] if words and words[-1] in PUNCTUATION else words


def simple_words(words: Iterable[str]) -> list[str]:
    """In lower case, without punctuation, and with compounds and signs apart: "age", "related", "+"."""
    text = re.sub(r"(?<=\w)-(?=\w)", " ", " ".join(words).lower())
    return re.findall(rf"[{SIGNS}]|\w+(?:[./',:]\w+)*", text)


def stem(word: str) -> str:
    """One form for "haemorrhages" and "Hemorrhage"."""
    return re.sub(r"(?<=\w{3})(?<!s)s$", "", re.sub(r"[ao]e(?=\w)", "e", word.lower()))


def stems(words: Iterable[str]) -> list[str]:
    return [stem(word) for word in simple_words(words)]


def has_word(words: Iterable[str]) -> bool:
    return any(character.isalnum() for word in words for character in word)


def join_words(words: Iterable[str]) -> str:
    return re.sub(r" (?=[.!,;:](?: |$))| (?=[)\]])|(?<=[(\[]) ", "", " ".join(words))


def as_sentences(text: str) -> str:
    """With capitals where sentences begin, a full stop, and the spacing and punctuation of its script."""
    text = re.sub(r"([.!,;:])[.!,;:]+", r"\1", text).lstrip("!,;: ").removeprefix(". ").rstrip(".,;: ")
    text = re.sub(
        r"(^|(?<!e\.g)(?<!i\.e)(?<!\bvs)[.!] )([a-z])(?![A-Z])",
        lambda found: found[1] + found[2].upper(),
        text,
    )
    text = text if text.endswith(("!", "?")) else f"{text}."
    if 2 * len(re.findall(f"[{_CJK}]", text)) >= len(text.split()):
        text = re.sub(r"([.?!,;:])(?: |$)", lambda found: found[1].translate(_FULL_WIDTH), text)
    return without_spaces(text)


def without_spaces(text: str) -> str:
    """Takes out the spaces that `split_characters` caused."""
    return re.sub(f"(?<=[{_UNSPACED}]) | (?=[{_UNSPACED}])", "", text)


def whole_clauses(words: Sequence[str]) -> Sequence[str]:
    """An unfinished text up to its last full stop, or failing that its last comma."""
    for marks in (SENTENCE_ENDS, PUNCTUATION):
        if ends := [place for place, word in enumerate(words) if place and word in marks]:
            return words[: ends[-1]]
    return words


class Vocabulary:
    """Numbers for words, whatever their case. Each word is kept as it is usually spelt: "OCT", "drusen"."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)
        self.spellings = (*_SPECIAL, *self.words)
        self._ids = {word.lower(): index for index, word in enumerate(self.spellings)}

    @classmethod
    def count(cls, texts: Iterable[Sequence[str]], min_count: int = 1) -> Self:
        """The words that stand at least `min_count` times in the texts, the commonest first."""
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for words in texts:
            for before, word in pairwise((".", *words)):
                # A capital that opens a sentence says nothing about the word.
                opening = before in SENTENCE_ENDS and word.istitle() and word.replace("-", "").isalpha()
                if word != UNKNOWN_WORD:
                    spellings[word.lower()][word.lower() if opening else word] += 1
        ranked = sorted(spellings, key=lambda word: (-spellings[word].total(), word))
        kept = (spellings[word] for word in ranked if spellings[word].total() >= min_count)
        return cls(max(forms, key=lambda form: (forms[form], form)) for forms in kept)

    def __len__(self) -> int:
        return len(self.spellings)

    def __contains__(self, word: object) -> bool:
        return str(word).lower() in self._ids

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word.lower(), UNKNOWN) for word in words]
