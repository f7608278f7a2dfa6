"""One step of training, on one device or shared among several."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from retinacast.settings import Settings

# The parts that hold nearly all the arithmetic. Times and attention masks need float32.
_HALVED = ("image_encoder", "gpt2")
_LARGE_GRAPH = 5000


def traced_step(
    model: keras.Model,
    loss: keras.losses.Loss,
    signature: tuple,
    settings: Settings,
    strategy: tf.distribute.Strategy,
) -> Any:
    """A graph from a batch (inputs, targets, weights) to its loss, its right answers and its targets.

    It is traced once, whatever the batches' shapes. Several devices give the gradient that one would.
    """
    replicas, weights = strategy.num_replicas_in_sync, model.trainable_weights

    def gradients_of(inputs: Any, targets: Any, shares: Any) -> tuple[Any, list[Any]]:
        with tf.GradientTape() as tape:
            outputs = model(inputs, training=True)
            total = (
                tf.reduce_sum(loss.call(targets, outputs) * shares)
                + tf.add_n([0.0, *model.losses]) / replicas
            )
        counted = tf.cast(shares > 0, "float32")
        right = counted * tf.cast(tf.equal(outputs >= 0.5, tf.cast(targets, "float32") >= 0.5), "float32")
        sums = tf.stack([total, tf.reduce_sum(right), tf.reduce_sum(counted)])
        return sums, tape.gradient(total, weights) if weights else []

    compiled = tf.function(gradients_of, jit_compile=True, autograph=False) if settings.xla else gradients_of

    def on_each_device(batch: tuple) -> Any:
        sums, gradients = compiled(*(_own_part(batch) if replicas > 1 else batch))
        if settings.clip_norm and weights:
            gradients = _clipped([tf.convert_to_tensor(each) for each in gradients], settings.clip_norm)
        if weights:
            model.optimizer.apply(gradients, weights)
        return sums

    def step(batch: tuple) -> Any:
        if replicas == 1:
            return on_each_device(batch)
        return strategy.reduce("sum", strategy.run(on_each_device, (batch,)), axis=None)

    with _half_precision(model if settings.mixed_precision else None):
        traced = tf.function(step, autograph=False).get_concrete_function(signature)
    if len(traced.graph.get_operations()) < _LARGE_GRAPH or tf.config.list_logical_devices("GPU"):
        return traced
    return _without_rewriting()(traced)


@contextmanager
def _without_rewriting() -> Iterator[None]:
    """On a CPU, TensorFlow's graph optimiser takes many seconds over a large step, and gains nothing."""
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def _own_part(batch: tuple) -> tuple:
    """This device's examples. If too few go round, each takes all, at a fraction of the weight."""
    replica, size = tf.distribute.get_replica_context(), tf.shape(batch[1])[0]
    index, count = replica.replica_id_in_sync_group, replica.num_replicas_in_sync
    enough = size >= count
    start, stop = (
        tf.where(enough, size * index // count, 0),
        tf.where(enough, size * (index + 1) // count, size),
    )
    inputs, targets, shares = tf.nest.map_structure(lambda values: values[start:stop], batch)
    return inputs, targets, shares * tf.where(enough, 1.0, 1 / count)


def _clipped(gradients: list[Any], most: float) -> list[Any]:
    """Limit the norm of the devices' summed gradient. The optimiser would limit each one's before summing."""
    replica = tf.distribute.get_replica_context()
    summed = replica.all_reduce("sum", gradients) if replica.num_replicas_in_sync > 1 else gradients
    scale = most / tf.maximum(tf.linalg.global_norm(summed), most)
    return [gradient * scale for gradient in gradients]


@contextmanager
def _half_precision(model: keras.Model | None) -> Iterator[None]:
    """Compute in bfloat16 within the block. The weights, validation and the saved model stay float32."""

    def within(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
        return layer._flatten_layers()  # Keras has no public way to reach a custom layer's parts.

    parts = [layer for layer in within(model) if layer.name in _HALVED] if model else []
    layers = [layer for part in parts for layer in within(part)]
    for layer in layers:
        layer.dtype_policy = "mixed_bfloat16"
    try:
        yield
    finally:
        for layer in layers:
            layer.dtype_policy = "float32"
