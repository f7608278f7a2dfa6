"""A trained captioner, applied to photographs. Each photograph and keyword string is encoded once."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from retinacast.captioning.drafting import check_beams, check_can_require
from retinacast.captioning.framing import STAND_IN, clashes, followed_by, framed, spoken_of
from retinacast.captioning.keyword_checks import called_normal_despite, familiarity, keyword_flags
from retinacast.captioning.keywords import KeywordReader
from retinacast.captioning.results import Caption, Draft
from retinacast.captioning.searching import Search
from retinacast.console import track
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import CaptionExample
from retinacast.data.text.copying import KeywordLine, padded
from retinacast.data.text.descriptions import whole_clauses, write_description
from retinacast.data.text.keywords import keyword_words
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.phrases import Phrase, held_word_for_word
from retinacast.data.text.slots import blanks_in
from retinacast.data.text.vocabulary import START
from retinacast.data.text.words import split_words, tidy
from retinacast.features import Encoded
from retinacast.models.attention_captioner import region_shape, whole_width
from retinacast.models.beam_search import Hypothesis
from retinacast.models.caption_search import AttentionSteps, DecoderSteps
from retinacast.models.captioner import part_of
from retinacast.models.constraints import Rules
from retinacast.models.graph import encoder_function
from retinacast.runs import Run
from retinacast.settings import CaptionerSettings

_STRINGS_IN_A_BATCH = 32


class Captioner:
    """A model with its lexicon."""

    def __init__(self, model: Any, settings: CaptionerSettings, lexicon: Lexicon) -> None:
        self.model, self.settings, self.lexicon = model, settings, lexicon
        self._images = Encoded(
            settings.view,
            settings.image_size,
            lambda: part_of(model, "image_encoder"),
            settings.embeds_in_bfloat16,
        )
        self._keyword_features: dict[str, np.ndarray] = {}
        self.reader = KeywordReader(lexicon, settings, lambda tokens: self._encode(tokens))

    @classmethod
    def from_run(cls, run: Run, model: Any = None) -> Self:
        """`model` is the run's, if it is still in memory."""
        if not isinstance(run.settings, CaptionerSettings):
            raise TypeError(f"{run.folder} holds a {run.settings.model}, not a captioner.")
        settings = run.settings.model_copy(update={"keyword_encoder": run.facts.keyword_encoder})
        return cls(model or run.model, settings, Lexicon.from_files(run.file, settings, run.manifest.files))

    def describe(
        self, examples: Sequence[CaptionExample], beams: int = 3, require_keywords: bool = False
    ) -> list[Caption]:
        """A caption for each example, from its photograph, keywords and record alone."""
        check_beams(beams)
        if require_keywords:
            check_can_require(self.settings.decoder, self.settings.keyword_encoder)
        if not examples:
            return []
        lines = self._lines(examples, require_keywords)
        drafts = self._drafts(examples, lines, beams, require_keywords)
        return [self._caption(*each) for each in zip(examples, lines, drafts, strict=True)]

    def search(
        self, features: dict[str, np.ndarray], beams: int, lines: Sequence[KeywordLine] = ()
    ) -> list[Hypothesis]:
        """The best sequence of words for each row of `features`, under the rules of its keywords' line."""
        if not (self.settings.attends and lines):
            rules = [Rules()] * len(next(iter(features.values())))
            return [its[0] for its in self._search.candidates(features, rules, beams)]
        found = self._search.candidates(features, [self.reader.rules(line) for line in lines], beams)
        return [self._best(its, line) for its, line in zip(found, lines, strict=True)]

    def attention(
        self, examples: Sequence[CaptionExample], beams: int = 3
    ) -> list[tuple[list[str], np.ndarray]] | None:
        """Each draft's words, and where in the view the decoder looked for each: (words, rows, columns).

        None for a model that attends to no regions. Words that were set into a frame get the maps that the
        decoder has when it is made to write them.
        """
        if not (shape := region_shape(part_of(self.model, "image_encoder"))):
            return None
        lines = self._lines(examples)
        texts = [list(draft.words) for draft in self._drafts(examples, lines, beams)]
        numbers = [
            (START, *line.encode(its, self.lexicon.words)) for line, its in zip(lines, texts, strict=True)
        ]
        maps = self._search.steps.attention(self.features(examples, lines), padded(numbers, "int32"))
        return [
            (words, its[: len(words)].reshape(-1, *shape[:2])) for words, its in zip(texts, maps, strict=True)
        ]

    def features(
        self, examples: Sequence[CaptionExample], lines: Sequence[KeywordLine] = ()
    ) -> dict[str, np.ndarray]:
        """What the model takes after its encoders."""
        features = {}
        if self.settings.image_encoder != "none":
            features["image_features"] = self.image_features(examples)
        if self.settings.attends:
            features |= self.reader.features(lines or self._lines(examples))
        elif self.settings.keyword_encoder != "none":
            features["keyword_features"] = self.keyword_features([example.keywords for example in examples])
        return features

    def prepared(self, examples: Sequence[CaptionExample]) -> list[Prepared]:
        return self._images.prepare(example.photograph for example in examples)

    def image_features(self, examples: Sequence[CaptionExample]) -> np.ndarray:
        """The image encoder's output, (examples, features)."""
        self._images.encode(example.photograph for example in examples)
        return np.stack([self._images.features[example.photograph] for example in examples])

    def whole_image_features(self, examples: Sequence[CaptionExample]) -> np.ndarray:
        """The same without those of single regions."""
        return self.image_features(examples)[:, : whole_width(part_of(self.model, "image_encoder"))]

    def keyword_features(self, keywords: Sequence[str]) -> np.ndarray:
        """The keyword encoder's output for the BiLSTM, (strings, features)."""
        tokenizer = self.lexicon.tokenizer
        assert tokenizer is not None
        # Strings of like length share a batch, so that little of it is padding.
        new = sorted(set(keywords) - self._keyword_features.keys(), key=lambda text: (len(text), text))
        for first in track(range(0, len(new), _STRINGS_IN_A_BATCH), "Encoding keywords"):
            batch = new[first : first + _STRINGS_IN_A_BATCH]
            self._keyword_features.update(zip(batch, self._encode(tokenizer.batch(batch)), strict=True))
        return np.stack([self._keyword_features[text] for text in keywords])

    @cached_property
    def _search(self) -> Search:
        steps = AttentionSteps if self.settings.attends else DecoderSteps
        return Search(steps(self.model), self.settings, self.lexicon)

    @cached_property
    def _encode(self) -> Any:
        encoder = part_of(self.model, "keyword_encoder")
        return encoder_function(encoder, encoder.input)

    def _lines(self, examples: Sequence[CaptionExample], require_all: bool = False) -> list[KeywordLine]:
        lines = {text: self.reader.line(text, require_all) for text in {e.keywords for e in examples}}
        return [lines[example.keywords] for example in examples]

    def _best(self, candidates: Sequence[Hypothesis], line: KeywordLine) -> Hypothesis:
        """The first that does not call the eye normal despite a finding that it has to name."""
        for each in candidates:
            if not called_normal_despite(line.decode(each.words, self.lexicon.words), line.required):
                return each
        return candidates[0]

    def _drafts(
        self,
        examples: Sequence[CaptionExample],
        lines: Sequence[KeywordLine],
        beams: int,
        require_all: bool = False,
    ) -> list[Draft]:
        """A model with frames writes for the keywords that it has learnt, and the others follow.

        With none of those, or if its draft clashes with the others, it chooses a frame for them.
        """
        if not (self.settings.attends and self.lexicon.usage and self.lexicon.usage.frames):
            return self._written(examples, lines, beams)
        owed = [self.reader.required(line.phrases, require_all) for line in lines]
        learnt = [self.reader.learnt_part(line) for line in lines]
        rows = [row for row, line in enumerate(learnt) if line.phrases or not owed[row]]
        written = self._written([examples[row] for row in rows], [learnt[row] for row in rows], beams)
        drafts = {}
        for row, draft in zip(rows, written, strict=True):
            if clashes(draft.words, owed[row]):
                kept = {*owed[row], *spoken_of(draft.words, learnt[row].phrases)}
                owed[row] = [phrase for phrase in lines[row].phrases if phrase in kept]
            else:
                drafts[row] = followed_by(draft, owed[row])
        if rows := [row for row in range(len(lines)) if row not in drafts]:
            chosen = self._framed([examples[row] for row in rows], [owed[row] for row in rows])
            drafts.update(zip(rows, chosen, strict=True))
        return [drafts[row] for row in range(len(lines))]

    def _written(
        self, examples: Sequence[CaptionExample], lines: Sequence[KeywordLine], beams: int
    ) -> list[Draft]:
        found = self.search(self.features(examples, lines), beams, lines) if examples else []
        return [self._draft(*each) for each in zip(lines, found, strict=True)]

    def _framed(self, examples: Sequence[CaptionExample], owed: Sequence[Sequence[Phrase]]) -> list[Draft]:
        assert self.lexicon.usage is not None
        frames, line = (
            self.lexicon.usage.frames,
            KeywordLine.of([STAND_IN], [STAND_IN], self.lexicon.tokenizer),
        )
        texts = [line.encode(frame.filled([STAND_IN]), self.lexicon.words) for frame in frames]
        scores = self._search.log_probabilities(self.features(examples, [line] * len(examples)), texts)
        return [framed(frames, *each) for each in zip(scores, owed, strict=True)]

    def _draft(self, line: KeywordLine, best: Hypothesis) -> Draft:
        words: Sequence[str] = line.decode(best.words, self.lexicon.words)
        quoted = line.required if self.settings.attends else ()
        if not best.ended and held_word_for_word(cut := whole_clauses(words), quoted) == list(quoted):
            words = cut
        return Draft(words, quoted, best.log_probability / max(1, len(best.words) + best.ended), best.ended)

    def _caption(self, example: CaptionExample, line: KeywordLine, draft: Draft) -> Caption:
        text = write_description(draft.words, example, self.settings, draft.quoted)
        flags = self._reading_flags(example.keywords)
        confidence = math.exp(draft.mean_log_probability)
        if self.lexicon.usage and self.lexicon.tokenizer:  # Older runs give the answers that they gave.
            flags += keyword_flags(
                split_words(tidy(text), self.settings.text, self.settings.split_characters), line.phrases
            )
            confidence *= familiarity(keyword_words(example.keywords, self.settings.text), self.lexicon)
        if self.settings.image_encoder != "none":
            flags += self._images.views[example.photograph].flags
        if blanks := blanks_in(text):
            flags.append(f"left blank: {', '.join(blanks)}")
        if not draft.ended:
            flags.append(f"unfinished after {self.settings.max_words} words")
        image = example.name or str(example.photograph.path)
        return Caption(image, example.keywords, text, confidence, tuple(flags))

    def _reading_flags(self, keywords: str) -> list[str]:
        tokenizer, words = self.lexicon.tokenizer, keyword_words(keywords, self.settings.text)
        if tokenizer is None:
            return ["this model does not read keywords"] if keywords.strip() else []
        if not words:
            return ["no keywords"]
        flags = []
        if unseen := [word for word in dict.fromkeys(words) if word not in self.lexicon.keywords]:
            flags.append(f"keywords not seen in training: {', '.join(unseen)}")
        if len(tokenizer.tokens(keywords)) > tokenizer.max_tokens:
            flags.append(f"only the first {tokenizer.max_tokens} tokens of the keywords were read")
        return flags
