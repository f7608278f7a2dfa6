"""A decoder that attends to an image's regions and to the keywords, and can copy any keyword word."""

from typing import Any, NamedTuple

import keras
from keras import ops

from retinacast.layers.base import Float32Layer, built, register

_UNKNOWN = 3  # The vocabulary's number for a word that it lacks.
_CUES = 6
_NEVER = -1e9
# The logit of a word outside the vocabulary, unless it is copied. Float32 would round away a copy from less.
UNWRITABLE = -100.0

Memory = dict[str, Any]


class Reading(NamedTuple):
    """After each word: the `logits` without copying, what copying adds to the word at each keyword place
    (batch, length, places), and the `attention` (batch, length, regions) if there are regions."""

    logits: Any
    boosts: Any
    attention: Any
    state: list | None


@register
class AttentionDecoder(Float32Layer):
    """An LSTM with attention (Luong, Pham and Manning, 2015) and a pointer (Gu et al., 2016).

    One softmax covers the vocabulary and the keywords' places, and a word's probability is the sum of its
    shares. Numbers from `vocabulary_size` on stand for keyword words that the vocabulary lacks.

    `sources` holds
        keyword_words  (batch, places): a start token, then the keywords' words, padded with 0
        required       (batch, places): 1 where the description must hold the word
        keywords       (batch, places, width): the keyword encoder's view of each word; optional
        image          (batch, width); optional
        regions        (batch, regions, width); optional
    and `words` (batch, length) -> logits (batch, length, vocabulary_size + max_places).

    Args:
        vocabulary_size: The words that it can write without copying.
        max_places: The longest `keyword_words`.
        width: Of word vectors and of the attention.
        units: Of the LSTM.
        dropout: On the LSTM's input and on the output. Half as many of its words are dropped whole.

    >>> sources = {"keyword_words": ops.array([[1, 21]]), "required": ops.array([[0.0, 1.0]])}
    >>> tuple(AttentionDecoder(20, 4, width=8, units=8)(sources, ops.array([[1, 5, 21]])).shape)
    (1, 3, 24)
    """

    def __init__(
        self,
        vocabulary_size: int,
        max_places: int,
        width: int,
        units: int,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.vocabulary_size, self.max_places = vocabulary_size, max_places
        self.width, self.units, layers, dtype = width, units, keras.layers, self.dtype
        self.drop = layers.Dropout(dropout, dtype=dtype)
        self.drop_words = layers.Dropout(dropout / 2, noise_shape=(None, None, 1), dtype=dtype)
        # An orthogonal start would take longer than all the rest of loading this layer.
        self.lstm = layers.LSTM(
            units, recurrent_initializer="glorot_uniform", return_sequences=True, dtype=dtype
        )
        self.keyword_norm = built(layers.LayerNormalization(dtype=dtype), width)
        self.output_norm = built(layers.LayerNormalization(dtype=dtype), width)

    def build(self, sources_shape: dict[str, tuple]) -> None:
        width, sees = self.width, "regions" in sources_shape

        def dense(inputs: int, outputs: int, activation: str | None = None) -> keras.layers.Dense:
            return built(keras.layers.Dense(outputs, activation, dtype=self.dtype), inputs)

        def vectors(count: int, name: str) -> keras.Variable:
            spread = keras.initializers.RandomNormal(stddev=0.5 * width**-0.5)
            return self.add_weight(shape=(count, width), initializer=spread, name=name)

        self.word_vectors = vectors(self.vocabulary_size, "word_vectors")
        self.place_vectors = vectors(self.max_places, "place_vectors")
        self.required_vector = vectors(1, "required_vector")
        self.word_bias = self.add_weight(shape=(self.vocabulary_size,), initializer="zeros", name="word_bias")
        self.to_context = dense((1 + ("image" in sources_shape)) * width, width, "tanh")
        self.lstm.build((None, None, 2 * width + 3))
        self.to_queries = dense(self.units + width, (1 + sees) * width + _CUES)
        self.to_output = dense(self.units + (2 + sees) * width + 3, width)
        self.to_pointer = dense(width, width + _CUES + 1)

    def call(self, sources: dict[str, Any], words: Any, training: bool = False) -> Any:
        logits, boosts, *_ = self.read(self.remember(sources), words, training=training)
        return logits + ops.matmul(boosts, ops.one_hot(sources["keyword_words"], logits.shape[-1]))

    def remember(self, sources: dict[str, Any]) -> Memory:
        """All that does not depend on the words written so far."""
        keyword_words = sources["keyword_words"]
        required = ops.cast(sources["required"], self.compute_dtype)
        keywords = self._embed(keyword_words) + sources.get("keywords", 0.0)
        # Padding may go on past the last place.
        places = ops.minimum(ops.arange(ops.shape(keyword_words)[1]), self.max_places - 1)
        marks = ops.take(ops.convert_to_tensor(self.place_vectors), places, axis=0)
        marks += required[..., None] * self.required_vector
        keywords = self.keyword_norm(keywords + marks * self.width**0.5)
        real = ops.cast(keyword_words > 0, keywords.dtype)[..., None]
        whole = [ops.sum(keywords * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1.0)]
        memory = {"keyword_words": keyword_words, "required": required, "keywords": keywords}
        if "image" in sources:
            whole.append(sources["image"])
        if "regions" in sources:
            memory["regions"] = sources["regions"]
        return memory | {"context": self.to_context(ops.concatenate(whole, axis=-1)[:, None])}

    def read(self, memory: Memory, words: Any, state: list | None = None, training: bool = False) -> Reading:
        """With a `state`, the LSTM's two and what has been written, it reads one word and gives the next."""
        keywords, keyword_words = memory["keywords"], memory["keyword_words"]
        copyable = (keyword_words > 1)[:, None]
        same = ops.logical_and(ops.equal(words[..., None], keyword_words[:, None]), copyable)
        same = ops.cast(same, keywords.dtype)  # (batch, length, places)
        written = ops.minimum(ops.cumsum(same, axis=1) + (state[2] if state else 0.0), 1.0)
        cues, progress = _copying_cues(same, written, memory["required"][:, None], copyable)

        copied = ops.matmul(same / ops.maximum(ops.sum(same, axis=-1, keepdims=True), 1.0), keywords)
        context = memory["context"] + ops.zeros_like(copied)
        latest = self.drop_words(self._embed(words) + copied, training=training)
        inputs = self.drop(ops.concatenate([latest, context], axis=-1), training=training)
        inputs = ops.concatenate([inputs, progress], axis=-1)
        if state:
            hidden, (_, cell) = self.lstm.cell(inputs[:, 0], state[:2])
            hidden, state = hidden[:, None], [hidden, cell, written]
        else:
            hidden = self.lstm(inputs)

        queries = self.to_queries(ops.concatenate([hidden, context], axis=-1))
        scores = self._scores(queries, keywords, cues)
        seen = [ops.matmul(ops.softmax(ops.where(keyword_words[:, None] > 0, scores, _NEVER)), keywords)]
        attention = None
        if "regions" in memory:
            attention = ops.softmax(self._scores(queries[..., -self.width :], memory["regions"]))
            seen.append(ops.matmul(attention, memory["regions"]))
        joined = self.drop(ops.concatenate([hidden, context, *seen], axis=-1), training=training)
        output = self.output_norm(self.to_output(ops.concatenate([joined, progress], axis=-1)))

        pointer = self.to_pointer(output)
        copying = ops.where(copyable, self._scores(pointer, keywords, cues) + pointer[..., -1:], _NEVER)
        return Reading(*self._logits(output, copying, keyword_words), attention, state)

    def _embed(self, words: Any) -> Any:
        known = ops.where(words < self.vocabulary_size, words, _UNKNOWN)
        return ops.take(ops.convert_to_tensor(self.word_vectors) * self.width**0.5, known, axis=0)

    def _scores(self, queries: Any, keys: Any, cues: Any = None) -> Any:
        """Scaled dot products (batch, length, keys), plus the cues as the query weighs them."""
        scores = ops.einsum("blw,bkw->blk", queries[..., : self.width], keys) / self.width**0.5
        if cues is None:
            return scores
        return scores + ops.sum(queries[:, :, None, self.width : self.width + _CUES] * cues, axis=-1)

    def _logits(self, output: Any, copying: Any, keyword_words: Any) -> tuple[Any, Any]:
        """With its boosts, a word's logit is log(exp(writing) + sum of exp(copying) over its places).

        Mixing the probabilities themselves would take ten more passes over the whole vocabulary.
        """
        vectors = ops.pad(self.word_vectors, [[0, self.max_places], [0, 0]])
        bias = ops.pad(self.word_bias, [[0, self.max_places]], constant_values=UNWRITABLE)
        writing = ops.einsum("blw,bpw->blp", output, ops.take(vectors, keyword_words, axis=0))
        writing += ops.take(bias, keyword_words, axis=0)[:, None]
        alike = ops.cast(ops.equal(keyword_words[:, :, None], keyword_words[:, None]), copying.dtype)
        highest = ops.stop_gradient(ops.max(copying, axis=-1, keepdims=True))
        copying = highest + ops.log(ops.matmul(ops.exp(copying - highest), alike) + 1e-20)
        boosts = ops.softplus(copying - writing) / ops.sum(alike, axis=-1)[:, None]
        logits = ops.matmul(ops.reshape(output, (-1, self.width)), ops.transpose(vectors)) + bias
        return ops.reshape(logits, (ops.shape(output)[0], -1, bias.shape[0])), boosts

    def compute_output_spec(self, sources: dict[str, Any], words: Any, training: bool = False) -> Any:
        return keras.KerasTensor((*words.shape, self.vocabulary_size + self.max_places), "float32")


def _copying_cues(same: Any, written: Any, required: Any, copyable: Any) -> tuple[Any, Any]:
    """What a pointer would need much text to learn for itself.

    For each place (batch, length, places, 6): it follows the latest word, is written, is required and still
    missing, and so on. For the LSTM (batch, length, 3): a phrase is under way, a required phrase is under
    way, a required word is missing.
    """

    def of_place_before(values: Any) -> Any:
        return ops.pad(values[..., :-1], [[0, 0], [0, 0], [1, 0]])

    follows, missing = ops.where(copyable, of_place_before(same), 0.0), required * (1 - written)
    opens = missing * (1 - of_place_before(required))
    going_on = follows * required
    cues = ops.stack([follows, written, missing, opens, going_on, follows * (1 - written)], axis=-1)
    return cues, ops.max(ops.stack([follows, going_on, missing], axis=-1), axis=2)
