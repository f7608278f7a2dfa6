"""Beam search over many captions at once, consensus, and each of the decoders one word at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from retinacast.layers.attention_decoder import UNWRITABLE

# (latest words (rows,), state) -> (log-probabilities of the next word (rows, vocabulary), next state).
# A state is a list of arrays, each with a row for every live beam.
Step = Callable[[np.ndarray, list[np.ndarray]], tuple[np.ndarray, list[np.ndarray]]]
Words = tuple[int, ...]

# A caption this likely is the model's answer, and needs no longer rivals.
SURE = np.log(0.1)
# While longer captions are sought, a word this far behind the best is not tried, or beams would run on.
_FAR_BEHIND = np.log(0.02)
_NEARLY_CERTAIN = np.log(0.9)
# The power of its probability by which a candidate's agreement is multiplied. At 0, drafts ramble.
_CAUTION = 0.03
_LONGEST_RUN, _LENGTH_SPREAD_WORDS = 4, 6


class Hypothesis(NamedTuple):
    """`words` has no start or end token. `log_probability` includes the end token's, if `ended`."""

    words: Words
    log_probability: float
    ended: bool


class Rules(NamedTuple):
    """One caption's rules, in word numbers.

    Each phrase in `required` is written whole, first or after a word in `openers`. A word in `reserved`
    stands only in such a phrase.
    """

    required: tuple[Words, ...] = ()
    openers: Collection[int] = ()
    reserved: Sequence[int] = ()


class _Beam(NamedTuple):
    """It continues row `parent` of the last step. `rest` is what remains of the phrase that it is writing."""

    caption: int
    parent: int
    words: Words
    score: float
    missing: tuple[Words, ...]
    rest: Words = ()

    @property
    def words_missing(self) -> int:
        return len(self.rest) + sum(map(len, self.missing))


def beam_search(
    step: Step,
    state: list[np.ndarray],
    rules: Sequence[Rules] | None = None,
    *,
    start: int,
    end: int,
    beams: int,
    max_words: int,
    banned: Sequence[int] = (),
    only_if_likely: Sequence[int] = (),
    no_repeat_words: int = 0,
    enough_words: int = 0,
) -> list[list[Hypothesis]]:
    """For each row of `state`, the captions that ended, the likeliest first; or else the best unfinished one.

    A caption's score is the sum of its words' log-probabilities. One beam is greedy search. Beams compete
    only with those that lack as many required words (Hokamp and Liu, 2017), so a phrase can wait.

    Unless a caption is `SURE`, the search goes on to `enough_words`, so that `by_consensus` has a choice.

    A caption has at least one word, no `banned` word, a word of `only_if_likely` only at a probability over
    0.9, and no run of `no_repeat_words` words twice.
    """
    rules = rules or [Rules()] * len(state[0])
    found: list[list[Hypothesis]] = [[] for _ in rules]
    likeliest = [-np.inf] * len(rules)
    live = [_Beam(caption, caption, (), 0.0, each.required) for caption, each in enumerate(rules)]

    for length in range(max_words + 1):
        latest = np.array([beam.words[-1] if beam.words else start for beam in live])
        log_probabilities, state = step(latest, state)
        allowed = np.array(log_probabilities)
        allowed[:, list(banned)] = -np.inf
        for word in only_if_likely:
            allowed[allowed[:, word] < _NEARLY_CERTAIN, word] = -np.inf
        if 0 < no_repeat_words <= length:
            _forbid_repeats(allowed, np.array([beam.words for beam in live]), no_repeat_words)
        for row, beam in enumerate(live):
            if reserved := rules[beam.caption].reserved:
                allowed[row, reserved] = -np.inf
            if beam.missing or not length:
                allowed[row, end] = -np.inf
        width = min(beams, allowed.shape[1])
        best_words = np.argpartition(allowed, -width, axis=1)[:, -width:]
        chances = np.take_along_axis(allowed, best_words, axis=1)
        worth_trying = chances > (
            chances.max(axis=1, keepdims=True) + _FAR_BEHIND if enough_words else -np.inf
        )

        options = [
            option
            for row, beam in enumerate(live)
            for option in _continuations(
                beam, row, best_words[row, worth_trying[row]].tolist(), log_probabilities[row], rules
            )
        ]
        going, taken = [], Counter[tuple[int, int]]()
        for beam in sorted(options, key=lambda beam: -beam.score):
            group, caption = (beam.caption, beam.words_missing), beam.caption
            taken[group] += 1
            if taken[group] > beams:
                continue
            if beam.words[-1] == end:
                found[caption].append(Hypothesis(beam.words[:-1], beam.score, True))
                likeliest[caption] = max(likeliest[caption], beam.score)
            elif length < max_words and (
                beam.score > likeliest[caption] or (length < enough_words and likeliest[caption] <= SURE)
            ):
                going.append(beam)

        unfinished = {beam.caption for beam in going}
        for beam in sorted(live, key=lambda beam: (beam.words_missing, -beam.score)):
            if beam.caption not in unfinished and not found[beam.caption]:
                found[beam.caption].append(Hypothesis(beam.words, beam.score, False))
        if not (live := going):
            break
        parents = [beam.parent for beam in live]
        state = [part[parents] for part in state]

    return [sorted(each, key=lambda caption: -caption.log_probability) for each in found]


def _continuations(
    beam: _Beam, row: int, best_words: list[int], log_probabilities: np.ndarray, rules: Sequence[Rules]
) -> Iterator[_Beam]:
    def followed_by(words: Words, missing: tuple[Words, ...]) -> _Beam:
        score = beam.score + float(log_probabilities[words[0]])
        return _Beam(beam.caption, row, (*beam.words, words[0]), score, missing, words[1:])

    if beam.rest:
        yield followed_by(beam.rest, beam.missing)
        return
    for word in best_words:
        yield followed_by((word,), beam.missing)
    if not beam.words or beam.words[-1] in rules[beam.caption].openers:
        for number, phrase in enumerate(beam.missing):
            yield followed_by(phrase, beam.missing[:number] + beam.missing[number + 1 :])


def _forbid_repeats(log_probabilities: np.ndarray, prefixes: np.ndarray, run: int) -> None:
    runs = np.lib.stride_tricks.sliding_window_view(prefixes, run, axis=1)  # (rows, places, run)
    row, place = np.nonzero((runs[:, :, :-1] == prefixes[:, None, 1 - run :]).all(axis=2))
    log_probabilities[row, runs[row, place, -1]] = -np.inf


def sample_captions(
    step: Step, state: list[np.ndarray], *, start: int, end: int, samples: int, max_words: int
) -> list[list[Words]]:
    """Captions drawn from the model, for each row of `state`.

    All rows use the same random numbers, so a row's captions do not depend on its place in a table. At each
    word those numbers are evenly spread, so few samples follow the probabilities closely.
    """
    count, rng = len(state[0]), np.random.default_rng(0)
    words = np.full((count * samples, max_words + 1), end)
    live = np.arange(count * samples)
    latest, state = np.full(len(live), start), [np.repeat(part, samples, axis=0) for part in state]
    for length in range(max_words):
        if not len(live):
            break
        log_probabilities, state = step(latest, state)
        below = np.exp(log_probabilities).cumsum(axis=1)
        draws = ((rng.permutation(samples) + rng.random()) / samples)[live % samples] * below[:, -1]
        words[live, length] = latest = (below < draws[:, None].astype(below.dtype)).sum(axis=1)
        going = latest != end
        live, latest, state = live[going], latest[going], [part[going] for part in state]
    captions = [tuple(row[: row.index(end)]) for row in words.tolist()]
    return [captions[first : first + samples] for first in range(0, len(captions), samples)]


def by_consensus(
    candidates: Sequence[Hypothesis], samples: Sequence[Words], rarity: np.ndarray
) -> list[Hypothesis]:
    """Those first that agree most with the model's own samples: minimum Bayes risk decoding.

    It is for a model that finds no caption likely, since its likeliest is then merely the shortest.
    """
    words, log_probabilities, _ = zip(*candidates, strict=True)
    scores = agreement(words, samples, rarity) * np.exp(_CAUTION * np.array(log_probabilities))
    return [candidates[number] for number in np.argsort(-scores, kind="stable")]


def agreement(candidates: Sequence[Words], samples: Sequence[Words], rarity: np.ndarray) -> np.ndarray:
    """Each candidate's mean likeness to the samples, from 0 to 1, by the formula of CIDEr-D.

    `rarity` has each word's inverse document frequency, and NaN for punctuation. A run of words is taken to
    be as rare as its words would make it by chance, and no rarer than the rarest word.
    """
    texts = [[word for word in text if rarity[word] >= 0] for text in (*candidates, *samples)]
    lengths = np.array([len(text) for text in texts])
    words = np.array([word for text in texts for word in text], int)
    text_of, count = np.repeat(np.arange(len(texts)), lengths), len(candidates)
    likeness = np.zeros((count, len(samples)))
    for length in range(1, min(_LONGEST_RUN, len(words)) + 1):
        runs = np.lib.stride_tricks.sliding_window_view(words, length)
        within = text_of[: len(runs)] == text_of[length - 1 :]
        keys = runs[within] @ len(rarity) ** np.arange(length)
        distinct, kind = np.unique(keys, return_inverse=True)
        vectors = np.zeros((len(texts), len(distinct)), "float32")
        weights = rarity[runs[within]].sum(axis=1).clip(max=np.nanmax(rarity))
        vectors[text_of[: len(runs)][within], kind] = weights
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        likeness += vectors[:count] @ vectors[count:].T / _LONGEST_RUN
    gaps = lengths[:count, None] - lengths[count:]
    return (likeness * np.exp(-0.5 * (gaps / _LENGTH_SPREAD_WORDS) ** 2)).mean(axis=1)


class BiLSTMSteps:
    """The image and keywords are fused and projected in `start`, once for all words and beams."""

    def __init__(self, captioner: keras.Model) -> None:
        self._fusion = captioner.get_layer("fusion")
        self._decoder = captioner.get_layer("decoder")
        self._next_word = captioner.get_layer("next_word")
        # With the other sizes left open, one trace serves all batches and prefixes.
        example = self._decoder.start(ops.zeros((1, self._fusion.output.shape[-1])))
        state = [tf.TensorSpec((*[None] * (part.ndim - 1), part.shape[-1])) for part in example]
        self._traced = tf.function(
            self._advance, input_signature=[tf.TensorSpec((None,), tf.int32), state], autograph=False
        )

    def start(self, features: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The first state, from "image_features" and "keyword_features", as far as the model has them."""
        context = self._fusion({name: ops.convert_to_tensor(value) for name, value in features.items()})
        return [part.numpy() for part in self._decoder.start(context)]

    def __call__(self, words: np.ndarray, state: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        log_probabilities, state = self._traced(words.astype("int32"), state)
        return np.asarray(log_probabilities), [np.asarray(part) for part in state]

    def _advance(self, words: Any, state: list) -> tuple[Any, list]:
        output, state = self._decoder.advance(words, state)
        return ops.log_softmax(self._next_word(output)), state


class AttentionSteps:
    """The same for the attention decoder. A beam's state names its row of the memory that `start` made."""

    def __init__(self, captioner: keras.Model) -> None:
        self._fusion = captioner.get_layer("fusion")
        self._decoder = captioner.get_layer("decoder")
        self._memory: dict[str, Any] = {}
        numbers, lstm = tf.TensorSpec((None,), tf.int32), tf.TensorSpec((None, self._decoder.units))
        vectors = ("keywords", "context", *{"regions"} & self._fusion.output.keys())
        memory = dict.fromkeys(vectors, tf.TensorSpec((None, None, self._decoder.width)))
        memory |= {
            "keyword_words": tf.TensorSpec((None, None), tf.int32),
            "required": tf.TensorSpec((None, None)),
        }
        state = [numbers, lstm, lstm, tf.TensorSpec((None, 1, None))]
        self._traced = tf.function(self._advance, input_signature=[numbers, state, memory], autograph=False)

    def start(self, features: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The first state, from the inputs of the model's "fusion"."""
        self._memory = self._remember(features)
        count, places = self._memory["keyword_words"].shape
        lstm = np.zeros((count, self._decoder.units), "float32")
        return [np.arange(count, dtype="int32"), lstm, lstm, np.zeros((count, 1, places), "float32")]

    def __call__(self, words: np.ndarray, state: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        log_probabilities, state = self._traced(words.astype("int32"), state, self._memory)
        return np.asarray(log_probabilities), [np.asarray(part) for part in state]

    def attention(self, features: dict[str, np.ndarray], words: np.ndarray) -> np.ndarray:
        """Where the decoder looks after each of `words` (batch, length): (batch, length, regions)."""
        return np.asarray(
            self._decoder.read(self._remember(features), ops.convert_to_tensor(words)).attention
        )

    def _remember(self, features: dict[str, np.ndarray]) -> dict[str, Any]:
        inputs = {name: ops.convert_to_tensor(features[name]) for name in self._fusion.input}
        return self._decoder.remember(self._fusion(inputs))

    def _advance(self, words: Any, state: list, memory: dict[str, Any]) -> tuple[Any, list]:
        rows, *state = state
        memory = {name: tf.gather(part, rows) for name, part in memory.items()}
        logits, boosts, _, state = self._decoder.read(memory, words[:, None], state)
        copied = memory["keyword_words"]
        places = tf.stack([tf.range(tf.shape(copied)[0])[:, None] + 0 * copied, copied], axis=-1)
        logits = tf.tensor_scatter_nd_add(logits[:, 0], places, boosts[:, 0])
        return tf.nn.log_softmax(tf.where(logits > UNWRITABLE, logits, -np.inf)), [rows, *state]
