"""The one parser of keywords, and the checks of a text against them.

No keyword is rewritten. The English words listed here only ever make a draft more cautious: they keep a list
of keywords together, keep a keyword from the decoder, or remove a sentence that the decoder wrote.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from retinacast.data.text.slots import mark_slots
from retinacast.data.text.words import SIGNS, simple_words, split_words, stem, stems, tidy

_OPENING_DENIALS = "no|without|w/o|nil|neither"
_DENIALS = f"{_OPENING_DENIALS}|not|nor|never|none|absent|absence|negative|neg|free|excluded|ruled|denies"
_DOUBTS = (
    "possible|possibly|poss|probable|probably|likely|unlikely|suspect|suspected|suspicious|query|doubtful|"
    "equivocal|uncertain|cannot|can't|may|might|if|versus|vs|r/o|rule|exclude|risk|screening|history|h/o|hx|"
    "fhx|fh|family|mother|father|sister|brother|previous|previously|prior|past|target|resolved|treated|s/p|"
    "parent|parents|sibling|son|daughter|aunt|uncle|cousin|grandmother|grandfather|maternal|paternal"
)
# The first that matches is what a clause says of its finding. With none, it affirms the finding.
_STANCES = {
    "doubted": re.compile(rf"\?|±|\b(?:{_DOUBTS})\b|\bnot\b.*\b(?:excluded|ruled)\b", re.IGNORECASE),
    "denied": re.compile(rf"\b(?:{_DENIALS})\b|\( ?- ?\)|-ve\b|^-(?!\d)|-$|[✗✘Ø∅]", re.IGNORECASE),
    "lowered": re.compile("↓"),
}
# A keyword with one of these does not read as the name of a finding.
_QUALIFIERS = frozenset(
    f"{_DENIALS}|{_DOUBTS}|or|but|is|are|was|were|be|been|has|have|out|seen|present|positive|eye|eyes|"
    "od|os|ou".split("|")
)
_NOT_FINDINGS = _QUALIFIERS | {
    *("a", "an", "the", "of", "in", "on", "at", "to", "for", "from", "by", "with", "and", "near", "any"),
    *("one", "both", "bilateral", "left", "right", "fellow", "ve", "evidence", "sign", "signs", "mmhg", "mm"),
    *("l", "r", "lt", "rt", "le", "re", "l/e", "r/e", "contralateral"),
}
# Enough for "haemorrhagic" to count as a mention of "haemorrhage".
_LETTERS_OF_A_FINDING = 6
_PLAIN_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")
_CLAUSE_END = re.compile(
    r"[.,](?!\d)|[;!]|(?<=\))(?= \w)|\b(?:and|but|with|which|however)\b"
    rf"|(?<!: )(?=\b(?:{_OPENING_DENIALS}) \w)",
    re.IGNORECASE,
)
_NORMAL = r"(?:normal|unremarkable|healthy)"
_EYE = r"(?:eye|fundus|fundi|retina|photograph|examination)"
_CALLED_NORMAL = re.compile(
    rf"(?<!not )(?<!otherwise )\b{_NORMAL}(?:[- ](?:looking|appearing|left|right|\{{eye\}}))? {_EYE}\b"
    rf"|^{_NORMAL}\.?$|\b{_EYE} (?:is|are|appears?|looks?) (?:{_NORMAL}|within normal limits)"
    r"|\bno abnormalit",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Keyword:
    """`text` is exactly what was typed."""

    text: str

    @cached_property
    def words(self) -> tuple[str, ...]:
        return tuple(split_words(tidy(self.text)))

    @cached_property
    def key(self) -> str:
        """One form for the ways to spell it. Every mark counts, or "drusen ❌" would pass for "drusen"."""
        marks = re.findall(rf"(?<!\w)[.,:/']|[.,:/'](?! ?\w)|[^\w\s{SIGNS}.,:/']", tidy(self.text))
        return " ".join([*marks, *stems(self.words)])

    @cached_property
    def marked(self) -> tuple[str, ...]:
        """Its words as training text would have them: "IOP", "{number}"."""
        return tuple(split_words(mark_slots(tidy(self.text))))

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is only words, with no sign, bracket, fact, denial or doubt."""
        return (
            self.marked == self.words
            and "".join(self.words) == tidy(self.text).replace(" ", "")
            and all(map(_PLAIN_WORD.fullmatch, self.words))
            and not _QUALIFIERS.intersection(simple_words(self.words))
        )

    @cached_property
    def findings(self) -> frozenset[str]:
        return findings_in(self.words)

    def is_named_in(self, findings: frozenset[str]) -> bool:
        """By its last word, which is taken for its noun: "blot haemorrhages" names "retinal haemorrhages"."""
        return findings_in(self.words[-1:]) <= findings


@lru_cache(maxsize=20_000)
def parse_keywords(text: str) -> tuple[Keyword, ...]:
    """Split at semicolons, line breaks and commas outside brackets, wherever that can't change the meaning.

    "Drusen, haemorrhage absent" and "negative: drusen, haemorrhage" each stay one keyword.
    """
    text = re.sub(r"\s*[\r\n]\s*", "; ", text.strip())
    lists = [(part, _split(part, r"[，、]|,(?!\d)|(?<!\d),")) for part in _split(text, "[;；]")]
    # A heading or a lone remark, as in "haemorrhage; resolved", can belong to any keyword.
    if any(not findings_in([_outside_brackets(item.split(":")[0])]) for _, items in lists for item in items):
        return (Keyword(_trimmed(text)),)
    keywords = []
    for part, items in lists:
        alone, start = [], 0
        for item in items:
            start = part.index(item, start)
            if re.match(rf"(?:{_OPENING_DENIALS})\b|\W|[{SIGNS}]", tidy(item), re.IGNORECASE):
                alone.append(part[start:])  # It may reach the rest of its list.
                break
            outside = _outside_brackets(item)
            if _QUALIFIERS.intersection(simple_words([outside])) or re.search(r":(?! ?[-+<>]?\d)", outside):
                alone = [part]  # It may reach the whole list.
                break
            alone.append(item)
            start += len(item)
        keywords += [Keyword(_trimmed(item)) for item in alone]
    return tuple(dict.fromkeys(keywords))


def _split(text: str, separator: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for found in re.finditer(rf"([(\[（])|([)\]）])|{separator}", text):
        if found[1] or found[2]:
            depth = depth + 1 if found[1] else max(0, depth - 1)
        elif not depth:
            parts.append(text[start : found.start()])
            start = found.end()
    return [part.strip() for part in (*parts, text[start:]) if _trimmed(part)]


def _trimmed(text: str) -> str:
    return re.sub(r"^[\s,;，；、]+|[\s,;，；、.。]+$", "", text)


def _outside_brackets(text: str) -> str:
    return re.sub(r"\(.*?\)|\[.*?\]", " ", tidy(text))


def findings_in(words: Iterable[str]) -> frozenset[str]:
    """The beginnings of the words that can name a finding. Slots and numbers name none."""
    text = re.sub(r"\{\w+\}", " ", " ".join(words))
    named = (word for word in simple_words([text]) if word[0].isalpha() and word not in _NOT_FINDINGS)
    return frozenset(stem(word)[:_LETTERS_OF_A_FINDING] for word in named)


def stance(clause: str) -> str:
    return next((name for name, pattern in _STANCES.items() if pattern.search(clause.strip())), "affirmed")


def clauses(text: str) -> list[str]:
    return _CLAUSE_END.split(text)


def without_keywords(text: str, keywords: Sequence[Keyword]) -> str:
    """Tidied text without the first copy of each keyword that says more than a finding's name."""
    text = tidy(text)
    for keyword in sorted(keywords, key=lambda keyword: -len(keyword.text)):
        if not keyword.is_plain:
            text = re.sub(re.escape(tidy(keyword.text)), ";", text, count=1, flags=re.IGNORECASE)
    return text


def says(text: str, keyword: Keyword) -> bool:
    """Whether a text has the words of a keyword's finding, and does not contradict it."""
    named = keyword.findings <= findings_in(split_words(tidy(text)))
    return named and not contradicts(without_keywords(text, [keyword]), keyword)


def contradicts(text: str, keyword: Keyword) -> bool:
    """Whether tidied text denies what a keyword affirms, or takes another stance than its denial or doubt."""
    typed = tidy(keyword.text)
    written = [(findings_in(split_words(clause)), stance(clause)) for clause in clauses(text)]
    for clause in clauses(typed):
        findings = findings_in(split_words(clause))
        ours = stance(typed if stance(clause) == "affirmed" else clause)
        stances = {theirs for named, theirs in written if findings and findings <= named}
        if stances - {ours} and (ours != "affirmed" or "denied" in stances):
            return True
    return False


def called_normal_despite(text: str, keywords: Sequence[Keyword]) -> list[Keyword]:
    """The keywords that are findings, if the text calls the eye normal and no keyword does."""
    if not _CALLED_NORMAL.search(text) or any(re.match(_NORMAL, k.text, re.IGNORECASE) for k in keywords):
        return []
    return [keyword for keyword in keywords if stance(tidy(keyword.text)) != "denied"]
