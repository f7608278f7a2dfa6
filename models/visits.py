"""What every forecaster is built from: its inputs, a token for each photograph, and its output."""

from contextvars import ContextVar
from typing import Any

import keras

from retinacast.layers.change_embedding import ChangeEmbedding
from retinacast.layers.covariates import CovariateEmbedding, CovariateShortcut, CovariateTrends
from retinacast.layers.image_embedding import MultiScaleEmbedding
from retinacast.layers.time_encoding import ElapsedMonths
from retinacast.layers.trend import WithTrends
from retinacast.layers.visit_embedding import EachPhotograph, PrincipalComponents
from retinacast.layers.visit_order import Ignoring, LatestPhotograph
from retinacast.models.base import SequenceModel
from retinacast.models.encoders import pretrained_encoder
from retinacast.settings import ForecasterSettings

_NEAR_ZERO = 0.002
# False while a user's model is built only to be looked at.
DOWNLOADS = ContextVar("downloads", default=True)


def visit_inputs(settings: ForecasterSettings) -> dict[str, Any]:
    """The inputs that docs/python.md describes."""
    shapes = {
        "images": (None, settings.image_size, settings.image_size, 3),
        "months": (None,),
        "labels": (None,),
        "mask": (None,),
    }
    if not settings.reads_photographs:
        del shapes["images"]
    if settings.covariates:
        shapes["covariates"] = (None, len(settings.covariates))
    return {name: keras.Input(shape, name=name) for name, shape in shapes.items()}


def one_photograph(settings: ForecasterSettings) -> Any:
    """The input of an image encoder."""
    return keras.Input((settings.image_size, settings.image_size, 3), name="photograph")


def elapsed_months(inputs: dict[str, Any]) -> Any:
    return ElapsedMonths(name="elapsed_months")(inputs["months"], inputs["mask"])


def image_tokens(
    inputs: dict[str, Any],
    settings: ForecasterSettings,
    width: int,
    pretrained: bool,
    encoder: keras.layers.Layer | None = None,
    latest: bool = False,
) -> Any:
    """(batch, visits, features), with any covariates added. The encoder is the settings', unless given.

    Photographs are embedded by the layer "image_embedding", which `from_features` cuts out. With `latest`,
    a visit without a photograph takes the features of the one before it.
    """
    if not settings.reads_photographs:
        return _covariate_tokens(inputs, settings, width, 1.0)
    if settings.embeds_change:
        change = ChangeEmbedding(width, settings.cnn_width, settings.change_places, name="image_embedding")
        images = change(inputs["images"], inputs["months"], inputs["mask"])
    else:
        encoder = encoder or _image_encoder(settings, width, pretrained)
        images = EachPhotograph(encoder, name="image_embedding")(inputs["images"], inputs["mask"])
    if latest:
        images = LatestPhotograph(name="latest_photograph")(images)
    if settings.pretrained_encoder:
        images = PrincipalComponents(settings.feature_components, name="feature_components")(images)
        if settings.feature_trends:
            months = ElapsedMonths(name="months_of_features")(inputs["months"], inputs["mask"])
            images = WithTrends(name="feature_trends")(images, months)
        images = keras.layers.Dropout(settings.feature_dropout, name="feature_dropout")(images)
        images = keras.layers.Dense(width, kernel_initializer=near_zero(), name="feature_projection")(images)
    if settings.covariates:
        # Without a shortcut, a telling measurement has to be loud to be learned before the images overfit.
        stddev = _NEAR_ZERO if settings.covariate_shortcut else 3.0
        covariates = _covariate_tokens(inputs, settings, images.shape[-1], stddev)
        images = keras.layers.Add(name="images_and_covariates")([images, covariates])
    return images


def _covariate_tokens(inputs: dict[str, Any], settings: ForecasterSettings, width: int, stddev: float) -> Any:
    tokens = CovariateEmbedding(width, stddev, name="covariate_embedding")(inputs["covariates"])
    if not settings.covariate_trends:
        return tokens
    months = ElapsedMonths(name="months_of_covariates")(inputs["months"], inputs["mask"])
    trends = CovariateTrends(name="covariate_trends")(inputs["covariates"], months, inputs["mask"])
    normal = keras.initializers.RandomNormal(stddev=stddev)
    trends = keras.layers.Dense(width, use_bias=False, kernel_initializer=normal, name="trend_embedding")(
        trends
    )
    return keras.layers.Add(name="covariates_and_trends")([tokens, trends])


def visit_tokens(inputs: dict[str, Any], settings: ForecasterSettings) -> Any:
    """GLIM-Net's vector for each visit's photograph and covariates: (batch, visits, d_model)."""
    without_shortcut = settings.model_copy(update={"covariate_shortcut": False})  # The user's model has none.
    return image_tokens(inputs, without_shortcut, settings.d_model, DOWNLOADS.get())


def covariate_logits(inputs: dict[str, Any], settings: ForecasterSettings) -> Any:
    """The covariates' own term of the log-odds (batch, visits, 1), or None if the settings have none."""
    if not (settings.covariates and settings.covariate_shortcut):
        return None
    shortcut = CovariateShortcut(name="covariate_shortcut")
    return shortcut(inputs["covariates"], inputs["months"], inputs["mask"])


def multiscale_network(settings: ForecasterSettings, output_dim: int, name: str) -> MultiScaleEmbedding:
    return MultiScaleEmbedding(
        settings.cnn_width,
        output_dim,
        blocks=settings.cnn_blocks,
        stem_stride=settings.stem_stride,
        centre_pixels=settings.centre_pixels,
        initializer=settings.cnn_initializer,
        momentum=settings.cnn_momentum,
        name=name,
    )


def _image_encoder(settings: ForecasterSettings, width: int, pretrained: bool) -> keras.layers.Layer:
    size = settings.image_size
    if settings.image_encoder == "multiscale":
        return multiscale_network(settings, width, "image_encoder")
    if settings.image_encoder == "linear":  # Table IV's "w/o CIE"
        scaling = keras.layers.Rescaling(*((1 / 127.5, -1) if settings.centre_pixels else (1 / 255,)))
        steps = [scaling, keras.layers.Flatten(), keras.layers.Dense(width)]
        return keras.Sequential([keras.Input((size, size, 3)), *steps], name="image_encoder")
    return pretrained_encoder(settings, pretrained)


def hidden_head(states: Any, settings: ForecasterSettings) -> Any:
    hidden = keras.layers.Dense(settings.head_width, activation=settings.head_activation, name="head")(states)
    return keras.layers.Dropout(settings.dropout, name="head_dropout")(hidden)


def logit_layer(initializer: Any = "glorot_uniform") -> keras.layers.Layer:
    """The last dense layer. From here on a forecaster is float32, so that a risk of 0.998 is not 1."""
    return keras.layers.Dense(1, kernel_initializer=initializer, dtype="float32", name="logit")


def logits_from(hidden: Any, logit: keras.layers.Layer | None = None, shortcut: Any = None) -> Any:
    """(batch, visits, features) -> (batch, visits, 1), through the layer "logit", plus any `shortcut`."""
    logits = (logit or logit_layer())(hidden)
    if shortcut is None:
        return logits
    return keras.layers.Add(dtype="float32", name="logit_and_shortcut")([logits, shortcut])


def risks_from(hidden: Any, logit: keras.layers.Layer | None = None, shortcut: Any = None) -> Any:
    """`logits_from` as probabilities (batch, visits)."""
    logits = keras.ops.squeeze(logits_from(hidden, logit, shortcut), -1)
    return keras.layers.Activation("sigmoid", dtype="float32", name="risk")(logits)


def baseline(inputs: dict[str, Any], risks: Any, settings: ForecasterSettings, *unused: Any) -> keras.Model:
    """A model with all of GLIM-Net's inputs. `unused` are the tensors that `risks` does not depend on."""
    if unused:
        risks = Ignoring(name="unused_inputs")(risks, list(unused))
    return SequenceModel(
        inputs, risks, settings.model.replace("-", "_"), l2=settings.l2, l2_rule=settings.l2_rule
    )


def near_zero() -> keras.initializers.Initializer:
    """For weights that a small cohort would leave mostly as they start, and so mostly noise."""
    return keras.initializers.RandomNormal(stddev=_NEAR_ZERO)


def image_encoder_of(model: keras.Model) -> keras.layers.Layer:
    """The part of a forecaster that sees one photograph: (batch, size, size, 3) -> (batch, features)."""
    return model.get_layer("image_embedding").encoder


def from_features(model: keras.Model, until: str | None = None) -> keras.Model:
    """The rest of any forecaster, sharing its weights. It takes `features` in place of any `images`.

    With `until`, it stops before the layer of that name, and gives that layer's arguments.
    """
    embedding = model.get_layer("image_embedding") if "images" in model.input else None
    tensors = {**model.input, **({"images": embedding.output} if embedding else {})}
    inputs = {name: keras.Input(tensor.shape[1:], name=name) for name, tensor in tensors.items()}
    arguments = {}

    def call(layer: keras.layers.Layer, *args: Any, **kwargs: Any) -> Any:
        arguments[layer.name] = list(args)
        return args[0] if layer is embedding else layer(*args, **kwargs)

    # A Model that starts at one of `model`'s own tensors would rewire `model`, which then can't be saved.
    uncompiled = keras.Model(model.input, model.output)  # Keras would clone the optimiser and the loss too.
    clone = keras.models.clone_model(uncompiled, dict(inputs), lambda same: same, call_function=call)
    if embedding:
        inputs["features"] = inputs.pop("images")
        inputs["features"].name = "features"
        clone.get_layer("images").name = "features"
    return SequenceModel(inputs, arguments[until] if until else clone.output)
