"""Keywords as phrases that a draft can hold word for word, and the negations among them.

The negations are the common English ones. A list of them can't be whole.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from retinacast.data.text.words import PUNCTUATION, Style, split_words, tidy

Phrase = tuple[str, ...]

NEGATIONS = frozenset({"no", "not", "without", "absent", "absence", "negative", "nil", "neither"})
# A negation reaches as far as the next of these.
NEGATION_ENDS = frozenset({*PUNCTUATION, "and", "but", "with", "which", "however", "although"})
# After these, "no drusen" is grammatical.
CLAUSE_OPENERS = NEGATION_ENDS - {"which"} | {"is", "are", "has", "show", "shows", "showing", "demonstrates"}
# After any other word, as in "mild" or "many", a keyword would be qualified by what the model only guesses.
PHRASE_OPENERS = CLAUSE_OPENERS | {
    *("a", "an", "the", "of", "for", "to", "in", "from", "by", "as", "or"),
    *("demonstrate", "demonstrating", "reveal", "reveals", "represents", "representing", "suggesting"),
}

_COMMA = re.compile(r",(?!\d)|(?<!\d),")
_ASIDE = re.compile(r"[()\[\]]| - ")
_NOT_THERE = r"absent|none|ruled out|excluded|not (?:seen|present|found|visible)"
_NOT_THERE_IN_SHORT = rf"(?: ?[:=(]| -) ?(?:{_NOT_THERE}|no|nil|neg|negative|-?ve|-)\)?"
# Shorthand whose meaning would go with its signs, and negations that can't follow "shows".
_SHORTHAND = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in [
        (rf"^(?!no\b)(.+?){_NOT_THERE_IN_SHORT}\.?$", r"\1 absent"),
        (r"^(?:without|w/o|nil|negative for)(?: any)? ", "no "),
        (r"^([^\W\d_][^.?]*?) ?(?:\?+|\(\?\))$", r"?\1"),
        (r"^\? ", "?"),
        ("↑", " raised "),
        ("↓", " reduced "),
    ]
]
# In "drusen but haemorrhage absent", a "no" at the front would deny the wrong finding.
_DENIED_AFTER = re.compile(
    rf"(?!no\b|.*(?:\.| and| but| with) )(.+?):? (?:is |are )?(?:{_NOT_THERE})\.?", re.IGNORECASE
)
_AFTER_A_TERM = frozenset({"or", "nor", "and", "in", "at", "on", "near", "around", "seen", "present", "is"})


def keyword_phrases(keywords: str, style: Style, by_character: bool = False) -> list[Phrase]:
    """Each keyword's words, as they would stand in a sentence. "Drusen absent" is "no", "drusen"."""
    phrases: dict[str, Phrase] = {}
    for part in _parts(keywords):
        denied = _DENIED_AFTER.fullmatch(part.strip())
        words = split_words(f"no {denied[1]}" if denied else part, style, by_character)
        phrase = tuple(_in_a_sentence(word, part, style) for word in words)
        if any(map(str.isalnum, "".join(phrase))):
            phrases.setdefault(spelt(phrase), phrase)
    return list(phrases.values())


def _parts(keywords: str) -> Iterator[str]:
    for clause in tidy(keywords.replace("\n", ";")).split(";"):
        for item in _with_denied_lists_joined(map(_in_full, _COMMA.split(clause))):
            yield from _ASIDE.split(item)


def _in_full(keyword: str) -> str:
    for pattern, plain in _SHORTHAND:
        keyword = pattern.sub(plain, keyword.strip())
    return keyword


def _with_denied_lists_joined(items: Iterable[str]) -> list[str]:
    """The "no" of "no drusen, tear or scar" denies all three, so they become "no drusen or tear or scar"."""
    joined: list[str] = []
    first = None
    for item in filter(None, items):
        words = item.lower().split()
        if NEGATIONS.intersection(words) or _DENIED_AFTER.fullmatch(item):
            first = len(joined) if words[0] == "no" and "or" not in words else None
        elif first is not None and "or" in words:
            item = " or ".join([*joined[first:], " ".join(item.split()[words[0] == "or" :])])
            joined, first = joined[:first], None
        joined.append(item)
    return joined


def _in_a_sentence(word: str, keyword: str, style: Style) -> str:
    """Capitals stay only where they mean something: "CNV", "T2", "Best's"."""
    shouted = keyword.isupper() and word.isalpha() and (len(word) > 5 or " " in keyword.strip())
    titled = all(part[1:].islower() for part in word.split("-"))
    plain = titled and not re.search(r"\d|'s$", word)
    return word.lower() if style == "letters" or shouted or plain else word


def stem(word: str) -> str:
    """One form for "haemorrhages" and "Hemorrhage"."""
    return re.sub(r"(?<=\w{3})(?<!s)s$", "", re.sub(r"[ao]e(?=\w)", "e", word.lower()))


def spelt(words: Sequence[str]) -> str:
    """One form for the ways to type a phrase."""
    return " ".join(stem(part) for word in words for part in re.split(r"(?<=\w)-", word))


def held_word_for_word(description: Sequence[str], keywords: Sequence[Phrase]) -> list[Phrase]:
    line = f" {' '.join(description).lower()} "
    return [phrase for phrase in keywords if f" {' '.join(phrase).lower()} " in line]


def negated(words: Sequence[str]) -> list[bool]:
    """For each word, whether a negation before it reaches it."""
    reached, reaching = [], False
    for word in map(str.lower, words):
        reaching = reaching and word not in NEGATION_ENDS
        reached.append(reaching)
        reaching = reaching or word in NEGATIONS
    return reached


def denied_terms(phrases: Sequence[Phrase]) -> set[str]:
    """The stems of what the keywords deny, and nowhere affirm: "hemorrhage" for "no blot haemorrhages"."""
    denied, affirmed = set(), set()
    for phrase in phrases:
        for word, after, is_negated in zip(phrase, (*phrase[1:], "or"), negated(phrase), strict=True):
            if not is_negated:
                affirmed.add(stem(word))
            elif after in _AFTER_A_TERM and word not in _AFTER_A_TERM:
                denied.add(stem(word))
                if after not in ("or", "nor"):
                    break
    return denied - affirmed
