"""Computing in bfloat16 with a model that stays float32."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from retinacast.layers.base import all_layers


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


def through_bfloat16(layer: keras.layers.Layer) -> Callable[..., Any]:
    """`layer` as a function that computes in bfloat16, and gives float32."""

    def call(inputs: Any, training: bool = False) -> Any:
        with in_bfloat16([layer]):
            return keras.ops.cast(layer(inputs, training=training), "float32")

    return call
