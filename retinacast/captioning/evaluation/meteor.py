"""The two METEORs, which differ: version 1.5 needs Java, and the 2005 formula needs WordNet."""

import atexit
import contextlib
import functools
import importlib.resources
import io
import os
import shutil
import subprocess
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nltk
import numpy as np
from nltk.corpus.reader.wordnet import WordNetCorpusReader
from nltk.translate.meteor_score import meteor_score

from retinacast.reporting.bootstrap import Resampling

Pair = tuple[str, tuple[str, ...]]  # A normalised caption and its references.

_GET_JAVA = "METEOR 1.5 needs Java on the PATH (Debian: apt install default-jre-headless)"
_GET_WORDNET = (
    "The 2005 METEOR needs WordNet (python -m nltk.downloader wordnet omw-1.4, or on Debian: "
    "apt install wordnet-base)"
)


class MeteorUnavailableError(RuntimeError):
    """The message says what to install."""


def meteor_15(pairs: Sequence[Pair], resampling: Resampling) -> np.ndarray:
    """Corpus METEOR 1.5 of each resample. Java starts once for each Python process, and stays."""
    java = shutil.which("java")
    if java is None:
        raise MeteorUnavailableError(_GET_JAVA)
    process = _start_java(java)
    try:
        counts = {pair: _alignment_counts(process, *pair) for pair in dict.fromkeys(pairs)}
        totals = resampling.totals(np.array([counts[pair] for pair in pairs]))
        # Each resample goes in as one long segment. The last answer pools them all, and is of no use.
        segments = [" ".join(f"{count:.0f}" for count in total) for total in totals]
        return np.array(_ask(process, ["EVAL", *segments], len(segments) + 1)[:-1], dtype=float)
    except BaseException as error:  # After an interruption too, answers would be left in the pipe.
        _stop(process)
        _start_java.cache_clear()
        if isinstance(error, OSError | ValueError | IndexError):
            raise MeteorUnavailableError(f"{_GET_JAVA} and 2 GB of memory, but {java} stopped") from error
        raise


def _alignment_counts(process: subprocess.Popen, caption: str, references: Sequence[str]) -> np.ndarray:
    # METEOR's parser loses an empty field. A full stop matches nothing in normalised text.
    (answer,) = _ask(process, ["SCORE", *references, caption or "."], 1)
    counts = np.array(answer.split(), dtype=float)
    # Word counts come first, and chunks and matched words last. A perfect match adds no chunk to a corpus.
    if counts[-3] == 1 and np.array_equal(counts[:2], counts[-2:]):
        counts[-3] = 0
    return counts


def _ask(process: subprocess.Popen, fields: Sequence[str], answers: int) -> list[str]:
    assert process.stdin and process.stdout
    process.stdin.write(" ||| ".join(fields) + "\n")
    process.stdin.flush()
    return [process.stdout.readline() for _ in range(answers)]


@functools.cache
def _start_java(java: str) -> subprocess.Popen:
    # pycocoevalcap's own wrapper gives no counts to resample, and deadlocks at exit once Java has failed.
    jar = Path(str(importlib.resources.files("pycocoevalcap.meteor") / "meteor-1.5.jar"))
    machine = [
        "-Xmx2G",
        "-XX:+UseSerialGC",
        "-Duser.language=en",
        "-Duser.country=US",
        "-Dfile.encoding=UTF-8",
    ]
    try:
        process = subprocess.Popen(
            [java, *machine, "-jar", jar.name, "-", "-", "-stdio", "-l", "en", "-norm"],
            cwd=jar.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
    except OSError as error:
        raise MeteorUnavailableError(f"{_GET_JAVA}, but {java} did not start") from error
    atexit.register(_stop, process)
    return process


def _stop(process: subprocess.Popen) -> None:
    with contextlib.suppress(OSError), process:
        process.kill()


def meteor_2005(pairs: Sequence[Pair], resampling: Resampling) -> np.ndarray:
    """The mean of Eq. 15 over the captions of each resample, by NLTK."""
    wordnet = _wordnet(_system_folder())
    scores = {
        (caption, references): meteor_score([r.split() for r in references], caption.split(), wordnet=wordnet)
        for caption, references in dict.fromkeys(pairs)
    }
    return resampling.means(np.array([scores[pair] for pair in pairs]))


def has_wordnet() -> bool:
    try:
        _wordnet(_system_folder())
    except MeteorUnavailableError:
        return False
    return True


def _system_folder() -> Path:
    return Path(os.environ.get("WNSEARCHDIR") or "/usr/share/wordnet")


class _SystemWordNet(WordNetCorpusReader):
    """WordNet as Debian ships it: without the names of its 45 source files, which synonyms don't need."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{number} file{number} 0\n" for number in range(45)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        """Only other languages need the map to NLTK's own copy."""


@functools.cache
def _wordnet(system_folder: Path) -> Any:
    with contextlib.suppress(LookupError):
        nltk.corpus.wordnet.ensure_loaded()
        return nltk.corpus.wordnet
    if not (system_folder / "index.noun").is_file():
        raise MeteorUnavailableError(_GET_WORDNET)
    nltk.data.path.append(str(system_folder))  # NLTK reads corpora only from folders listed there.
    with warnings.catch_warnings(action="ignore"):
        return _SystemWordNet(str(system_folder), None)
