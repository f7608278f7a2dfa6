"""All that a captioner knows of language apart from its weights, as its run folder keeps it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from retinacast.data.text.keywords import KeywordTokenizer
from retinacast.data.text.vocabulary import Vocabulary
from retinacast.settings import CaptionerSettings

_WORDS, _KEYWORDS, _PIECES = "vocabulary.json", "keywords.json", "keyword-tokens.json"


@dataclass(frozen=True)
class Lexicon:
    """`words` are those that the model can write, and `keywords` the words of its training keywords.

    `tokenizer` is None for a model without a keyword encoder.
    """

    words: Vocabulary
    keywords: Vocabulary
    tokenizer: KeywordTokenizer | None

    def to_files(self) -> dict[str, bytes]:
        files = {_WORDS: self.words.to_bytes(), _KEYWORDS: self.keywords.to_bytes()}
        if self.tokenizer is not None:
            pieces = self.tokenizer.pieces
            files[_PIECES] = pieces.to_bytes() if isinstance(pieces, Vocabulary) else pieces.to_str().encode()
        return files

    @classmethod
    def from_files(cls, path_of: Callable[[str], Path], settings: CaptionerSettings) -> Self:
        words, keywords = (Vocabulary.from_bytes(path_of(name).read_bytes()) for name in (_WORDS, _KEYWORDS))
        if settings.keyword_encoder == "none":
            return cls(words, keywords, None)
        saved = path_of(_PIECES).read_bytes()
        pieces = (
            Tokenizer.from_str(saved.decode()) if settings.pretrained_gpt2 else Vocabulary.from_bytes(saved)
        )
        return cls(words, keywords, KeywordTokenizer(pieces, settings.text, settings.max_keyword_tokens))
