"""A split as the attention decoder is taught with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from retinacast.captioning.keywords import KeywordReader
from retinacast.data.caption_examples import CaptionExamples
from retinacast.data.copying_examples import CopyingExamples
from retinacast.data.records import CaptionExample
from retinacast.data.text.borrowing import borrowings
from retinacast.data.text.copying import KeywordLine
from retinacast.data.text.descriptions import description_words
from retinacast.data.text.phrases import held_word_for_word

# With one choice of borrowed keywords for a description, the model would learn the pair by heart.
_BORROWINGS = 3


def copying_examples(
    plain: CaptionExamples, part: Sequence[CaptionExample], reader: KeywordReader, training: bool
) -> CopyingExamples:
    """A keyword is marked as required only where the description does hold it, so the mark means that."""
    settings, tokenizer = reader.settings, reader.lexicon.tokenizer
    words = [description_words(example, settings) for example in part]
    texts = [its[: settings.max_words] for its in words]
    lines = []
    for example, text in zip(part, texts, strict=True):
        line = reader.line(example.keywords)
        lines.append(KeywordLine.of(line.phrases, held_word_for_word(text, line.required), tokenizer))
    examples = CopyingExamples(**vars(plain), words=words, lexicon=reader.lexicon, lines=lines)
    if not training or tokenizer is None:
        return examples

    rng = np.random.default_rng(settings.seed)
    borrowed = [
        [
            (KeywordLine.of(keywords, required, tokenizer), [*shorter, *whole[len(text) :]])
            for keywords, required, shorter in islice(borrowings(text, line.phrases, rng), _BORROWINGS)
        ]
        for whole, text, line in zip(words, texts, lines, strict=True)
    ]
    rows = Counter(
        word
        for text, line in zip(texts, lines, strict=True)
        for word in {*map(str.lower, text), *line.places}
    )
    return replace(
        examples,
        borrowed=borrowed,
        borrow_keywords=settings.borrow_keywords,
        rarity={word: 2 / (2 + count) for word, count in rows.items()},
        hide_tokens=not settings.pretrained_gpt2 and settings.keyword_encoder != "glove",
    )
