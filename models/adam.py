"""Adam as both papers set it."""

from collections.abc import Sequence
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

    def build(self, variables: Sequence[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self.momentums, self.velocities = self.add_optimizer_variables(variables, ["momentum", "velocity"])
        # On several devices, `update_step` is given each device's copy of a weight.
        copies = tf.distribute.get_strategy().experimental_local_results
        self.places = {str(id(copy)): n for n, each in enumerate(variables) for copy in copies(each.value)}

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        place, step = self.places[str(id(variable))], tf.cast(self.iterations + 1, "float32")
        factor = self.rate_factors[place] if self.rate_factors else 1
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self.momentums[place].value.handle,
            v=self.velocities[place].value.handle,
            beta1_power=_BETA_1**step,
            beta2_power=_BETA_2**step,
            lr=learning_rate if factor == 1 else learning_rate * factor,
            beta1=_BETA_1,
            beta2=_BETA_2,
            epsilon=_EPSILON,
            grad=tf.convert_to_tensor(gradient),
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate_factors": self.rate_factors}
