"""Arrays as data sets, for training toy models by the product's own `fit`."""

import numpy as np

from retinacast.training.datasets import Datasets
from retinacast.training.fit import fit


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
        if rng is not None:
            self.seen += rows
        return {name: x[rows] for name, x in self.inputs.items()}, self.labels[rows], self.weights[rows]


class Given(Datasets):
    statistics = None

    def __init__(self, train, validation, settings):
        super().__init__([], settings)
        self.splits = {"train": train, "validation": validation}

    def examples(self, split, model=None):
        return self.splits[split]

    def after_frozen_encoders(self, model):
        return model

    def pretrained_encoder(self, model):
        return None

    finish = None


def fitted(model, train, validation, settings, checkpoint=None, **arguments):
    return fit(model, Given(train, validation, settings), checkpoint, **arguments)
