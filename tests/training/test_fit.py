"""The training function, on a logistic regression whose every step can be worked out."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit

from retinacast.errors import InputError
from retinacast.models import SequenceModel
from retinacast.settings import resolve
from tests.training.examples import Arrays, fitted


class Points(Arrays):
    """Labelled numbers."""

    def __init__(self, values, labels):
        super().__init__({"x": np.array(values)[:, None]}, np.array(labels)[:, None])


def regression(slope=1.0):
    x = keras.Input((1,), name="x")
    dense = keras.layers.Dense(1, "sigmoid", kernel_initializer=keras.initializers.Constant(slope))
    return SequenceModel({"x": x}, dense(x))


def train(model, points, validation=None, checkpoint=None, preset="small", **settings):
    return fitted(model, points, validation or points, resolve("glim", preset, **settings), checkpoint)


def test_each_stage_has_the_papers_learning_rate_and_keeps_the_hardest_examples():
    rng = np.random.default_rng(0)
    values = rng.permutation(np.linspace(0.01, 3, 170)) * (signs := rng.choice([-1, 1], 170))
    points = Points(values, signs < 0)
    history = train(regression(), points, Points([1], [1]), preset="paper", epochs=32)

    rates = np.repeat([3e-8, 1e-7, 6e-6, 6e-6, 1e-5, 5e-7], [5, 5, 5, 5, 5, 7])
    np.testing.assert_allclose([entry["learning_rate"] for entry in history], rates, rtol=1e-6)
    counts = np.repeat([170, 43, 43, 22, 20, 12], [5, 5, 5, 5, 5, 7])  # A quarter of the paper's.
    assert [entry["examples"] for entry in history] == counts.tolist()
    hardest_first = np.argsort(-np.abs(values))  # Every example is on the wrong side.
    for count, epoch in zip(
        counts, np.split(points.seen[-counts.sum() :], counts.cumsum()[:-1]), strict=True
    ):
        assert sorted(epoch) == sorted(hardest_first[:count])


def test_the_best_epoch_on_validation_data_is_kept_and_patience_ends_training():
    model, validation = regression(2.0), Points([1, 1, 1, 1], [1, 1, 1, 0])
    settings = {"schedule": "constant", "learning_rate": 0.1, "epochs": 30, "patience": 3}
    history = train(model, Points([1], [0]), validation, **settings)

    losses = [entry["val_loss"] for entry in history]
    best = int(np.argmin(losses))
    assert best > 0
    assert [entry["best"] for entry in history] == [False] * best + [True, False, False, False]
    risk = expit(sum(weight.item() for weight in model.get_weights()))
    assert -(3 * np.log(risk) + np.log(1 - risk)) / 4 == pytest.approx(losses[best], rel=1e-5)


def test_the_best_epoch_survives_a_stop_that_comes_after_it(tmp_path):
    class Interrupted(Points):
        def batch(self, indices, rng=None, length=0):
            if len(self.seen) == 1 + 8:  # Keras reads a batch for its shapes before it trains.
                raise InputError("eye.jpg changed while it was in use.")
            return super().batch(indices, rng)

    unbroken, resumed, validation = regression(2.0), regression(2.0), Points([1, 1, 1, 1], [1, 1, 1, 0])
    settings = {"schedule": "constant", "learning_rate": 0.1, "epochs": 12}
    expected = train(unbroken, Points([1], [0]), validation, **settings)
    assert next(entry["epoch"] for entry in expected if entry["best"]) < 8
    with pytest.raises(InputError, match=r"eye\.jpg changed"):
        train(regression(2.0), Interrupted([1], [0]), validation, tmp_path / "saved.npz", **settings)
    assert (
        train(resumed, points := Points([1], [0]), validation, tmp_path / "saved.npz", **settings) == expected
    )
    assert len(points.seen) == 1 + 4
    np.testing.assert_equal(resumed.get_weights(), unbroken.get_weights())


def test_a_damaged_checkpoint_is_reported_and_training_starts_again(tmp_path, capsys):
    expected = train(regression(), Points([1], [0]), None, saved := tmp_path / "saved.npz", epochs=2)
    saved.write_bytes(saved.read_bytes()[:-100])
    assert train(regression(), Points([1], [0]), None, saved, epochs=2) == expected
    assert "saved.npz is damaged" in capsys.readouterr().err


def test_a_loss_that_is_not_a_number_stops_training_with_a_message(tmp_path):
    with pytest.raises(InputError, match=r"epoch 1: the loss became nan.*learning_rate"):
        train(regression(), Points([np.nan], [0]), None, tmp_path / "saved.npz")
    assert not (tmp_path / "saved.npz").exists()


class Numbered:
    """Each example's inputs are its own number. Their lengths differ, so batches have many shapes."""

    def __len__(self):
        return 111

    def length(self, index):
        return 1 + index % 7

    def batch(self, indices, rng=None, length=0):
        shape = len(indices), max(length, *map(self.length, indices))
        numbers = np.ones(shape, "float32") * np.array(indices, "float32")[:, None]
        return {"x": numbers}, np.zeros(shape, "float32"), np.ones(shape, "float32")


class Tally(keras.layers.Layer):
    """Counts how often each number was trained on, and how often the training step was traced."""

    def __init__(self):
        super().__init__()
        self.traces, self.counts = 0, self.add_weight((111,), "zeros", trainable=False)

    def call(self, numbers, training=False):
        if training:
            self.traces += 1
            self.counts.assign_add(
                tf.math.bincount(tf.cast(numbers[:, 0], "int32"), minlength=111, dtype="float32")
            )
        return numbers[..., None] / 111


def test_the_step_is_keras_own_is_traced_once_and_sees_each_example_once_in_each_epoch():
    x, tally, counts = keras.Input((None,), name="x"), Tally(), []
    model = SequenceModel({"x": x}, keras.layers.Dense(1, "sigmoid")(tally(x))[..., 0])
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: counts.append(set(tally.counts.numpy())))
    fitted(
        model, Numbered(), Numbered(), resolve("glim", "small", epochs=2, batch_size=2), callbacks=[record]
    )
    assert (tally.traces, counts) == (1, [{1}, {2}])
    assert type(model).train_step is keras.Model.train_step
    assert (type(model.optimizer), model.run_eagerly) == (keras.optimizers.Adam, False)


def test_a_callback_on_batches_is_called_for_every_batch():
    batches, points = [], Points(range(5), [0] * 5)
    each = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batches.append(batch))
    fitted(regression(), points, points, resolve("glim", "small", epochs=1, batch_size=1), callbacks=[each])
    assert batches == [0, 1, 2, 3, 4]


def test_validation_targets_that_are_all_alike_have_no_auc_and_the_loss_chooses_the_epoch():
    history = train(regression(), Points([1], [0]), Points([1, 2], [0, 0]), epochs=3, monitor="val_auc")
    assert [(entry["val_auc"], entry["best"]) for entry in history] == [
        (None, False),
        (None, False),
        (None, True),
    ]
