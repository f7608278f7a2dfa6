"""Arrays as examples, for training toy models by the product's own `fit`."""

import numpy as np

from retinacast.data.batches import Batches
from retinacast.training.fit import Training, fit


class Arrays:
    """`seen` records the index of each example that was asked for to train on."""

    def __init__(self, inputs, labels, weights=None):
        self.inputs = {name: np.array(values, "float32") for name, values in inputs.items()}
        self.labels = np.array(labels, "float32")
        self.weights = np.ones_like(self.labels) if weights is None else np.array(weights, "float32")
        self.seen = []

    def __len__(self):
        return len(self.labels)

    def length(self, index):
        return self.labels.shape[1]

    def batch(self, indices, rng=None, length=0):
        rows = list(indices)
        self.seen += rows * (rng is not None)
        return {name: x[rows] for name, x in self.inputs.items()}, self.labels[rows], self.weights[rows]


def fitted(model, train, validation, settings, checkpoint=None, **arguments):
    batches = Batches(train, settings.batch_size, settings.seed), Batches(validation, settings.batch_size)
    return fit(Training(model, model, *batches), settings, checkpoint, **arguments)
