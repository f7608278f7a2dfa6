"""Adam as both papers set it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import keras
import tensorflow as tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@keras.saving.register_keras_serializable(package="retinacast")
class FusedAdam(keras.optimizers.Optimizer):
    """Adam with one kernel for each weight in place of a dozen: quicker to trace and to run.

    `rate_factors` has a multiple of the learning rate for each weight, for fine-tuning.
    """

    def __init__(self, learning_rate: float, rate_factors: Sequence[float] = (), **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        self.rate_factors = tuple(rate_factors)
        self._scalars = cache(self._scalars_on)

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self.momentums, self.velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])
        # On several devices, `update_step` is given each device's copy of a weight.
        copies = tf.distribute.get_strategy().experimental_local_results
        self.places = {str(id(copy)): n for n, each in enumerate(variables) for copy in copies(each.value)}

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        self._scalars.cache_clear()
        super().apply(grads, trainable_variables)
        self._scalars.cache_clear()

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        place = self.places[str(id(variable))]
        factor = self.rate_factors[place] if self.rate_factors else 1
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.momentums[place].value.handle,
            v=self.velocities[place].value.handle,
            lr=learning_rate if factor == 1 else learning_rate * factor,
            grad=tf.convert_to_tensor(gradient),
            **self._scalars(variable.device),
        )

    def _scalars_on(self, device: str) -> dict[str, Any]:
        """What all of a device's weights share in a step. Made for each, they would be a sixth of a graph."""
        step = tf.cast(self.iterations + 1, "float32")
        beta1, beta2, epsilon = map(tf.constant, (_BETA_1, _BETA_2, _EPSILON))
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        return {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, **powers}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate_factors": self.rate_factors}
