from typing import Any

import keras

from keras_mixcal.layers.concat_squash import ConcatSquashOf


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConcatSquashDense(ConcatSquashOf):
    """A dense layer that depends on λ. Its input is `[x, lam]`.

    output = activation((x·kernel + bias) · sigmoid(w_g·λ + b_g) + w_s·λ)

    The weights are, in order, kernel, bias, w_g, b_g and w_s.

    Args:
        units: The size of the output's last axis.
        activation: Applied after the gate and shift.
        gate_initializer: Starts w_g, b_g and w_s.
        **kwargs: Any other argument of `keras.layers.Dense`.

    Example:
        >>> layer = mixcal.layers.ConcatSquashDense(4)
        >>> tuple(layer([np.ones((2, 3)), np.array([0.6, 1.0])]).shape)
        (2, 4)
    """

    def __init__(
        self, units: int, activation: Any = None, gate_initializer: Any = "zeros", **kwargs: Any
    ) -> None:
        super().__init__(keras.layers.Dense, activation, gate_initializer, units=units, **kwargs)
