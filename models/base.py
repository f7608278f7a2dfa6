"""The Keras model that every forecaster and captioner is, and how it is saved and loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from retinacast.errors import InputError
from retinacast.layers.base import all_layers, register, restore_freezing, set_trainable, unadapted_layers
from retinacast.layers.hazard import CumulativeRisk
from retinacast.layers.time_attention import TimeSensitiveAttention
from retinacast.losses import PerTarget, SurvivalLikelihood, WeightedSum
from retinacast.parts import needs_import
from retinacast.screening import parts_of, read_config


@register
class SequenceModel(keras.Model):
    """A functional model with a target at each step of a padded sequence: at each visit, or at each word.

    Keras takes the last axis of an output for classes, and its AUC reads no mask. In this model, stock
    losses, metrics and `class_weight` see each target by itself, and never one whose sample weight is 0,
    such as padding or a visit with no grade. Without sample weights, a forecaster's input `mask` says what is
    padding. The model has one output, and the training step is Keras's own.

    Args:
        inputs, outputs, name: as for `keras.Model`.
        l2: the strength of an L2 penalty, which is saved with the model.
        l2_rule: "kernels" is l2·Σw² over every trained matrix and kernel, and so not over A, B, biases or
            norms. "released" is that of GLIM-Net's released code: l2·Σw²/2 over the image embedding, A and B.

    >>> risks = keras.Input((None,))
    >>> model = SequenceModel(risks, keras.layers.Identity()(risks))
    >>> model.compile(loss="binary_crossentropy", metrics=["accuracy"])
    >>> batch = ops.array([[0.9, 0.8, 0.7]]), ops.array([[1.0, 0.0, 0.0]]), ops.array([[0.5, 0.5, 0.0]])
    >>> model.test_on_batch(*batch, return_dict=True)["accuracy"]
    0.5
    """

    def __init__(
        self,
        inputs: Any,
        outputs: Any,
        name: str | None = None,
        *,
        l2: float = 0.0,
        l2_rule: str = "kernels",
        **kwargs: Any,
    ) -> None:
        super().__init__(inputs, outputs, name=name, **kwargs)
        self._class_weights: tuple[tuple[int, float], ...] = ()
        self.penalise(l2, l2_rule)

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        *args: Any,
        jit_compile: Any = "auto",
        **kwargs: Any,
    ) -> None:
        """Keras's `compile`. On a GPU, "auto" would be XLA, which compiles again for each length of batch."""
        layers = all_layers(self)
        if any(isinstance(layer, CumulativeRisk) for layer in layers) and not (
            loss is None or isinstance(loss, SurvivalLikelihood)
        ):
            raise InputError(
                "A model with a hazard head takes no loss but a SurvivalLikelihood: the dates of its targets "
                "depend on the outcome, so a loss on each target would not give the risk of converting."
            )
        loss = keras.tree.map_structure(_for_each_target, loss)
        super().compile(optimizer, loss, *args, jit_compile=jit_compile != "auto" and jit_compile, **kwargs)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """As in Keras, which would leave a loaded model uncompiled because it has its own `compile`."""
        self.compile(**keras.saving.deserialize_keras_object(config))
        self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, class_weight: Mapping[int, float] | None = None, **kwargs: Any) -> Any:
        """Keras's `fit`. `class_weight` multiplies the sample weights, where Keras would refuse the two."""
        if names := unadapted_layers(self):
            raise InputError(
                f"The layers {', '.join(sorted(set(names)))} lack the statistics of the training data. "
                "Build the model with `adapt_to=data.train`, or call each layer's `adapt`."
            )
        if not class_weight:
            return super().fit(*args, **kwargs)
        if isinstance(self.loss, SurvivalLikelihood):
            raise InputError("class_weight can't be used with a SurvivalLikelihood, which has no classes.")
        self._class_weights = tuple((int(label), float(weight)) for label, weight in class_weight.items())
        self.make_train_function(force=True)  # A traced step holds the class weights that it was traced with.
        try:
            return super().fit(*args, **kwargs)
        finally:
            self._class_weights = ()
            self.make_train_function(force=True)

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        weights = _weight_of_each_target(x, y, sample_weight)
        if sample_weight is None and getattr(self.loss, "reduction", None) != "sum":
            # Our losses add up an example's terms. These weights make the loss the mean of all real terms.
            weights = ops.divide_no_nan(weights * ops.cast(ops.shape(y)[0], "float32"), ops.sum(weights))
        for label, weight in self._class_weights if training else ():
            weights *= ops.where(ops.equal(y, label), weight, 1.0)
        return super().compute_loss(x, y, y_pred, weights, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> dict[str, Any]:
        """The metrics get a row for each target that counts: (targets, 1), or (targets, words) for logits."""
        weights = ops.reshape(_weight_of_each_target(x, y, sample_weight), (-1,))
        width = y_pred.shape[-1] if ops.ndim(y_pred) > ops.ndim(y) else 1
        rows = ops.reshape(y, (-1, 1)), ops.reshape(y_pred, (-1, width)), weights
        return super().compute_metrics(x, *(tf.boolean_mask(values, weights > 0) for values in rows))

    def penalise(self, l2: float, l2_rule: str = "kernels") -> None:
        """Put the penalty on the weights that are trainable now."""
        self.l2, self.l2_rule = l2, l2_rule
        if not l2:
            return
        if l2_rule == "kernels":
            weights = [weight for weight in self.trainable_weights if weight.ndim > 1]
        else:
            l2, weights = l2 / 2, []
            for layer in all_layers(self):
                if layer.name == "image_embedding":
                    weights += layer.trainable_weights
                elif isinstance(layer, TimeSensitiveAttention) and layer.use_time:
                    weights += [layer.a, layer.b]
        for weight in weights:
            weight.regularizer = _FusedL2(l2)

    def __setattr__(self, name: str, value: Any) -> None:
        """`model.trainable = True` unfreezes the pretrained encoders too: see `set_trainable`."""
        super().__setattr__(name, value)
        if name == "trainable" and self.built:
            for layer in self.layers:
                set_trainable(layer, value)

    def get_config(self) -> dict[str, Any]:
        """Keras saves no regulariser that is set on a variable, so the penalty is set again on loading."""
        return {**super().get_config(), "l2": self.l2, "l2_rule": self.l2_rule}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = dict(config)
        penalty = {name: config.pop(name) for name in ("l2", "l2_rule") if name in config}
        model = super().from_config(config, custom_objects)
        restore_freezing(model)
        if penalty:
            model.penalise(**penalty)
        return model


# The other names under which `.keras` files hold this class.
keras.saving.get_custom_objects().update(
    {"retinacast>PenalisedModel": SequenceModel, "retinacast>UnfreezableModel": SequenceModel}
)


class _FusedL2(keras.regularizers.L2):
    """The same penalty in one pass over a weight, and one more for its gradient."""

    def __call__(self, weight: Any) -> Any:
        return 2 * self.l2 * tf.nn.l2_loss(ops.convert_to_tensor(weight))


def _for_each_target(loss: Any) -> WeightedSum | None:
    if loss is None or isinstance(loss, WeightedSum):
        return loss
    return PerTarget(loss, reduction=getattr(loss, "reduction", None) or "sum_over_batch_size")


def _weight_of_each_target(inputs: Any, targets: Any, sample_weight: Any) -> Any:
    """Sample weights in the shape of the targets. If none are given: 1, or 0 for a forecaster's padding."""

    def repeated(weights: Any) -> Any:
        weights = ops.cast(weights, "float32")
        for _ in range(ops.ndim(targets) - ops.ndim(weights)):
            weights = weights[..., None]
        return weights * ops.ones_like(targets, "float32")

    if sample_weight is not None:
        return repeated(sample_weight)
    is_forecaster = isinstance(inputs, Mapping) and {"months", "mask"} <= inputs.keys()
    real = repeated(inputs["mask"] if is_forecaster else 1)
    if is_forecaster and "horizon_months" in inputs:
        real *= repeated(inputs["horizon_months"] >= 0)
    return real


def save_model(model: keras.Model, path: Path) -> None:
    """Save any functional model's layers and penalty, without its optimiser and the user's loss."""
    l2, l2_rule = (model.l2, model.l2_rule) if isinstance(model, SequenceModel) else (0.0, "kernels")
    SequenceModel(model.input, model.output, model.name, l2=l2, l2_rule=l2_rule).save(path)


def load_model(path: Path) -> keras.Model:
    """Load a `.keras` file in safe mode, which refuses any that carries code. Nothing is imported."""
    for part in parts_of(read_config(path)):
        name = str(part.get("registered_name"))
        if (
            ">" in name
            and not name.startswith("retinacast>")
            and not keras.saving.get_registered_object(name)
        ):
            raise needs_import(part.get("module"), name.partition(">")[2])
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras reports a malformed file with errors of every type.
        cause = (str(error).strip() or repr(error)).splitlines()[-1][:300]
        raise InputError(f"{path} is not a model that this release can load safely: {cause}") from error
