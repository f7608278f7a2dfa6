"""Training text without anybody's details: no names, and no word of only a few patients' notes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from retinacast.data.records import CaptionExample
from retinacast.data.text.keywords import stance
from retinacast.data.text.lexicon import keyword_words
from retinacast.data.text.slots import CLINICAL_NOUN, mark_identifiers, mark_slots
from retinacast.data.text.words import UNKNOWN_WORD, has_word, simple_words, split_words, tidy
from retinacast.settings import CaptionerSettings
from retinacast.settings.captioner import FEW_PATIENTS

_WORD = re.compile(r"(?<![\w{'-])[^\W\d_]+(?:(?:-|'(?!s\b))[^\W\d_]+)*(?![\w}])")
_OPENS_A_SENTENCE = re.compile(r"(?:^|(?<!\b[A-Z])[.!?:]|[\d}][.)]) ?[-(\[\"“*•]? ?$")
_TERM = re.compile(rf"(?:[A-Z][\w-]*(?:'s?)? ){{0,4}}{CLINICAL_NOUN}(?: of [A-Z]\w+)?")
# "White" in many notes is a name, even if this many times more have "white".
_LOWER_CASE_ALLOWED = 4
_NOT_PART_OF_A_NAME = frozenset({"patient", "pt", "the", "in", "on", "for", "with", "by", "and", "dear"})


def count_patients(examples: Sequence[CaptionExample], words: Iterable[Iterable[str]]) -> Counter[str]:
    """How many patients have each word. `words` has those of each example."""
    by_patient: dict[str, set[str]] = defaultdict(set)
    for example, each in zip(examples, words, strict=True):
        # Where a table has no patients, each distinct description counts as one.
        patient = f"patient {example.patient_id}" if example.patient_id else example.description
        by_patient[patient].update(each)
    return Counter(word for each in by_patient.values() for word in each)


class Redactor:
    """Knows the names and the common words of some examples. It holds the names, so no run stores it.

    A name is a word that often has a capital inside a sentence, for how often it is in lower case. That
    finds a doctor's name though it stands in every note. A word is common if `min_word_patients` have it.
    """

    def __init__(self, examples: Sequence[CaptionExample], settings: CaptionerSettings) -> None:
        self.settings = settings
        self._words: dict[tuple[str, str | None], list[str]] = {}
        self.names = _names(examples, settings.not_names) if settings.slots else Counter[str]()
        self._patients = count_patients(examples, map(self._spellings, examples))

    def _spellings(self, example: CaptionExample) -> set[str]:
        words = {*self.words(example.description, example.eye), *self.words(example.keywords, example.eye)}
        typed = keyword_words(example.keywords, self.settings.text)
        return {*words, *map(str.lower, words), *simple_words(words), *typed}

    def is_common(self, word: str) -> bool:
        """Capitals count, so that "White" can be one patient's name while "white" is a colour."""
        is_anyones = not has_word([re.sub(r"\{\w+\}", "", word)])  # a slot or a sign
        return is_anyones or self._patients[word] >= self.settings.min_word_patients

    def without_identifiers(self, text: str) -> str:
        """Tidied text with slots for names, ids and dates."""
        text = mark_identifiers(tidy(text))
        terms = _term_places(text)
        for run in reversed(_capitalised_runs(text)):
            if any(word[0] in self.names and word.start() not in terms for word in run):
                text = f"{text[: run[0].start()]}{{name}}{text[run[-1].end() :]}"
        return re.sub(r"(?:\b[A-Z]\.? ?)*\{name\}(?:,? (?:[A-Z]\. )*\{name\})*", "{name}", text)

    def without_facts(self, text: str) -> str:
        """Tidied text with a gap for each fact."""
        return re.sub(r"\{\w+\}", " ", self._marked(text))

    def _marked(self, text: str, eye: str | None = None) -> str:
        return mark_slots(self.without_identifiers(text), eye) if self.settings.slots else tidy(text)

    def words(self, text: str, eye: str | None = None) -> list[str]:
        """The words of a text, with its slots. Rare words are still among them."""
        if (text, eye) not in self._words:
            marked, style = self._marked(text, eye), self.settings.text
            self._words[text, eye] = split_words(marked.lower() if style == "letters" else marked, style)
        return self._words[text, eye]

    def common_words(self, example: CaptionExample, copied: Collection[str] = ()) -> list[str]:
        """A description's words, the rare ones as the unknown word unless they are `copied` from keywords."""
        words = self.words(example.description, example.eye)
        return [word if self.is_common(word) or word.lower() in copied else UNKNOWN_WORD for word in words]


def _names(examples: Sequence[CaptionExample], not_names: Collection[str]) -> Counter[str]:
    """Each name, with the number of patients whose notes have it."""
    texts = [mark_identifiers(tidy(example.description)) for example in examples]
    as_spelt = count_patients(
        examples, (_WORD.findall(f"{text} {e.keywords}") for text, e in zip(texts, examples, strict=True))
    )
    capitalised = count_patients(examples, map(_capitalised_inside_sentences, texts))
    exempt = {word.lower() for word in not_names} | _NOT_PART_OF_A_NAME
    names = Counter[str]()
    for word, patients in capitalised.items():
        allowed = patients * (_LOWER_CASE_ALLOWED if patients >= FEW_PATIENTS else 1)
        if word.lower() not in exempt and allowed > as_spelt[word.lower()]:
            names[word] = patients
    return names


def _capitalised_inside_sentences(text: str) -> list[str]:
    """Sides, ages and clinical terms are left out."""
    terms = _term_places(text)
    return [
        word[0]
        for run in _capitalised_runs(text)
        for word in run
        if word.start() not in terms
        and not _OPENS_A_SENTENCE.search(text[max(0, word.start() - 8) : word.start()])
        and "{" not in mark_slots(word[0])
    ]


def _term_places(text: str) -> set[int]:
    return {place for term in _TERM.finditer(text) for place in range(*term.span())}


def _capitalised_runs(text: str) -> list[list[re.Match[str]]]:
    """Words in a row that are written as names are: "Anna McKay", but not "IOP" or "mmHg"."""
    runs: list[list[re.Match[str]]] = []
    for word in _WORD.finditer(text):
        first = re.sub(r"^(?:[ae]l-|[dl]')|'", "", word[0]).split("-")[0]
        is_like_a_name = first[0].isupper() and first[-1].islower() and not first[:-1].isupper()
        if not (is_like_a_name or (len(first) == 2 and first.istitle())):
            continue
        # A blank for the "No" of "Disc pink, No NVD" would teach the opposite.
        if word[0].lower() in _NOT_PART_OF_A_NAME or (stance(word[0]) != "affirmed" and word[0] != "May"):
            continue
        if runs and runs[-1][-1].end() + 1 == word.start() and text[word.start() - 1] == " ":
            runs[-1].append(word)
        else:
            runs.append([word])
    return runs
