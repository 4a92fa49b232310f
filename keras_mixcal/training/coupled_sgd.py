from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import variable_index
from keras_mixcal.tensor_types import Tensor


@keras.saving.register_keras_serializable(package="keras_mixcal")
class CoupledSGD(keras.Optimizer):
    """SGD as PyTorch defines it, which the papers' recipes assume.

    g = gradient + l2·w;  v = momentum·v + g;  w = w − rate·v, or − rate·(g + momentum·v) with
    Nesterov.

    The weight decay of `keras.optimizers.SGD` bypasses the momentum, which makes it about ten times
    weaker at 0.9. That optimiser also keeps old learning rates in its velocity.

    Args:
        learning_rate: A number or a schedule.
        momentum: From 0 to below 1.
        nesterov: Use Nesterov momentum.
        l2: The weight decay that enters the gradient, for every trainable weight.

    Example:
        >>> weight = keras.Variable([1.0])
        >>> _ = mixcal.training.CoupledSGD(0.5, l2=0.5).apply([keras.ops.zeros(1)], [weight])
        >>> weight.numpy().tolist()
        [0.75]
    """

    def __init__(
        self,
        learning_rate: Any = 0.1,
        momentum: float = 0.9,
        nesterov: bool = False,
        l2: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        if not 0 <= momentum < 1:
            raise InputError(f"`momentum` must be at least 0 and below 1. Received: {momentum=}")
        if not l2 >= 0:
            raise InputError(f"`l2` must be 0 or more. Received: {l2=}")
        self.momentum = momentum
        self.nesterov = nesterov
        self.l2 = l2

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        gradient = ops.add(ops.cast(gradient, variable.dtype), ops.multiply(variable, self.l2))
        direction = self._with_momentum(gradient, variable)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * direction)

    def _with_momentum(self, gradient: Tensor, variable: Tensor) -> Tensor:
        """Update the variable's velocity, and return the direction of its step."""
        velocity = self.velocities[variable_index(self, variable)]
        direction = ops.multiply(velocity, self.momentum) + gradient
        self.assign(velocity, direction)
        return gradient + self.momentum * direction if self.nesterov else direction

    def get_config(self) -> dict[str, Any]:
        own = {"momentum": self.momentum, "nesterov": self.nesterov, "l2": self.l2}
        return {**super().get_config(), **own}
