"""A captioner's data sets, and what comes before and after its `fit`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from retinacast.backend import keras
from retinacast.captioning.captioner import Captioner
from retinacast.console import remark
from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.photographs.inspection import OTHER_MODALITY
from retinacast.data.records import CaptionExample, Split
from retinacast.data.tables.table import counted, some
from retinacast.data.text.glove import WHERE_TO_GET, read_glove
from retinacast.data.text.keywords import Keyword, findings_in, parse_keywords
from retinacast.data.text.lexicon import KeywordLine, Lexicon, Usage, is_described, keyword_words
from retinacast.data.text.privacy import Redactor, count_patients
from retinacast.data.text.words import UNKNOWN, Vocabulary, has_word, tidy
from retinacast.errors import InputError
from retinacast.models.captioner import from_frozen_features, part_of
from retinacast.models.gpt2 import read_gpt2_tokenizer
from retinacast.models.statistics import Statistics
from retinacast.runs import Run, Trained
from retinacast.runs.facts import CaptionerFacts
from retinacast.settings import CaptionerSettings
from retinacast.training.datasets import Datasets

# Training teaches to copy new keywords only if this share of its rows have a keyword of few patients.
_SHARE_TO_LEARN_COPYING = 0.1
# A model that can copy a keyword needs this many rows to learn when to reword it or leave it out.
_ROWS_TO_LEARN_A_KEYWORD = 20
_SHARE_THAT_STATE_A_KEYWORD = 0.95
# A model knows a kind of picture, such as angiograms, that makes up this share of its training.
_USUAL_SHARE = 0.05


class CaptionDatasets(Datasets):
    """Photographs and keywords, with descriptions word by word. The training split gives the vocabulary."""

    def __init__(
        self, examples: Sequence[CaptionExample], settings: CaptionerSettings, start_from: Run | None = None
    ) -> None:
        super().__init__(examples, settings, start_from)
        fitted: tuple[Split, ...] = ("train", "validation")
        self._parts = {split: _with_words(examples, split, settings) for split in fitted}
        train, self._glove_vectors = self.part("train"), None
        self.keyword_encoder = (
            start_from.facts.keyword_encoder if start_from else _keyword_encoder(train, settings)
        )
        self._redactor = Redactor(train, settings)
        in_effect = settings.model_copy(update={"keyword_encoder": self.keyword_encoder})
        if start_from:
            lexicon = Lexicon.from_files(start_from.file, start_from.facts.usage, in_effect)
            usage = _usage(train, self._redactor, lexicon.words, lexicon.usage)
            self.lexicon = replace(lexicon, usage=usage)
        else:
            self.lexicon, self._glove_vectors = _lexicon(train, self._redactor, in_effect)
        _remark_on_text(train, self._redactor, self.lexicon)
        self._captioner = Captioner(None, self.lexicon)

    def part(self, split: Split) -> list[CaptionExample]:
        if split not in self._parts:
            return [example for example in super().part(split) if is_described(example, self.settings)]
        return self._parts[split]

    def examples(self, split: Split, model: keras.Model | None = None) -> CaptionExamples:
        if model is not None and self._captioner.model is not model:
            self._captioner = Captioner(model, self.lexicon)  # It makes the frozen encoders' features once.
        settings, part, captioner = self.settings, self.part(split), self._captioner
        frozen = set() if model is None else set(from_frozen_features(model).input)
        examples = CaptionExamples([*map(self._pair, part)], self.lexicon, max_words=settings.max_words)
        if "image_features" in frozen and part:
            examples = replace(examples, image_features=captioner.image_features(part))
        elif settings.image_encoder != "none":
            examples = replace(examples, views=captioner.prepared(part))
        if split == "train":
            repeats = max(1, math.ceil(settings.min_epoch_examples / len(part)))
            examples = replace(examples, hide_keywords=settings.hide_keywords, repeats=repeats)
            if settings.attends and self.lexicon.usage.copies:
                # The rarer a word, the more often training treats it as a new one.
                rows = Counter(
                    w for line, text in examples.pairs for w in {*map(str.lower, text), *line.places}
                )
                examples = replace(examples, rarity={word: 2 / (2 + count) for word, count in rows.items()})
        if "keyword_features" in frozen:
            examples = replace(examples, keyword_features=captioner.keyword_features(examples.all_lines()))
        return examples

    def _pair(self, example: CaptionExample) -> tuple[KeywordLine, list[str]]:
        """A keyword is marked as required only where the description does hold it, so the mark means that."""
        lexicon = self.lexicon
        shown = lexicon.shown(parse_keywords(example.keywords))
        words = self._redactor.common_words(example, lexicon.line(shown).places)
        text = f" {' '.join(words[: self.settings.max_words]).lower()} "
        held = [keyword for keyword in shown if f" {' '.join(lexicon.phrase(keyword)).lower()} " in text]
        return lexicon.line(shown, [keyword for keyword in held if not lexicon.knows(keyword)]), words

    @cached_property
    def statistics(self) -> Statistics:
        train, lexicon = self.part("train"), self.lexicon
        words = lexicon.words.words if self.settings.attends else ()
        return Statistics(
            self.settings,
            self.overrides,
            forced={"keyword_encoder": self.keyword_encoder},
            arguments={
                "vocabulary_size": len(lexicon.words),
                "keyword_vocabulary_size": len(lexicon.tokenizer or lexicon.keywords),
                "glove_vectors": self._glove_vectors,
            },
            views=self._captioner.prepared(train) if self.settings.reads_photographs else (),
            keyword_tokens=[self._pair(example)[0].token_ids for example in train],
            word_tokens=[KeywordLine.of([(word,)], (), lexicon.tokenizer).token_ids for word in words],
        )

    def after_frozen_encoders(self, model: keras.Model) -> keras.Model:
        return from_frozen_features(model)

    def pretrained_encoder(self, model: keras.Model) -> keras.Model | None:
        return part_of(model, "image_encoder") if self.settings.pretrained_encoder else None

    def require_fitting(self, model: keras.Model) -> None:
        super().require_fitting(model)
        copied = 1 + self.settings.max_keyword_tokens if self.settings.attends else 0
        if (size := model.output.shape[-1] - copied) != len(self.lexicon.words):
            raise InputError(
                f"The model writes {size} words, and these data sets have {len(self.lexicon.words)}. "
                "Build it with adapt_to=data.train, or give retinacast.datasets its run as start_from."
            )

    def finish(self, model: keras.Model, history: list[dict[str, Any]], settings: Any) -> Trained:
        views = self._captioner.prepared(self.part("train")) if self.settings.reads_photographs else []
        flags = Counter(flag for view in views for flag in view.flags)
        # A black or blank frame is never usual.
        usual = sorted(
            flag for flag in OTHER_MODALITY & flags.keys() if flags[flag] >= _USUAL_SHARE * len(views)
        )
        facts = CaptionerFacts(
            keyword_encoder=self.keyword_encoder, usage=self.lexicon.usage, usual_flags=usual
        )
        return Trained(model, history, facts, self.lexicon.to_files())


def _with_words(
    examples: Sequence[CaptionExample], split: Split, settings: CaptionerSettings
) -> list[CaptionExample]:
    part = {e: is_described(e, settings) for e in examples if e.split == split}
    if not any(part.values()):
        raise InputError(f"No description of the {split} split has a word in it.")
    if wordless := [e.photograph.origin or str(e.photograph.path) for e in part if not part[e]]:
        remark(f"Note: Left out {counted(len(wordless), 'description')} with no word: {some(wordless)}.")
    return [example for example in examples if part.get(example)]


def _keyword_encoder(train: Sequence[CaptionExample], settings: CaptionerSettings) -> str:
    """With no keywords to learn from, GPT-2 would only cost a download and half a gigabyte in the run."""
    if settings.keyword_encoder == "none" or any(keyword_words(e.keywords, settings.text) for e in train):
        return settings.keyword_encoder
    if settings.image_encoder == "none":
        raise InputError("No training row has keywords and image_encoder is none, so the model has no input.")
    remark("Note: No training row has keywords, so the model will describe from the photograph alone.")
    return "none"


def _lexicon(
    train: Sequence[CaptionExample], redactor: Redactor, settings: CaptionerSettings
) -> tuple[Lexicon, np.ndarray | None]:
    """With the GloVe vectors of its keywords, where those are the encoder."""
    words = Vocabulary.count(map(redactor.common_words, train), settings.min_word_count)
    if not has_word(word for word in words.words if "{" not in word):
        raise InputError(
            f"No word stands {settings.min_word_count} times in the training descriptions, and in those of "
            f"{counted(settings.min_word_patients, 'patient')}. Add rows or a patient_id column, or lower "
            "min_word_count and min_word_patients."
        )
    keywords = _keyword_vocabulary(train, redactor, settings)
    pieces: Vocabulary | Tokenizer | None = None if settings.keyword_encoder == "none" else keywords
    glove_vectors = None
    if settings.pretrained_gpt2:
        pieces = Tokenizer.from_str(read_gpt2_tokenizer(settings.gpt2_weights))
    elif settings.keyword_encoder == "glove":
        pieces, glove_vectors = _glove(keywords, settings)
    return Lexicon(words, keywords, pieces, _usage(train, redactor, words), settings), glove_vectors


def _keyword_vocabulary(
    train: Sequence[CaptionExample], redactor: Redactor, settings: CaptionerSettings
) -> Vocabulary:
    """As in the paper, a word counts wherever it stands, in keywords or in descriptions."""
    counts = Counter(w for e in train for w in keyword_words(f"{e.keywords} {e.description}", settings.text))
    in_keywords = Vocabulary.count(
        keyword_words(redactor.without_facts(e.keywords), settings.text) for e in train
    )
    return Vocabulary(
        w for w in in_keywords.words if counts[w] >= settings.min_keyword_count and redactor.is_common(w)
    )


def _usage(
    train: Sequence[CaptionExample], redactor: Redactor, vocabulary: Vocabulary, earlier: Usage | None = None
) -> Usage:
    """`earlier` is that of the run that training starts from."""
    settings = redactor.settings
    keywords = [parse_keywords(example.keywords) for example in train]
    patients = count_patients(train, ([keyword.key for keyword in each] for each in keywords))
    rows = Counter(keyword.key for each in keywords for keyword in each)
    # Under the paper's rules every word is common, but one patient does not teach a keyword.
    fewest = max(2, settings.min_word_patients)

    def is_listed(keyword: Keyword) -> bool:
        return patients[keyword.key] >= fewest and redactor.without_facts(keyword.text) == tidy(keyword.text)

    listed = {keyword.key for each in keywords for keyword in each if is_listed(keyword)}
    with_rare = sum(any(k.is_plain and k.key not in listed for k in each) for each in keywords)
    copies = with_rare > _SHARE_TO_LEARN_COPYING * sum(map(bool, keywords))
    known = {key for key in listed if not copies or rows[key] >= _ROWS_TO_LEARN_A_KEYWORD}

    descriptions = [redactor.common_words(example)[: settings.max_words] for example in train]
    stating = Counter(
        keyword.key
        for each, words in zip(keywords, descriptions, strict=True)
        for keyword in each
        if keyword.key in known and keyword.is_named_in(findings_in(words))
    )
    rows_with_word = Counter(number for words in descriptions for number in set(vocabulary.encode(words)))
    return Usage(
        rows=len(train),
        rows_with_word=[rows_with_word[number] for number in range(len(vocabulary))],
        known=sorted(known.union(earlier.known if earlier else ())),
        stated=sorted(key for key in known if stating[key] >= _SHARE_THAT_STATE_A_KEYWORD * rows[key]),
        copies=copies,
        long_description=math.ceil(np.quantile([len(words) for words in descriptions], 0.75)),
    )


def _remark_on_text(train: Sequence[CaptionExample], redactor: Redactor, lexicon: Lexicon) -> None:
    settings = lexicon.settings
    texts = [lexicon.words.encode(redactor.common_words(example)) for example in train]
    if cut := sum(len(text) > settings.max_words for text in texts):
        remark(f"Note: max_words cuts {counted(cut, 'training description')} at {settings.max_words} words.")
    if settings.holds_training_text:
        remark(
            "Note: This run will hold training text, with any names and numbers in it. Its drafts can too."
        )
    elif unknown := sum(text.count(UNKNOWN) for text in texts):
        remark(
            f"Note: {unknown / sum(map(len, texts)):.1%} of the training text is in rare words. The model "
            f"learns only words that {settings.min_word_patients} patients' notes have."
        )
    if names := [name for name, count in redactor.names.most_common() if count >= settings.min_word_patients]:
        remark(
            f"Note: Taken for names, and left blank: {some(names)}. --set not_names=WORD,WORD keeps a word."
        )


def _glove(keywords: Vocabulary, settings: CaptionerSettings) -> tuple[Vocabulary, np.ndarray]:
    if not settings.glove_file:
        raise InputError(f"The keyword encoder glove needs the setting glove_file. {WHERE_TO_GET}.")
    known, vectors = read_glove(Path(settings.glove_file).expanduser(), keywords)
    missing = [word for word in keywords.words if word not in known]
    if len(missing) == len(keywords.words):
        raise InputError(f"{settings.glove_file} has a vector for none of the training keywords.")
    if missing:
        remark(f"Note: GloVe has no vector for {counted(len(missing), 'keyword')}: {some(missing)}.")
    return known, vectors
