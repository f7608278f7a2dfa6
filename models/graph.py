"""Inference as a TensorFlow graph that is traced once, whatever the sizes of its batches."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf


def graph_function(
    layer: Callable[..., Any], inputs: tuple | Mapping[str, Any]
) -> Callable[[Any], np.ndarray]:
    """`layer` as a function of NumPy arrays. `inputs` is one float shape, or a model's named inputs."""
    signature = tf.TensorSpec(inputs) if isinstance(inputs, tuple) else input_specs(inputs)
    traced = tf.function(lambda x: layer(x, training=False), input_signature=[signature], autograph=False)
    return lambda x: traced(tf.nest.map_structure(lambda v, s: tf.cast(v, s.dtype), x, signature)).numpy()


def at_least_two(images: np.ndarray) -> np.ndarray:
    """Repeat a lone image: oneDNN convolves a batch of one a hundred times slower than a batch of two."""
    return np.repeat(images, 2, axis=0) if len(images) == 1 else images


def input_specs(inputs: Mapping[str, Any]) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
