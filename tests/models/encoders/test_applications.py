import inspect
import sys

import numpy as np
import pytest

from retinacast.backend import keras
from retinacast.errors import DownloadError, InputError
from retinacast.models.encoders import build_image_encoder
from retinacast.screening import screen_model
from retinacast.settings.encoders import APPLICATIONS

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 75, 75, 3)).astype("float32")


def test_every_network_of_keras_is_listed():
    published = {name for name, value in vars(keras.applications).items() if inspect.isfunction(value)}
    assert published == {each.name for each in APPLICATIONS.values()} | {"VGG16", "VGG19"}


@pytest.mark.parametrize("name", [each.name for each in APPLICATIONS.values()])
def test_the_preprocessing_is_that_of_the_networks_own_family(name, monkeypatch):
    family = sys.modules[getattr(keras.applications, name).__module__]
    kernel = keras.initializers.RandomNormal(seed=0)

    def small(weights, include_top, input_shape):
        assert (weights, include_top) == ("imagenet", False)
        convolution = keras.layers.Conv2D(2, 3, 30, padding="same", kernel_initializer=kernel)
        return keras.Model(images := keras.Input(input_shape), convolution(images))

    monkeypatch.setattr(keras.applications, name, small)
    expected = np.mean(small("imagenet", False, (75, 75, 3))(family.preprocess_input(IMAGES.copy())), (1, 2))
    np.testing.assert_allclose(build_image_encoder(name, 75)(IMAGES), expected, atol=1e-4)


@pytest.mark.slow
def test_a_weights_file_gives_the_networks_features_from_a_screened_file(tmp_path):
    network = keras.applications.MobileNet(weights=None, include_top=False, input_shape=(75, 75, 3))
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):  # Or an untrained network's signal dies away.
            layer.moving_variance.assign(layer.moving_variance * 0.04)
    network.save_weights(weights := tmp_path / "mobile.weights.h5")
    expected = np.mean(network(keras.applications.mobilenet.preprocess_input(IMAGES.copy())), (1, 2))
    assert np.abs(expected[0] - expected[1]).max() > 0.01

    build_image_encoder("MOBILENET", 75, str(weights)).save(saved := tmp_path / "encoder.keras")
    screen_model(saved)
    encoder = keras.saving.load_model(saved)
    np.testing.assert_allclose(encoder(IMAGES), expected, atol=1e-3)
    assert encoder.get_layer("feature_map").output.shape == (None, 2, 2, 1024)
    with pytest.raises(InputError, match="does not hold the weights of MobileNetV3Small"):
        build_image_encoder("mobilenetv3small", 75, str(weights))


def test_efficientnets_imagenet_file_is_scaled_as_if_keras_had_downloaded_it(tmp_path, monkeypatch):
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])

    def stem(weights, include_top, input_shape):
        images, normalise = keras.Input(input_shape), keras.layers.Normalization()
        network = keras.Model(images, normalise(keras.layers.Rescaling(1 / 255)(images)))
        normalise.set_weights([mean, deviation, np.array(0)])
        return network

    monkeypatch.setattr(keras.applications, "EfficientNetB0", stem)
    (tmp_path / "b0.h5").touch()
    features = build_image_encoder("efficientnetb0", 75, str(tmp_path / "b0.h5"))(IMAGES)
    np.testing.assert_allclose(features, ((IMAGES / 255 - mean) / deviation).mean((1, 2)), atol=1e-4)


def test_a_failed_download_is_an_error_and_never_random_weights(monkeypatch):
    def offline(weights, **_):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.applications, "ResNet50", offline)
    with pytest.raises(DownloadError, match=r"ResNet50 \(URL fetch failure\).*encoder_weights"):
        build_image_encoder("resnet50", 64)
