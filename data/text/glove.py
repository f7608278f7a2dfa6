"""GloVe's word vectors (Pennington, Socher and Manning, 2014), from the text file that they come in."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from retinacast.data.text.words import Vocabulary
from retinacast.errors import InputError

WHERE_TO_GET = "Get glove.6B.zip from https://nlp.stanford.edu/projects/glove/ and unpack glove.6B.300d.txt"
# All of GloVe 6B. Later lines of the larger files would add gigabytes to a run.
_COMMON_LINES = 400_000


def read_glove(path: Path, needed: Container[str] = ()) -> tuple[Vocabulary, np.ndarray]:
    """The file's common lower-case words and any `needed` ones, with vectors (len(vocabulary), width).

    Words beyond the training keywords are kept because knowing them is GloVe's advantage over a bag of words.
    """
    vectors: dict[str, np.ndarray] = {}
    width = 0
    try:
        with path.open(encoding="utf-8-sig", newline="\n") as file:
            for number, line in enumerate(file, 1):
                fields = line.rstrip().split(" ")
                if fields == [""] or (number == 1 and len(fields) == 2 and "".join(fields).isdigit()):
                    continue  # a blank line, or the counts that word2vec's form of the file opens with
                width = width or len(fields) - 1
                vector = _vector(fields, width, f"{path}, line {number}")
                word = " ".join(fields[:-width])
                usable = word == word.lower() and word[:1].isalnum()
                if usable and (number <= _COMMON_LINES or word in needed):
                    vectors.setdefault(word, vector)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {WHERE_TO_GET}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not a text file of GloVe vectors. {WHERE_TO_GET}.") from None
    if not vectors:
        raise InputError(f"{path} holds no GloVe vectors. {WHERE_TO_GET}.")
    vocabulary = Vocabulary(vectors)
    special = np.zeros((len(vocabulary) - len(vectors), width), "float32")
    return vocabulary, np.concatenate([special, np.stack(list(vectors.values()))])


def _vector(fields: list[str], width: int, origin: str) -> np.ndarray:
    try:
        vector = np.array(fields[-width:], "float32")
    except ValueError:
        vector = None
    if vector is None or not 0 < width < len(fields) or not np.isfinite(vector).all():
        raise InputError(
            f"{origin}: expected a word and {width or 'some'} numbers, as in GloVe's text files."
        )
    return vector
