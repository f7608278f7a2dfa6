"""A trained captioner, applied to photographs. Each photograph and each line of keywords is encoded once."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from retinacast.captioning.drafts import Caption, check_beams
from retinacast.captioning.keywords import Brief, Draft
from retinacast.console import track
from retinacast.data.photographs.preparation import Prepared
from retinacast.data.records import CaptionExample
from retinacast.data.text.lexicon import KeywordLine, Lexicon, copying_inputs, padded, token_inputs
from retinacast.data.text.slots import BLANK
from retinacast.data.text.words import END, PADDING, START, UNKNOWN
from retinacast.features import Encoded
from retinacast.models.captioner import part_of, region_shape, whole_width
from retinacast.models.decoding import (
    SURE,
    AttentionSteps,
    BiLSTMSteps,
    Hypothesis,
    Rules,
    beam_search,
    by_consensus,
    sample_captions,
)
from retinacast.models.graph import encoder_function
from retinacast.runs import Run
from retinacast.settings import CaptionerSettings

_LINES_IN_A_BATCH, _BEAMS_IN_A_BATCH = 32, 768


class Captioner:
    """A model with its lexicon. A flagged photograph gets no draft, unless its flags are `usual_flags`."""

    def __init__(self, model: Any, lexicon: Lexicon, usual_flags: Collection[str] = ()) -> None:
        self.model, self.lexicon, self.usual_flags = model, lexicon, usual_flags
        self.trusts_photographs = False
        self.settings = settings = lexicon.settings
        encoder = partial(part_of, model, "image_encoder")
        self._images = Encoded(settings.view, settings.image_size, encoder, settings.embeds_in_bfloat16)
        self._keyword_features: dict[tuple[int, ...], np.ndarray] = {}

    @classmethod
    def from_run(cls, run: Run, model: Any = None) -> Self:
        """`model` is the run's, if it is still in memory."""
        assert isinstance(run.settings, CaptionerSettings)
        settings = run.settings.model_copy(update={"keyword_encoder": run.facts.keyword_encoder})
        lexicon = Lexicon.from_files(run.file, run.facts.usage, settings)
        return cls(model or run.model, lexicon, run.facts.usual_flags)

    def describe(
        self, examples: Sequence[CaptionExample], beams: int = 3, require_keywords: bool = False
    ) -> list[Caption]:
        """A caption for each example, from its photograph, keywords and record alone."""
        check_beams(beams)
        briefs = self._briefs(examples, require_keywords)
        captions, drafts, faults = [], self._drafts(examples, briefs, beams), self.faults(examples)
        for example, brief, draft, fault in zip(examples, briefs, drafts, faults, strict=True):
            image = example.name or str(example.photograph.path)
            if fault:
                captions.append(
                    Caption(image, example.keywords, "", None, (f"no draft: {', '.join(fault)}",))
                )
                continue
            text = brief.write(draft, example)
            flags = brief.flags(draft, text)
            if self.trusts_photographs and self.settings.reads_photographs:
                flags += self.prepared([example])[0].flags
            if blanks := dict.fromkeys(BLANK.findall(text)):
                flags.append(f"left blank: {', '.join(blanks)}")
            if draft.source and not draft.source.ended:
                flags.append(f"unfinished after {self.settings.max_words} words")
            confidence = draft.confidence * brief.familiarity
            captions.append(Caption(image, example.keywords, text, confidence, tuple(flags)))
        return captions

    def faults(self, examples: Sequence[CaptionExample]) -> list[tuple[str, ...]]:
        """For each example, why its photograph is unusable. A model that reads no photograph needs none."""
        if self.trusts_photographs or not self.settings.reads_photographs:
            return [()] * len(examples)
        return [tuple(f for f in view.flags if f not in self.usual_flags) for view in self.prepared(examples)]

    def _features(self, examples: Sequence[CaptionExample], briefs: Sequence[Brief]) -> dict[str, np.ndarray]:
        """What the model takes after its encoders, by name."""
        lines = [brief.line for brief in briefs]
        features = copying_inputs(lines, self.lexicon.words) if self.settings.attends else {}
        if self.settings.reads_photographs:
            features["image_features"] = self.image_features(examples)
        if self.lexicon.tokenizer is not None:
            encoded = self.keyword_features(lines)
            features["keyword_features"] = padded([encoded[line.token_ids] for line in lines], "float32")
        return features

    def _search(
        self, features: dict[str, np.ndarray], rules: list[Rules], beams: int
    ) -> list[list[Hypothesis]]:
        """The decoder's candidates for each row, the best first."""
        settings, found = self.settings, []
        most_required = max(sum(map(len, each.required)) for each in rules)
        size = max(1, _BEAMS_IN_A_BATCH // (beams * (1 + most_required)))
        for first in track(range(0, len(rules), size), "Writing descriptions"):
            rows = slice(first, first + size)
            found += beam_search(
                self._steps,
                self._steps.start({name: array[rows] for name, array in features.items()}),
                rules[rows],
                start=START,
                end=END,
                beams=beams,
                max_words=settings.max_words,
                banned=(PADDING, START) if settings.slots else (PADDING, START, UNKNOWN),
                # Where a rare word surely belongs, as a name may, a blank is better than a common word.
                only_if_likely=(UNKNOWN,),
                no_repeat_words=settings.no_repeat_words,
                enough_words=self.lexicon.usage.long_description if settings.consensus_samples else 0,
            )
        if not (count := settings.consensus_samples):
            return found

        unsure = [row for row, each in enumerate(found) if each[1:] and each[0].log_probability <= SURE]
        if "required" in features:  # The samples stand for what a doctor would write, keywords or not.
            features = features | {"required": np.zeros_like(features["required"])}
        size = max(1, _BEAMS_IN_A_BATCH // count)
        for first in track(range(0, len(unsure), size), "Choosing descriptions"):
            batch = unsure[first : first + size]
            state = self._steps.start({name: array[batch] for name, array in features.items()})
            drawn = sample_captions(
                self._steps, state, start=START, end=END, samples=count, max_words=settings.max_words
            )
            for row, samples in zip(batch, drawn, strict=True):
                found[row] = by_consensus(found[row], samples, self.lexicon.rarity)
        return found

    def attention(
        self, examples: Sequence[CaptionExample], beams: int = 3
    ) -> list[tuple[list[str], np.ndarray]] | None:
        """The words that the decoder wrote for each draft, and where it looked: (words, rows, columns).

        None for a model that attends to no regions. A draft that is the keywords alone has no words.
        """
        if not (shape := region_shape(part_of(self.model, "image_encoder"))):
            return None
        briefs = self._briefs(examples)
        written = [
            draft.source.words if draft.source else () for draft in self._drafts(examples, briefs, beams)
        ]
        words = padded([(START, *each) for each in written], "int32")
        maps = self._steps.attention(self._features(examples, briefs), words)
        return [
            (brief.line.decode(each, self.lexicon.words), looks[: len(each)].reshape(len(each), *shape[:2]))
            for brief, each, looks in zip(briefs, written, maps, strict=True)
        ]

    def prepared(self, examples: Sequence[CaptionExample]) -> list[Prepared]:
        return self._images.prepare(example.photograph for example in examples)

    def image_features(self, examples: Sequence[CaptionExample]) -> np.ndarray:
        """The image encoder's output, (examples, features)."""
        self._images.encode(example.photograph for example in examples)
        return np.stack([self._images.features[example.photograph] for example in examples])

    def whole_image_features(self, examples: Sequence[CaptionExample]) -> np.ndarray:
        """The same without those of single regions."""
        return self.image_features(examples)[:, : whole_width(part_of(self.model, "image_encoder"))]

    def keyword_features(self, lines: Iterable[KeywordLine]) -> dict[tuple[int, ...], np.ndarray]:
        """The keyword encoder's output by `token_ids`, for these lines and all before them.

        It is (tokens, width) for the attention decoder, and (width,) for the BiLSTM.
        """
        known = self._keyword_features
        unread = {line.token_ids: line for line in lines if line.token_ids not in known}
        # Lines of like length share a batch, so that little of it is padding.
        new = [unread[tokens] for tokens in sorted(unread, key=lambda tokens: (len(tokens), tokens))]
        for first in track(range(0, len(new), _LINES_IN_A_BATCH), "Encoding keywords"):
            batch = new[first : first + _LINES_IN_A_BATCH]
            for line, states in zip(batch, self._encode_keywords(token_inputs(batch)), strict=True):
                known[line.token_ids] = states[: len(line.token_ids)] if self.settings.attends else states
        return known

    def _briefs(self, examples: Sequence[CaptionExample], require_all: bool = False) -> list[Brief]:
        briefs = {text: Brief(text, self.lexicon, require_all) for text in {e.keywords for e in examples}}
        return [briefs[example.keywords] for example in examples]

    def _drafts(self, examples: Sequence[CaptionExample], briefs: Sequence[Brief], beams: int) -> list[Draft]:
        faults = self.faults(examples)
        rows = [row for row, brief in enumerate(briefs) if brief.needs_decoder and not faults[row]]
        found = {}
        if rows:
            features = self._features([examples[row] for row in rows], [briefs[row] for row in rows])
            found = dict(
                zip(rows, self._search(features, [briefs[row].rules for row in rows], beams), strict=True)
            )
        return [brief.draft(found.get(row, ())) for row, brief in enumerate(briefs)]

    @cached_property
    def _steps(self) -> Any:
        return (AttentionSteps if self.settings.attends else BiLSTMSteps)(self.model)

    @cached_property
    def _encode_keywords(self) -> Any:
        encoder = part_of(self.model, "keyword_encoder")
        return encoder_function(encoder, encoder.input)
