import numpy as np
import pytest

from retinacast.backend import keras
from retinacast.errors import InputError
from retinacast.models.encoders import build_image_encoder
from retinacast.screening import screen_model

layers = keras.layers
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 16, 16, 3)).astype("float32")


class Unregistered(layers.Layer):
    def call(self, x):
        return 2 * x


@keras.saving.register_keras_serializable(package="tests")
class Forgetful(layers.Layer):
    def __init__(self, factor=1, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, x):
        return self.factor * x

    def get_config(self):
        return {"name": self.name}


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def build(self, shape):
        self.convolution = layers.Conv2D(4, 3)
        self.convolution.build(shape)

    def call(self, x):
        return self.convolution(x)


def chain(*steps, shape=(16, 16, 3)):
    return keras.Sequential([keras.Input(shape), *steps], name="mine")


def residual():
    images = keras.Input((None, None, 3), name="photo")
    x = layers.Conv2D(4, 3, 2, name="feature_map")(images / 255)
    x = layers.GlobalAveragePooling2D(name="features")(x + layers.Conv2D(4, 1, activation="gelu")(x))
    return keras.Model({"photo": images}, [x])


def around_a_compiled_model():
    (inner := chain(layers.Conv2D(4, 3), layers.BatchNormalization())).compile("adam", "mse")
    outer = keras.Sequential([keras.Input((16, 16, 3)), inner, layers.Flatten(), layers.Dense(4)])
    outer.compile("adam", "mse")
    return outer


def subclassed():
    (model := Subclassed())(IMAGES)
    return model


MODELS = {
    "map": (lambda: chain(layers.Rescaling(1 / 255), layers.Conv2D(4, 3)), 14),
    "no map": (lambda: chain(layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(4)), None),
    "residual": (residual, 7),
    "compiled": (around_a_compiled_model, 14),
    "subclassed": (subclassed, 14),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_its_own_features_from_a_saved_copy_and_is_left_as_it_was(name, tmp_path):
    make, side = MODELS[name]
    model = make()
    output = keras.tree.flatten(model({"photo": IMAGES} if name == "residual" else IMAGES))[0].numpy()
    before = model.to_json(), len(model.trainable_weights)
    encoder = build_image_encoder(model, 16)
    assert (model.to_json(), len(model.trainable_weights)) == before
    assert not {id(weight) for weight in model.weights} & {id(weight) for weight in encoder.weights}
    assert not any(weight.trainable for weight in encoder.weights)

    encoder.save(tmp_path / "encoder.keras")
    screen_model(tmp_path / "encoder.keras")
    for each in (encoder, keras.saving.load_model(tmp_path / "encoder.keras")):
        np.testing.assert_allclose(each(IMAGES), output.mean((1, 2)) if output.ndim == 4 else output, 1e-4)
        maps = [layer.output for layer in each.layers if layer.name == "feature_map"]
        shapes = [keras.Model(each.input, tensor)(IMAGES).shape for tensor in maps]
        assert shapes == ([(2, side, side, 4)] if side else [])


def test_a_keras_file_is_the_same_as_its_model(tmp_path):
    (model := around_a_compiled_model()).save(path := tmp_path / "mine.keras")
    np.testing.assert_allclose(build_image_encoder(str(path), 16)(IMAGES), model(IMAGES), 1e-5)
    with pytest.raises(InputError, match="has its own weights"):
        build_image_encoder(str(path), 16, "other.h5")
    chain(layers.Lambda(unchanged, name="code")).save(path)
    with pytest.raises(InputError, match=r"mine\.keras has the Lambda 'code'"):
        build_image_encoder(str(path), 16)
    path.write_text("no model")
    with pytest.raises(InputError, match="damaged"):
        build_image_encoder(str(path), 16)
    with pytest.raises(InputError, match="is not a file"):
        build_image_encoder(str(tmp_path / "absent.keras"), 16)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: chain(layers.Lambda(lambda x: x / 255, name="scale")), "'mine' has the Lambda 'scale'"),
        (lambda: chain(Unregistered(name="twice")), "the Unregistered 'twice', which is not registered"),
        (lambda: chain(layers.Dense(2, activation=unchanged)), "'unchanged', which is not registered"),
        (lambda: chain(Forgetful(3)), "other features after it is saved"),
        (lambda: chain(layers.Dense(2), shape=(32, 32, 3)), "32 x 32 pixels, but image_size is 16"),
        (lambda: chain(layers.Dense(2), shape=(16, 16, 1)), "must take RGB"),
        (lambda: chain(layers.Conv2D(2, 20), shape=(None, None, 3)), "can't take images of 16 x 16"),
        (lambda: chain(layers.Reshape((256, 3))), r"gives \(None, 256, 3\)"),
        (lambda: chain(layers.Activation("exponential")), "not finite"),
        (lambda: keras.Model(x := keras.Input((16, 16, 3)), [x + 1, x + 2]), "one output, and has 2"),
        (lambda: keras.Sequential([layers.Dense(2)]), "has no weights yet"),
        (lambda: layers.Dense(2), "a name or a keras.Model, and got Dense"),
        (lambda: "custom", "Give the model itself"),
    ],
)
def test_a_model_that_a_run_could_not_use_is_refused_with_the_cause(make, message):
    with pytest.raises(InputError, match=message):
        build_image_encoder(make(), 16)


def unchanged(x):
    return x
