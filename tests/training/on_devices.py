"""A program for test_devices.py. It trains, is stopped in the third epoch, and resumes.

Its arguments are the table, the run folder, the number of logical CPUs, and the settings as JSON.
"""

import json
import sys
from unittest import mock

import retinacast.backend

# isort: split
import keras
import numpy as np
import tensorflow as tf

from retinacast.callbacks import StagedLearningRate
from retinacast.layers.image_embedding import NormalizedConvolution
from retinacast.models import SequenceModel
from retinacast.settings import resolve
from retinacast.training.devices import strategy_for
from tests.training.examples import Arrays, fitted


def normalised_weights(**settings):
    """A network's weights after batches of five examples and three, and after batches of seven and one.

    A lone example is counted once for each device in Bessel's correction of the moving variance.
    """
    uneven, lone = (_trained(resolve("glim", "small", epochs=2, batch_size=n, **settings)) for n in (5, 7))
    weights = [*uneven.weights, *(weight for weight in lone.weights if weight.name != "moving_variance")]
    return np.concatenate([weight.numpy().ravel() for weight in weights]).tolist()


def _trained(settings):
    keras.utils.set_random_seed(0)
    with strategy_for(settings).scope():
        maps = keras.Input((4, 4, 1), name="maps")
        features = keras.layers.Flatten()(NormalizedConvolution(2, 3, relu=True)(maps))
        model = SequenceModel({"maps": maps}, keras.layers.Dense(1, "sigmoid")(features))
    values = np.random.default_rng(0).normal(np.arange(8)[:, None, None, None], 1, (8, 4, 4, 1))
    examples = Arrays({"maps": values}, np.arange(8)[:, None] % 2)
    fitted(model, examples, examples, settings)
    return model


def dropout_masks():
    """How many devices kept each unit in a step, and then each local device's seed."""
    settings = resolve("glim", "small", epochs=1, batch_size=2, all_devices=True)
    with strategy_for(settings).scope():
        ones = keras.Input((64,), name="ones")
        last = keras.layers.Dense(1, "sigmoid", use_bias=False, kernel_initializer="zeros")
        model = SequenceModel({"ones": ones}, last(keras.layers.Dropout(0.5, seed=0)(ones)))
    # Two equal examples, one on each device: the gradient of a unit counts the devices that kept it.
    examples = Arrays({"ones": np.ones((2, 64))}, np.ones((2, 1)))
    fitted(model, examples, examples, settings)
    (momentum,) = (variable for variable in model.optimizer.variables if "momentum" in variable.name)
    gradient = np.abs(momentum.numpy().ravel())
    (seed,) = (variable for variable in model.variables if variable.name == "seed_generator_state")
    copies = strategy_for(settings).experimental_local_results(seed.value)
    return np.rint(2 * gradient / gradient.max()).tolist(), [copy.numpy().tolist() for copy in copies]


def stop_in_third_epoch(self, epoch, logs=None, plain=StagedLearningRate.on_epoch_begin):
    if epoch == 2:
        raise KeyboardInterrupt
    plain(self, epoch, logs)


if __name__ == "__main__":
    table, out, cpus, settings = *sys.argv[1:4], json.loads(sys.argv[4])
    devices = [tf.config.LogicalDeviceConfiguration()] * int(cpus)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    try:
        with mock.patch.object(StagedLearningRate, "on_epoch_begin", stop_in_third_epoch):
            retinacast.train(table, out, all_devices=True, **settings)
    except KeyboardInterrupt:
        run = retinacast.train(table, out, all_devices=True, **settings)
    replicas = strategy_for(run.settings).num_replicas_in_sync
    print(
        json.dumps(
            {
                "replicas": replicas,
                "weights": normalised_weights(all_devices=True),
                "dropout": dropout_masks(),
            }
        )
    )
