"""A trained captioner, applied to photographs. Each photograph and keyword string is encoded once."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from retinacast.captioning.drafting import check_beams
from retinacast.captioning.results import Caption
from retinacast.console import track
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import CaptionExample
from retinacast.data.text.descriptions import whole_clauses, write_description
from retinacast.data.text.keywords import keyword_words
from retinacast.data.text.lexicon import Lexicon
from retinacast.data.text.slots import blanks_in
from retinacast.data.text.vocabulary import END, PADDING, START, UNKNOWN
from retinacast.features import Encoded
from retinacast.models.beam_search import Hypothesis, beam_search
from retinacast.models.caption_search import DecoderSteps
from retinacast.models.captioner import part_of
from retinacast.models.graph import encoder_function
from retinacast.runs import Run
from retinacast.settings import CaptionerSettings

_BEAMS_IN_A_BATCH = 768
_STRINGS_IN_A_BATCH = 32


class Captioner:
    """A model with its lexicon."""

    def __init__(self, model: Any, settings: CaptionerSettings, lexicon: Lexicon) -> None:
        self.model, self.settings, self.lexicon = model, settings, lexicon
        self._images = Encoded(settings.view, settings.image_size, lambda: part_of(model, "image_encoder"))
        self._keyword_features: dict[str, np.ndarray] = {}

    @classmethod
    def from_run(cls, run: Run, model: Any = None) -> Self:
        """`model` is the run's, if it is still in memory."""
        if not isinstance(run.settings, CaptionerSettings):
            raise TypeError(f"{run.folder} holds a {run.settings.model}, not a captioner.")
        settings = run.settings.model_copy(update={"keyword_encoder": run.facts.keyword_encoder})
        return cls(model or run.model, settings, Lexicon.from_files(run.file, settings))

    def describe(self, examples: Sequence[CaptionExample], beams: int = 3) -> list[Caption]:
        """A caption for each example, from its photograph, keywords and record alone."""
        check_beams(beams)
        if not examples:
            return []
        found = self.search(self.features(examples), beams)
        return [self._caption(example, best) for example, best in zip(examples, found, strict=True)]

    def search(self, features: dict[str, np.ndarray], beams: int) -> list[Hypothesis]:
        """The best sequence of words for each row of `features`."""
        count, step = len(next(iter(features.values()))), max(1, _BEAMS_IN_A_BATCH // beams)
        found = []
        for first in track(range(0, count, step), "Writing descriptions"):
            found += beam_search(
                self._steps,
                self._steps.start({name: rows[first : first + step] for name, rows in features.items()}),
                start=START,
                end=END,
                beams=beams,
                max_words=self.settings.max_words,
                banned=(PADDING, START, UNKNOWN),
                no_repeat_words=self.settings.no_repeat_words,
            )
        return found

    def features(self, examples: Sequence[CaptionExample]) -> dict[str, np.ndarray]:
        """The output of each encoder that the model has."""
        features = {}
        if self.settings.image_encoder != "none":
            features["image_features"] = self.image_features(examples)
        if self.settings.keyword_encoder != "none":
            features["keyword_features"] = self.keyword_features([example.keywords for example in examples])
        return features

    def prepared(self, examples: Sequence[CaptionExample]) -> list[Prepared]:
        return self._images.prepare(example.photograph for example in examples)

    def image_features(self, examples: Sequence[CaptionExample]) -> np.ndarray:
        """The image encoder's output, (examples, features)."""
        self._images.encode(example.photograph for example in examples)
        return np.stack([self._images.features[example.photograph] for example in examples])

    def keyword_features(self, keywords: Sequence[str]) -> np.ndarray:
        """The keyword encoder's output, (strings, features)."""
        tokenizer = self.lexicon.tokenizer
        assert tokenizer is not None
        # Strings of like length share a batch, so that little of it is padding.
        new = sorted(set(keywords) - self._keyword_features.keys(), key=lambda text: (len(text), text))
        for first in track(range(0, len(new), _STRINGS_IN_A_BATCH), "Encoding keywords"):
            batch = new[first : first + _STRINGS_IN_A_BATCH]
            self._keyword_features.update(zip(batch, self._encode(tokenizer.batch(batch)), strict=True))
        return np.stack([self._keyword_features[text] for text in keywords])

    @cached_property
    def _steps(self) -> DecoderSteps:
        return DecoderSteps(self.model)

    @cached_property
    def _encode(self) -> Any:
        encoder = part_of(self.model, "keyword_encoder")
        return encoder_function(encoder, encoder.input)

    def _caption(self, example: CaptionExample, best: Hypothesis) -> Caption:
        words = self.lexicon.words.decode(best.words)
        text = write_description(words if best.ended else whole_clauses(words), example, self.settings)
        flags = self._keyword_flags(example.keywords)
        if self.settings.image_encoder != "none":
            flags += self._images.views[example.photograph].flags
        if blanks := blanks_in(text):
            flags.append(f"left blank: {', '.join(blanks)}")
        if not best.ended:
            flags.append(f"unfinished after {self.settings.max_words} words")
        confidence = math.exp(best.log_probability / max(1, len(best.words) + best.ended))
        image = example.name or str(example.photograph.path)
        return Caption(image, example.keywords, text, confidence, tuple(flags))

    def _keyword_flags(self, keywords: str) -> list[str]:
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
