"""A captioner's data sets, and what comes before and after its `fit`."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
from tokenizers import Tokenizer

from retinacast.captioning import Captioner
from retinacast.captioning.copying import copying_examples
from retinacast.console import remark
from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.records import CaptionExample, Split
from retinacast.data.tables.table import counted, some
from retinacast.data.text.descriptions import description_words
from retinacast.data.text.glove import WHERE_TO_GET, read_glove
from retinacast.data.text.keywords import keyword_words
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.phrases import keyword_phrases
from retinacast.data.text.usage import Usage
from retinacast.data.text.vocabulary import Vocabulary
from retinacast.errors import InputError
from retinacast.models.captioner import from_frozen_features, part_of
from retinacast.models.gpt2 import read_gpt2_tokenizer
from retinacast.models.statistics import Statistics
from retinacast.runs import Run, Trained
from retinacast.runs.facts import CaptionerFacts
from retinacast.settings import CaptionerSettings
from retinacast.training.datasets import Datasets


class CaptionDatasets(Datasets):
    """Photographs and keywords, with descriptions word by word. The training split gives the vocabulary."""

    def __init__(
        self, examples: Sequence[CaptionExample], settings: CaptionerSettings, start_from: Run | None = None
    ) -> None:
        super().__init__(examples, settings, start_from)
        fitted: tuple[Split, ...] = ("train", "validation")
        self._parts = {split: _with_words(examples, split, settings) for split in fitted}
        self._glove_vectors = None
        if start_from:
            self.keyword_encoder = start_from.facts.keyword_encoder
            self.lexicon = Lexicon.from_files(
                start_from.file, self._in_effect(settings), start_from.manifest.files
            )
            if earlier := self.lexicon.usage:
                usage = _usage(self.part("train"), self.lexicon.words, settings, earlier.learnt_keywords)
                self.lexicon = replace(self.lexicon, usage=usage)
        else:
            self.keyword_encoder = _keyword_encoder(self.part("train"), settings)
            self.lexicon, self._glove_vectors = _lexicon(self.part("train"), self._in_effect(settings))
        lengths = [len(description_words(example, settings)) for example in self.part("train")]
        if cut := sum(length > settings.max_words for length in lengths):
            remark(
                f"Note: max_words cuts {counted(cut, 'training description')} at {settings.max_words} words."
            )
        self._captioner = Captioner(None, self._in_effect(settings), self.lexicon)

    def part(self, split: Split) -> list[CaptionExample]:
        if split not in self._parts:
            return [example for example in super().part(split) if description_words(example, self.settings)]
        return self._parts[split]

    def examples(self, split: Split, model: keras.Model | None = None) -> CaptionExamples:
        settings, part, captioner = self.settings, self.part(split), self._captioner_of(model)
        frozen = set() if model is None else set(from_frozen_features(model).input)
        images = {}
        if "image_features" in frozen and part:
            images["image_features"] = captioner.image_features(part)
        views = () if images or settings.image_encoder == "none" else captioner.prepared(part)
        descriptions = [self.lexicon.words.encode(description_words(example, settings)) for example in part]
        examples = CaptionExamples(descriptions, settings.max_words, images, views=views)
        if split == "train":
            repeats = max(1, math.ceil(settings.min_epoch_examples / len(part)))
            examples = replace(examples, hide_keywords=settings.hide_keywords, repeats=repeats)

        if settings.attends:
            copying = copying_examples(examples, part, captioner.reader, split == "train")
            states = captioner.reader.states(copying.all_lines()) if "keyword_features" in frozen else {}
            return replace(copying, states=states)
        strings = [*(example.keywords for example in part), ""]
        if "keyword_features" in frozen:
            return replace(examples, keywords={"keyword_features": captioner.keyword_features(strings)})
        tokenizer = self.lexicon.tokenizer
        return replace(examples, keywords=tokenizer.batch(strings)) if tokenizer else examples

    @cached_property
    def statistics(self) -> Statistics:
        train, tokenizer, captioner = self.part("train"), self.lexicon.tokenizer, self._captioner
        pieces = tokenizer.pieces if tokenizer else self.lexicon.keywords
        statistics = Statistics(
            self.settings,
            self.overrides,
            forced={"keyword_encoder": self.keyword_encoder},
            arguments={
                "vocabulary_size": len(self.lexicon.words),
                "keyword_vocabulary_size": len(pieces)
                if isinstance(pieces, Vocabulary)
                else pieces.get_vocab_size(),
                "glove_vectors": self._glove_vectors,
            },
            views=captioner.prepared(train) if self.settings.reads_photographs else (),
        )
        if tokenizer is None:
            return statistics
        if not self.settings.attends:
            tokens = [(tokenizer.start, *tokenizer.tokens(e.keywords)[: tokenizer.max_tokens]) for e in train]
            return replace(statistics, keyword_tokens=tokens)
        return replace(
            statistics,
            keyword_tokens=[captioner.reader.line(text).token_ids for text in {e.keywords for e in train}],
            word_tokens=[captioner.reader.line(word).token_ids for word in self.lexicon.words.words],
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

    def _in_effect(self, settings: CaptionerSettings) -> CaptionerSettings:
        return settings.model_copy(update={"keyword_encoder": self.keyword_encoder})

    def _captioner_of(self, model: keras.Model | None) -> Captioner:
        """The same for one model, so that its frozen encoders' features are made once."""
        if model is not None and self._captioner.model is not model:
            self._captioner = Captioner(model, self._captioner.settings, self.lexicon)
        return self._captioner


def finish(
    model: keras.Model, data: CaptionDatasets, history: list[dict[str, Any]], settings: Any = None
) -> Trained:
    return Trained(
        model, history, CaptionerFacts(keyword_encoder=data.keyword_encoder), data.lexicon.to_files()
    )


def _with_words(
    examples: Sequence[CaptionExample], split: Split, settings: CaptionerSettings
) -> list[CaptionExample]:
    part = {e: bool(description_words(e, settings)) for e in examples if e.split == split}
    if not any(part.values()):
        raise InputError(f"No description of the {split} split has a word in it.")
    if wordless := [
        e.photograph.origin or str(e.photograph.path) for e, usable in part.items() if not usable
    ]:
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
    train: Sequence[CaptionExample], settings: CaptionerSettings
) -> tuple[Lexicon, np.ndarray | None]:
    """With the GloVe vectors of its keywords, where those are the encoder."""
    words = Vocabulary.count((description_words(e, settings) for e in train), settings.min_word_count)
    if not any(character.isalnum() for word in words.words for character in word):
        raise InputError(
            f"No word stands {settings.min_word_count} times in the training descriptions. "
            "Add rows, or lower min_word_count."
        )
    keywords = _keyword_vocabulary(train, settings)
    pieces: Vocabulary | Tokenizer | None = None if settings.keyword_encoder == "none" else keywords
    glove_vectors = None
    if settings.pretrained_gpt2:
        pieces = Tokenizer.from_str(read_gpt2_tokenizer(settings.gpt2_weights))
    elif settings.keyword_encoder == "glove":
        pieces, glove_vectors = _glove(keywords, settings)
    return Lexicon.of(words, keywords, pieces, _usage(train, words, settings), settings), glove_vectors


def _keyword_vocabulary(train: Sequence[CaptionExample], settings: CaptionerSettings) -> Vocabulary:
    """As in the paper, a word counts wherever it stands, in keywords or in descriptions."""
    keywords = Vocabulary.count(keyword_words(e.keywords, settings.text) for e in train)
    if settings.min_keyword_count == 1:
        return keywords
    counts = Counter(w for e in train for w in keyword_words(f"{e.keywords} {e.description}", settings.text))
    return Vocabulary(word for word in keywords.words if counts[word] >= settings.min_keyword_count)


def _usage(
    train: Sequence[CaptionExample],
    words: Vocabulary,
    settings: CaptionerSettings,
    learnt: Sequence[str] = (),
) -> Usage:
    descriptions = [description_words(example, settings)[: settings.max_words] for example in train]
    keywords = [keyword_phrases(e.keywords, settings.text, settings.split_characters) for e in train]
    return Usage.count(descriptions, keywords, words, learnt)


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
