"""Whether a draft says what its keywords say. The checks match English words, and know no synonym."""

import re
from collections.abc import Sequence

from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.phrases import NEGATIONS, Phrase, denied_terms, negated, spelt
from retinacast.data.text.words import join_characters

_NORMAL = r"(?:normal|unremarkable|healthy)"
_EYE = r"(?:eye|fundus|fundi|retina|photograph|examination)"
_CALLED_NORMAL = re.compile(
    rf"(?<!not )(?<!otherwise )\b{_NORMAL}(?:[- ](?:looking|appearing|left|right))? {_EYE}\b|^{_NORMAL}$"
    rf"|\b{_EYE} (?:is|are|appears?|looks?) (?:{_NORMAL}|within normal limits)|\bno abnormalit"
)


def keyword_flags(words: Sequence[str], phrases: Sequence[Phrase]) -> list[str]:
    """The keywords that a draft leaves out or contradicts, and a normal eye despite a finding."""
    left_out, contradicted = _unsaid(words, phrases)
    lists = {
        "keywords left out": left_out,
        "keywords contradicted": contradicted,
        "called normal despite": called_normal_despite(words, phrases),
    }
    return [
        f"{title}: {', '.join(join_characters(' '.join(phrase)) for phrase in its)}"
        for title, its in lists.items()
        if its
    ]


def at_odds(words: Sequence[str], phrases: Sequence[Phrase]) -> bool:
    """Whether the words contradict a keyword, or call the eye normal despite one."""
    return bool(_unsaid(words, phrases)[1] or called_normal_despite(words, phrases))


def _unsaid(words: Sequence[str], phrases: Sequence[Phrase]) -> tuple[list[Phrase], list[Phrase]]:
    """The phrases left out, and those contradicted."""
    all_denied = denied_terms(phrases)
    affirmed, denied = set[str](), set[str]()
    for word, is_negated in zip(words, negated(words), strict=True):
        (denied if is_negated else affirmed).update(spelt([word]).split())
    left_out: list[Phrase] = []
    contradicted: list[Phrase] = []
    for phrase in phrases:
        stems, terms = set(spelt(phrase).split()), denied_terms([phrase])
        if terms:
            is_opposed = bool(terms & all_denied & affirmed)
            is_said = terms <= denied
        else:
            is_said = stems <= affirmed or (bool(stems & NEGATIONS) and stems <= affirmed | denied)
            is_opposed = not is_said and stems <= affirmed | denied
        if is_opposed or not is_said:
            (contradicted if is_opposed else left_out).append(phrase)
    return left_out, contradicted


def called_normal_despite(words: Sequence[str], phrases: Sequence[Phrase]) -> list[Phrase]:
    """The keywords that are findings, if the draft calls the eye normal."""
    if not _CALLED_NORMAL.search(" ".join(words).lower()):
        return []
    no_finding = re.compile(rf"^(?:{'|'.join(NEGATIONS)})\b|\b{_NORMAL}\b", re.IGNORECASE)
    return [phrase for phrase in phrases if not no_finding.search(" ".join(phrase))]


def familiarity(words: Sequence[str], lexicon: Lexicon) -> float:
    """(1 + the keyword words that training showed) / (1 + all of them).

    A decoder copies any word with ease, so its own probabilities can't tell that it knows nothing of it.
    """
    known = sum(word in lexicon.keywords or word in lexicon.words for word in words)
    return (1 + known) / (1 + len(words))
