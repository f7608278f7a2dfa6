import keras
import numpy as np

from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph
from retinacast.models import features


def test_a_photograph_is_embedded_once_for_each_encoder(small_cohort, monkeypatch):
    embedded, plain = [], features.encoder_function

    def counting(encoder, shape):
        return lambda pixels: embedded.append(len(np.unique(pixels, axis=0))) or plain(encoder, shape)(pixels)

    monkeypatch.setattr(features, "encoder_function", counting)
    paths = sorted((small_cohort.parent / "images").iterdir())[:4]
    views = prepare_photographs([Photograph(path) for path in paths], "polar", 16)
    first, second = (
        keras.Sequential([keras.Input((16, 16, 3)), keras.layers.Flatten(), keras.layers.Dense(2)])
        for _ in range(2)
    )
    for encoder, some in ((first, views[:3] * 2), (first, views), (first, views), (second, views)):
        expected = encoder(np.stack([view.pixels() for view in some]).astype("float32"))
        np.testing.assert_allclose(features.photograph_features(encoder, some), expected, atol=1e-3)
    assert embedded == [3, 1, 4]


def encoder_of(scale=1 / 255, activation="relu", swapped=False, dtype=None):
    """The same weights every time, in layers that Keras names anew."""
    images = keras.Input((16, 16, 3))
    x = keras.layers.Rescaling(scale, dtype=dtype)(images)
    y = keras.layers.Conv2D(3, 1, activation=activation, kernel_initializer="ones")(x)
    x = keras.layers.Subtract()([y, x] if swapped else [x, y])
    head = keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Flatten()])
    return keras.Model(images, head(x * 2))


def test_encoders_with_equal_weights_are_told_apart_by_what_they_compute():
    changes = ({}, {"scale": 1 / 127.5}, {"activation": "tanh"}, {"swapped": True}, {"dtype": "float16"})
    assert len({features.encoder_digest(encoder_of(**change)) for change in changes}) == len(changes)


def test_names_freezing_compiling_and_saving_leave_the_digest_alone(tmp_path):
    digest, encoder = features.encoder_digest(encoder_of()), encoder_of()
    encoder(np.zeros((2, 16, 16, 3)))
    encoder.trainable = False
    encoder.compile("adam", "mse")
    encoder.save(tmp_path / "encoder.keras")
    loaded = keras.saving.load_model(tmp_path / "encoder.keras")
    assert features.encoder_digest(encoder) == features.encoder_digest(loaded) == digest
