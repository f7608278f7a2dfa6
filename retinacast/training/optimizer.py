"""Adam as both papers set it."""

from typing import Any

import keras
import tensorflow as tf

from retinacast.settings import Settings


class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam with one kernel for each weight in place of a dozen: quicker to trace and to run."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations + 1, "float32")
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=tf.convert_to_tensor(gradient),
        )


def make_optimizer(model: keras.Model, settings: Settings) -> keras.optimizers.Optimizer:
    optimizer = FusedAdam(settings.learning_rate, epsilon=1e-8, weight_decay=settings.weight_decay or None)
    optimizer.exclude_from_weight_decay([weight for weight in model.trainable_weights if weight.ndim < 2])
    optimizer.build(model.trainable_weights)
    return optimizer
