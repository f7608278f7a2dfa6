import socket

import numpy as np
import pytest
from safetensors.numpy import save_file

from retinacast.backend import keras, tf
from retinacast.errors import DownloadError, InputError
from retinacast.models.encoders import build_image_encoder

# `fingerprint` of what timm 1.0.32 and transformers 5.27.1 (torch 2.13.0) give the first of `pictures(112)`.
# fmt: off
REFERENCE = {
    "resnet18": [
        -0.0602, 1.7144, -1.3475, 0.2401, 0.9394, 0.632, 0.5946, -0.3562,
        -0.1329, 0.3969, 0.8351, 0.7171, 1.5783, -1.0977, 0.272, 1.3922,
    ],
    "dinov2-small": [
        12.4698, -5.6941, 17.8796, -4.2336, -15.6642, 26.5536, -2.1555, -4.979,
        17.6084, -11.9882, 12.1258, -9.9084, 0.8341, 25.6886, -2.6844, -7.5754,
    ],
}
# The same for timm/vgg16.tv_in1k and `pictures(224)`.
VGG16_REFERENCE = [
    -4.974, 5.3786, -1.6231, -6.5646, 8.1254, 2.4416, 2.72, 0.4229,
    -2.3487, -6.4576, 8.189, -5.0971, 7.4381, 8.1689, 6.5483, 5.2189,
]
# fmt: on


def pictures(size):
    """Two, because oneDNN convolves a batch of one a hundred times more slowly."""
    rng = np.random.RandomState(0)
    squares = rng.uniform(0, 200, (1, 7, 7, 3)).repeat(size // 7, 1).repeat(size // 7, 2)
    first = (squares + rng.uniform(0, 55, squares.shape)).astype("float32")
    return np.concatenate([first, 255 - first])


def fingerprint(features):
    """Sixteen weighted sums, to which every feature contributes."""
    groups = np.reshape(features, (16, -1))
    return groups @ np.cos(np.arange(groups.shape[1]))


@pytest.fixture(scope="module", params=REFERENCE)
def pretrained(request, downloaded):
    return request.param, downloaded(build_image_encoder, request.param, 112)


def test_features_match_the_reference_implementation_whatever_the_batch(pretrained):
    name, encoder = pretrained
    features = encoder(pictures(112)[::-1], training=True)
    np.testing.assert_allclose(fingerprint(features[1]), REFERENCE[name], atol=1e-3)


def test_it_reloads_frozen_in_safe_mode(pretrained, tmp_path):
    _, encoder = pretrained
    encoder.save(tmp_path / "encoder.keras")
    loaded = keras.saving.load_model(tmp_path / "encoder.keras", safe_mode=True)
    np.testing.assert_array_equal(loaded(pictures(112)), encoder(pictures(112)))
    assert (loaded.name, loaded.trainable_weights) == ("image_encoder", [])


def test_the_first_features_depend_on_every_place_in_the_feature_map(pretrained):
    name, encoder = pretrained
    both = keras.Model(encoder.input, [encoder.get_layer("feature_map").output, encoder.output])
    images = tf.constant(pictures(112))
    with tf.GradientTape() as tape:
        tape.watch(images)
        feature_map, features = both(images)
        first = features[:, :10]
    gradient = tape.gradient(first, feature_map).numpy()
    assert gradient.shape == {"resnet18": (2, 4, 4, 512), "dinov2-small": (2, 8, 8, 384)}[name]
    assert np.abs(gradient).sum(-1).min() > 0


def test_it_builds_untrained_without_a_download(monkeypatch):
    monkeypatch.delattr("retinacast.models.encoders.cnn.fetch_file")
    features = build_image_encoder("resnet18", 35, None)(pictures(35))
    assert features.shape == (2, 512)
    assert np.std(features) > 0


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("resnet18", 16, "32 or more"),
        ("dinov2-small", 128, "Try 126 or 140"),
        ("vgg16", 112, "image_size of 224"),
        ("resnet-18", 224, "Did you mean 'resnet18'"),
    ],
)
def test_a_bad_name_or_size_is_refused(name, size, message):
    with pytest.raises(InputError, match=message):
        build_image_encoder(name, size, None)


def test_another_models_weights_are_refused(tmp_path):
    save_file({"stranger": np.zeros(3, np.float32)}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"missing .* 1 left over \(stranger\)"):
        build_image_encoder("resnet18", 32, str(tmp_path))


def narrow_vgg(weights):
    """VGG's ends and layer names, without its 138 million weights."""
    images = x = keras.Input((224, 224, 3))
    for layer in (
        keras.layers.Conv2D(2, 3, activation="relu", name="block1_conv1"),
        keras.layers.MaxPooling2D(31, name="block5_pool"),
        keras.layers.Flatten(name="flatten"),
        keras.layers.Dense(8, name="fc2"),
        keras.layers.Dense(3, name="predictions"),
    ):
        x = layer(x)
    model = keras.Model(images, x)
    if weights:
        model.load_weights(weights)
    return model


@pytest.mark.parametrize("name", ["vgg16", "vgg19"])
def test_vgg_is_fc2_after_keras_own_preprocessing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(keras.applications, name.upper(), narrow_vgg)
    classifier = narrow_vgg(None)
    classifier.save_weights(tmp_path / "vgg.weights.h5")
    to_fc2 = keras.Model(classifier.input, classifier.get_layer("fc2").output)
    expected = to_fc2(keras.applications.vgg16.preprocess_input(pictures(224)))

    build_image_encoder(name, 224, str(tmp_path / "vgg.weights.h5")).save(tmp_path / "encoder.keras")
    encoder = keras.saving.load_model(tmp_path / "encoder.keras", safe_mode=True)
    np.testing.assert_allclose(encoder(pictures(224)), expected, atol=1e-3)
    assert encoder.get_layer("feature_map").output.shape == (None, 7, 7, 2)


@pytest.mark.slow
def test_timms_vgg16_gives_the_features_that_timm_gives(downloaded):
    encoder = downloaded(build_image_encoder, "vgg16", 224, "timm/vgg16.tv_in1k")
    np.testing.assert_allclose(fingerprint(encoder(pictures(224))[0]), VGG16_REFERENCE, atol=1e-3)


def test_vgg_refuses_the_safetensors_of_another_network(tmp_path, monkeypatch):
    monkeypatch.setattr(keras.applications, "VGG19", narrow_vgg)
    save_file({"features.0.weight": np.zeros((2, 3, 3, 3), "float32")}, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"3 missing \(features\.0\.bias; pre_logits\.fc2\.weight"):
        build_image_encoder("vgg19", 224, str(tmp_path))


def test_vgg_names_a_weights_file_that_is_absent_or_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(keras.applications, "VGG16", narrow_vgg)
    with pytest.raises(InputError, match=r"vgg\.h5 is not a file"):
        build_image_encoder("vgg16", 224, str(tmp_path / "vgg.h5"))
    (tmp_path / "vgg.h5").write_text("not weights")
    with pytest.raises(InputError, match=r"vgg\.h5 does not hold"):
        build_image_encoder("vgg16", 224, str(tmp_path / "vgg.h5"))


def test_vgg_gives_up_on_a_server_that_never_answers_and_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr("retinacast.models.encoders.cnn.TIMEOUT_SECONDS", 0.1)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/vgg.h5"
        monkeypatch.setattr(
            keras.applications, "VGG19", lambda weights: keras.utils.get_file(origin=url, cache_dir=tmp_path)
        )
        with pytest.raises(DownloadError, match=r"timed out.*vgg19_weights.*encoder_weights"):
            build_image_encoder("vgg19", 224)
    assert socket.getdefaulttimeout() is None
