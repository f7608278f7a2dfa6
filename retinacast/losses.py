"""The models' losses, for `model.compile`."""

from collections.abc import Callable
from typing import Any, Self

from retinacast.backend import keras, ops

__all__ = ["CaptionCrossentropy", "ForecastCrossentropy", "PerTarget", "SurvivalLikelihood"]

_register = keras.saving.register_keras_serializable(package="retinacast")


class WeightedSum(keras.losses.Loss):
    """`call` gives a term for each target. An example's loss is the sum of its weighted terms.

    Keras would divide by the number of terms, which grows with a batch's padding.
    """

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        y_true, y_pred = (ops.convert_to_tensor(values, self.dtype) for values in (y_true, y_pred))
        loss = super().__call__(y_true, y_pred, sample_weight)
        if sample_weight is None or self.reduction not in ("sum_over_batch_size", "mean"):
            return loss
        return loss * ops.cast(ops.size(y_true) // ops.shape(y_true)[0], loss.dtype)


@_register
class ForecastCrossentropy(WeightedSum):
    """Eq. 9 of GLIM-Net, and Eq. 10 for C-GLIM-Net, given the sample weights of `retinacast.datasets`.

    Labels, risks and weights have one shape: (batch, visits), or (batch, visits, horizons).

    Args:
        name, reduction, dtype: as for any Keras loss.

    >>> round(float(ForecastCrossentropy()([[1.0, 0.0]], [[0.5, 0.9]], sample_weight=[[1.0, 0.0]])), 3)
    0.693
    """

    def call(self, labels: Any, risks: Any) -> Any:
        return ops.binary_crossentropy(labels, risks)


@_register
class SurvivalLikelihood(WeightedSum):
    """The negative log-likelihood of a conversion that is known only to lie between two visits.

    `risks` (batch, visits, 2) are those of converting by the last negative visit and by the first positive
    one. The first term is for staying negative that long, and the second for converting in between. A
    censored eye's second term has the sample weight 0.

    Args:
        name, reduction, dtype: as for any Keras loss.

    >>> round(float(SurvivalLikelihood()([[[0.0, 1.0]]], [[[0.2, 0.7]]], sample_weight=[[[1.0, 1.0]]])), 3)
    0.693
    """

    def call(self, labels: Any, risks: Any) -> Any:
        before, after = risks[:, :, 0], risks[:, :, 1]
        stays = -ops.log(1 - before + keras.config.epsilon())
        converts = -ops.log(ops.relu(after - before) + keras.config.epsilon()) - stays
        return ops.stack([stays, converts], axis=2)


@_register
class CaptionCrossentropy(WeightedSum):
    """Eq. 8 of the captioner's paper: next words (batch, length) against logits (batch, length, words).

    Args:
        name, reduction, dtype: as for any Keras loss.

    >>> round(float(CaptionCrossentropy()([[3]], [[[0.0, 0.0, 0.0, 0.0]]])), 3)
    1.386
    """

    def call(self, next_words: Any, logits: Any) -> Any:
        return ops.sparse_categorical_crossentropy(ops.cast(next_words, "int32"), logits, from_logits=True)


@_register
class PerTarget(WeightedSum):
    """Any Keras loss, applied to each forecast or word by itself.

    Stock losses average over the last axis. For a forecaster that is the visits, so they would count
    padding and could not take the sample weights. Our models' `compile` wraps a loss in this by itself.

    Args:
        loss: a Keras loss, its name, or a function of `(y_true, y_pred)`.

    >>> loss = PerTarget(keras.losses.MeanSquaredError())
    >>> float(loss([[1.0, 0.0]], [[0.5, 0.9]], sample_weight=[[1.0, 0.0]]))
    0.25
    """

    def __init__(self, loss: keras.losses.Loss | Callable[[Any, Any], Any] | str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.loss = keras.losses.get(loss)

    def call(self, targets: Any, outputs: Any) -> Any:
        if len(outputs.shape) > len(targets.shape):  # A word's logits already have an axis of their own.
            terms = terms_of(self.loss, targets, outputs)
        else:
            terms = terms_of(self.loss, targets[..., None], outputs[..., None])
        if len(terms.shape) < len(targets.shape):
            raise ValueError(
                f"The loss must give a term for each target, {targets.shape}, but gave {terms.shape}. "
                "Reduce over the last axis at most."
            )
        return ops.reshape(terms, ops.shape(targets))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "loss": keras.losses.serialize(self.loss)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "loss": keras.losses.deserialize(config["loss"])})


def terms_of(loss: Any, targets: Any, outputs: Any) -> Any:
    """A loss's values before any weighting or reduction."""
    return (loss.call if isinstance(loss, keras.losses.Loss) else loss)(targets, outputs)
