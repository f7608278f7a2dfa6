"""Inference as a TensorFlow graph that is traced once, whatever the sizes of its batches; and bfloat16."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from retinacast.layers.base import all_layers


def graph_function(
    layer: Callable[..., Any], inputs: tuple | Mapping[str, Any]
) -> Callable[[Any], np.ndarray]:
    """`layer` as a function of NumPy arrays. `inputs` is one float shape, or a model's named inputs."""
    signature = input_specs(inputs)
    traced = tf.function(lambda x: layer(x, training=False), input_signature=[signature], autograph=False)
    return lambda x: traced(_cast(x, signature)).numpy()


def encoder_function(
    layer: Callable[..., Any], inputs: tuple | Mapping[str, Any]
) -> Callable[[Any], np.ndarray]:
    """`graph_function`, but a first call on one or two items is eager: it may well be the only call."""
    traced, calls = graph_function(layer, inputs), count()

    def encode(values: Any) -> np.ndarray:
        if next(calls) or len(tf.nest.flatten(values)[0]) > 2:
            return traced(values)
        with warnings.catch_warnings():  # Keras takes attention over a single token for a mistake.
            warnings.filterwarnings("ignore", "You are using a softmax over axis")
            return layer(_cast(values, input_specs(inputs)), training=False).numpy()

    return encode


def _cast(values: Any, signature: Any) -> Any:
    return tf.nest.map_structure(lambda value, spec: tf.cast(value, spec.dtype), values, signature)


def at_least_two(images: np.ndarray) -> np.ndarray:
    """Repeat a lone image: oneDNN convolves a batch of one a hundred times slower than a batch of two."""
    return np.repeat(images, 2, axis=0) if len(images) == 1 else images


def input_specs(inputs: tuple | Mapping[str, Any]) -> Any:
    if isinstance(inputs, tuple):
        return tf.TensorSpec(inputs)
    return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in inputs.items()}


@contextmanager
def in_bfloat16(parts: Iterable[keras.layers.Layer]) -> Iterator[None]:
    """What is run or traced in the block uses mixed precision in these parts. Their weights are untouched."""
    before = {layer: layer.dtype_policy for part in parts for layer in all_layers(part)}
    for layer in before:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer, policy in before.items():
            layer.dtype_policy = policy
