"""A training step that several devices share, and that gives what one device would.

Under a strategy, Keras's own step miscounts an uneven batch, and on several machines it fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from retinacast.backend import keras, tf
from retinacast.models.base import SequenceModel

_SEEDS_APART = 1_000_003


class DataParallel(SequenceModel):
    """The layers of `model`, which was built in the scope of `strategy`. Make and compile this outside it.

    Each device takes some rows of every batch. Each machine validates by itself.
    """

    def __init__(self, model: keras.Model, strategy: tf.distribute.Strategy, clip_norm: float) -> None:
        super().__init__(model.input, model.output)
        self.strategy, self.clip_norm = strategy, clip_norm

    def make_train_function(self, force: bool = False) -> None:
        """Keras would call the step under the default strategy, from which no other can be entered."""
        self.train_function = tf.function(lambda batches: self.train_step(next(batches)), autograph=False)

    def make_test_function(self, force: bool = False) -> None:
        if force or self.test_function is None:
            self.test_function: Any = tf.function(
                lambda batches: self.test_step(next(batches)), autograph=False
            )

    def train_step(self, data: tuple) -> dict[str, Any]:
        inputs, targets, sample_weight = data
        with self.strategy.scope():
            parts = self.strategy.run(self._step_on_one_device, (data,))
            outputs, loss = (self.strategy.reduce("sum", part, axis=None) for part in parts)
        (mean_loss,) = (metric for metric in self.metrics if metric.name == "loss")
        mean_loss.update_state(loss, tf.shape(targets)[0])
        return self.compute_metrics(inputs, targets, outputs, sample_weight)

    @tf.autograph.experimental.do_not_convert
    def _step_on_one_device(self, data: tuple) -> tuple:
        """This device's terms of the whole batch's outputs and loss."""
        devices, weights = self.strategy.num_replicas_in_sync, self.trainable_weights
        index, size = tf.distribute.get_replica_context().replica_id_in_sync_group, tf.shape(data[1])[0]
        enough = size >= devices  # With fewer rows than devices, each device takes all.
        start = tf.where(enough, size * index // devices, 0)
        stop = tf.where(enough, size * (index + 1) // devices, size)
        copies = tf.where(enough, 1.0, float(devices))
        inputs, targets, sample_weight = tf.nest.map_structure(lambda values: values[start:stop], data)
        with _own_random_numbers(self, index), tf.GradientTape() as tape:
            outputs = self(inputs, training=True)
            # Keras has divided this loss by the number of devices.
            share = devices * tf.cast((stop - start) / size, "float32") / copies
            loss = share * self.loss(targets, outputs, sample_weight)
            loss += tf.add_n([0.0, *self.losses]) / devices
        if weights:
            self.optimizer.apply(_clipped(tape.gradient(loss, weights), self.clip_norm), weights)
        margins = [(start, size - stop), *[(0, 0)] * (outputs.shape.rank - 1)]
        return tf.pad(outputs, margins) / copies, loss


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
