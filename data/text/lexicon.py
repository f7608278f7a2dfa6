"""All that a captioner knows of language apart from its weights, as its run folder keeps it."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from retinacast.data.text.keywords import KeywordTokenizer
from retinacast.data.text.usage import Usage
from retinacast.data.text.vocabulary import Vocabulary
from retinacast.settings import CaptionerSettings

_WORDS, _KEYWORDS, _PIECES = "vocabulary.json", "keywords.json", "keyword-tokens.json"
_USAGE = "word-usage.json"


@dataclass(frozen=True)
class Lexicon:
    """`words` are those that the model can write, and `keywords` the words of its training keywords.

    `tokenizer` is None for a model without a keyword encoder, and `usage` for a run of release 0.1.
    """

    words: Vocabulary
    keywords: Vocabulary
    tokenizer: KeywordTokenizer | None
    usage: Usage | None = None

    @classmethod
    def of(
        cls,
        words: Vocabulary,
        keywords: Vocabulary,
        pieces: Tokenizer | Vocabulary | None,
        usage: Usage | None,
        settings: CaptionerSettings,
    ) -> Self:
        if pieces is None:
            return cls(words, keywords, None, usage)
        common = keywords if settings.min_keyword_count > 1 else None
        tokenizer = KeywordTokenizer(pieces, settings.text, settings.max_keyword_tokens, common)
        return cls(words, keywords, tokenizer, usage)

    def to_files(self) -> dict[str, bytes]:
        files = {_WORDS: self.words.to_bytes(), _KEYWORDS: self.keywords.to_bytes()}
        if self.tokenizer is not None:
            pieces = self.tokenizer.pieces
            files[_PIECES] = pieces.to_bytes() if isinstance(pieces, Vocabulary) else pieces.to_str().encode()
        if self.usage is not None:
            files[_USAGE] = self.usage.model_dump_json().encode()
        return files

    @classmethod
    def from_files(
        cls, path_of: Callable[[str], Path], settings: CaptionerSettings, names: Container[str] = ()
    ) -> Self:
        """`names` are those of the run's files."""
        words, keywords = (Vocabulary.from_bytes(path_of(name).read_bytes()) for name in (_WORDS, _KEYWORDS))
        usage = Usage.model_validate_json(path_of(_USAGE).read_bytes()) if _USAGE in names else None
        pieces: Tokenizer | Vocabulary | None = None
        if settings.pretrained_gpt2:
            pieces = Tokenizer.from_str(path_of(_PIECES).read_bytes().decode())
        elif settings.keyword_encoder != "none":
            pieces = Vocabulary.from_bytes(path_of(_PIECES).read_bytes())
        return cls.of(words, keywords, pieces, usage, settings)
