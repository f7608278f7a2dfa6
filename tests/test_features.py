import keras
import numpy as np

from retinacast import features
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.records import Photograph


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
