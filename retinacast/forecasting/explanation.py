"""What lies behind an eye's latest forecast: the visits attended to, and Grad-CAM on its last photograph."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from retinacast.data.clips import Clip, Question
from retinacast.forecasting.forecaster import Forecaster
from retinacast.layers.image_embedding import MultiScaleEmbedding
from retinacast.models.ensemble import members_of
from retinacast.models.graph import at_least_two, graph_function, input_specs
from retinacast.models.visits import from_features, image_encoder_of

# Grad-CAM reads the deepest map that still has this many cells on a side.
_FEWEST_CELLS = 6
# The share of attention that would have to move for every visit to get the same.
_LEAST_UNEVEN = 0.15


class Explainer:
    """Explains forecasts `months_ahead` of a clip's latest visit; None for GLIM-Net's next visit.

    Of an ensemble, it explains the first member.
    """

    def __init__(self, forecaster: Forecaster, months_ahead: float | None) -> None:
        self.forecaster, self.months_ahead = forecaster, months_ahead
        model, sequence = members_of(forecaster.model)[0], forecaster.sequence_model
        self._attention = self._maps_and_features = None
        if any(layer.name == "decoder_1" for layer in model.layers):
            decoder = model.get_layer(f"decoder_{forecaster.settings.decoder_layers}")
            before = from_features(model, until=decoder.name)
            self._attention = graph_function(
                lambda inputs, training: decoder.attention_weights(*before(inputs, training=training)),
                sequence.input,
            )
        has_logit = any(layer.name == "logit" for layer in model.layers)  # A user's own model may not.
        if has_logit and forecaster.settings.image_encoder not in ("change", "none"):
            self._before_logit, self._logit = from_features(model, until="logit"), model.get_layer("logit")
            self._maps_and_features = _tapped(image_encoder_of(forecaster.model))
        size = forecaster.settings.image_size
        signature = [
            input_specs(sequence.input),
            tf.TensorSpec((2, size, size, 3)),
            tf.TensorSpec((), "int32"),
        ]
        self._grad_cam = tf.function(self._weighted_maps, input_signature=signature, autograph=False)

    def attention(self, clip: Clip) -> np.ndarray | None:
        """The last decoder block's attention to each shown visit, averaged over heads. It adds up to 1.

        It is None for a model without a decoder, and where it is so nearly even that it tells nothing.
        """
        if self._attention is None:
            return None
        shares = self._attention(self._inputs(clip))[0, :, -1].mean(axis=0)
        return shares if np.abs(shares - shares.mean()).sum() / 2 >= _LEAST_UNEVEN else None

    def grad_cam(self, clip: Clip) -> np.ndarray | None:
        """Selvaraju et al.'s map (rows, columns) of the latest photograph's view, scaled to at most 1.

        It is all zero if no region raises the risk, and None without a photograph or a spatial encoder.
        """
        photographs = [clip.eye.visits[index].photograph for index in clip.shown]
        photograph = next(filter(None, reversed(photographs)), None)
        if photograph is None or self._maps_and_features is None:
            return None
        place = len(photographs) - 1 - photographs[::-1].index(photograph)
        pixels = self.forecaster.prepared([clip.eye])[photograph].pixels()[None].astype("float32")
        heat = np.maximum(self._grad_cam(self._inputs(clip), at_least_two(pixels), place).numpy(), 0)
        return heat / heat.max() if heat.any() else heat

    def _inputs(self, clip: Clip) -> dict[str, np.ndarray]:
        return self.forecaster.inputs([Question(clip, clip.shown[-1], self.months_ahead)])

    def _weighted_maps(self, inputs: dict[str, Any], pixels: Any, place: Any) -> Any:
        assert self._maps_and_features is not None
        with tf.GradientTape() as tape:
            tape.watch(pixels)
            maps, features = self._maps_and_features(pixels)
            visits = tf.tensor_scatter_nd_update(inputs["features"], [[0, place]], features[:1])
            (hidden,) = tf.nest.flatten(self._before_logit({**inputs, "features": visits}, training=False))
            # The logit, since the gradient of a risk near 0 or 1 vanishes.
            logit = self._logit(hidden)[0, -1, 0]
        channel_weights = tf.reduce_mean(tape.gradient(logit, maps)[0], axis=(0, 1))
        return tf.reduce_sum(maps[0] * channel_weights, axis=-1)


def _tapped(encoder: keras.layers.Layer) -> Callable[[Any], Any] | None:
    """The encoder as a function from images to its feature map and its features."""
    if isinstance(encoder, MultiScaleEmbedding):

        def maps_and_features(images: Any) -> tuple[Any, Any]:
            maps = encoder.feature_maps(images)
            detailed = [each for each in maps if each.shape[1] >= _FEWEST_CELLS] or maps[:1]
            return detailed[-1], tf.reduce_mean(maps[-1], axis=(1, 2))

        return maps_and_features
    if any(layer.name == "feature_map" for layer in getattr(encoder, "layers", ())):
        return keras.Model(encoder.input, [encoder.get_layer("feature_map").output, encoder.output])
    return None
