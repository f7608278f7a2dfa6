"""Keras's training step as one graph for batches of every shape, on one device or shared among several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from retinacast.errors import InputError
from retinacast.layers.base import all_layers
from retinacast.models.graph import graph_function
from retinacast.models.precision import in_bfloat16
from retinacast.settings import Settings
from retinacast.training.devices import strategy_for

# The parts that hold nearly all the arithmetic. Times and attention masks need float32.
_MIXED_PRECISION_PARTS = ("image_encoder", "gpt2")
_LARGE_GRAPH = 5000
_SEEDS_APART = 1_000_003


class TracedOnce(keras.Model):
    """`model`, to be compiled with `run_eagerly=True`, since it makes its own graphs.

    Left to itself, Keras traces a model again for each new pattern of batch shapes, and one trace can take
    as long as a small training. `twins` share the model's weights, and serve batches with other inputs.
    """

    def __init__(self, model: keras.Model, settings: Settings, twins: Sequence[keras.Model] = ()) -> None:
        super().__init__()
        self.inner, self.settings, self.built = model, settings, True
        self.graphs = {" ".join(sorted(m.input)): graph_function(m, m.input) for m in (*twins, model)}
        self.step: Any = None

    def call(self, inputs: dict[str, Any], training: bool = False) -> Any:
        if training:
            return self.inner(inputs, training=True)
        return tf.convert_to_tensor(self.graphs[" ".join(sorted(inputs))](inputs))

    def train_step(self, data: tuple) -> dict[str, Any]:
        self.step = self.step or self._traced(data)
        try:
            return self.step(data)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if not self.settings.xla:
                raise
            raise InputError(
                f"XLA can't compile the training step of this {self.settings.model}, so train it without the "
                f"setting xla. TensorFlow says: {error.message.strip().splitlines()[0][:120]}"
            ) from None

    def _traced(self, data: tuple) -> Any:
        inputs = {name: tf.TensorSpec(self.inner.input[name].shape, x.dtype) for name, x in data[0].items()}
        signature = (inputs, *(tf.TensorSpec([None] * x.ndim, x.dtype) for x in data[1:]))
        step = super().train_step
        if not self.trainable_weights:
            step = self._scoring_step
        elif strategy_for(self.settings).num_replicas_in_sync > 1:
            step = self._shared_step
        parts = [layer for layer in all_layers(self.inner) if layer.name in _MIXED_PRECISION_PARTS]
        with in_bfloat16(parts if self.settings.trains_in_bfloat16 else ()):
            function = tf.function(step, autograph=False, jit_compile=self.settings.xla)
            traced = function.get_concrete_function(signature)
        if len(traced.graph.get_operations()) < _LARGE_GRAPH or tf.config.list_logical_devices("GPU"):
            return traced
        return _without_rewriting()(traced)

    def _scoring_step(self, data: tuple) -> dict[str, Any]:
        """For a fixed rule, which has nothing to learn."""
        outputs = self(data[0], training=True)
        return self._logs(data, outputs, self.loss(data[1], outputs, data[2]))

    def _shared_step(self, data: tuple) -> dict[str, Any]:
        """Each device takes some rows, and together they give the gradient that one device would.

        Under a strategy, stock `fit` miscounts an uneven batch, and on several machines it fails.
        """
        strategy, weights = strategy_for(self.settings), self.trainable_weights
        devices = strategy.num_replicas_in_sync

        def on_each_device(data: tuple) -> tuple:
            index, size = tf.distribute.get_replica_context().replica_id_in_sync_group, tf.shape(data[1])[0]
            enough = size >= devices  # If too few rows go round, each device takes all.
            start = tf.where(enough, size * index // devices, 0)
            stop = tf.where(enough, size * (index + 1) // devices, size)
            copies = tf.where(enough, 1.0, float(devices))
            inputs, targets, sample_weight = tf.nest.map_structure(lambda values: values[start:stop], data)
            with _own_random_numbers(self.inner, index), tf.GradientTape() as tape:
                outputs = self(inputs, training=True)
                # Keras has divided this loss by the number of devices.
                share = devices * tf.cast((stop - start) / size, "float32") / copies
                loss = share * self.loss(targets, outputs, sample_weight)
                loss += tf.add_n([0.0, *self.losses]) / devices
            self.optimizer.apply(_clipped(tape.gradient(loss, weights), self.settings.clip_norm), weights)
            margins = [(start, size - stop), *[(0, 0)] * (outputs.shape.rank - 1)]
            return tf.pad(outputs, margins) / copies, loss

        with strategy.scope():
            totals = [
                strategy.reduce("sum", part, axis=None) for part in strategy.run(on_each_device, (data,))
            ]
        return self._logs(data, *totals)

    def _logs(self, data: tuple, outputs: Any, loss: Any) -> dict[str, Any]:
        inputs, targets, sample_weight = data
        (mean_loss,) = (metric for metric in self.metrics if metric.name == "loss")
        mean_loss.update_state(loss, tf.shape(targets)[0])
        return self.compute_metrics(inputs, targets, outputs, sample_weight)


@contextmanager
def _own_random_numbers(model: keras.Model, device: Any) -> Iterator[None]:
    """Move this device's seeds, or all would draw one dropout mask. They move back: one copy is saved."""
    states = [variable for variable in model.variables if variable.name == "seed_generator_state"]
    shift = tf.cast(device, "int64") * tf.constant([_SEEDS_APART, 0], "int64")
    for state in states:
        state.assign_add(shift)
    yield
    for state in states:
        state.assign_sub(shift)


def _clipped(gradients: list[Any], most: float) -> list[Any]:
    """Limit the norm of the devices' summed gradient. The optimiser would limit each one's before summing."""
    if not most:
        return gradients
    gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
    summed = tf.distribute.get_replica_context().all_reduce("sum", gradients)
    scale = most / tf.maximum(tf.linalg.global_norm(summed), most)
    return [gradient * scale for gradient in gradients]


@contextmanager
def _without_rewriting() -> Iterator[None]:
    """On a CPU, TensorFlow's graph optimiser takes many seconds over a large step, and gains nothing."""
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})
