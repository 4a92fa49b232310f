from typing import Any

import keras

from keras_mixcal.layers.concat_squash import ConcatSquashOf


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConcatSquashConv2D(ConcatSquashOf):
    """A 2D convolution that depends on λ. Its input is `[x, lam]`.

    output = activation(conv(x) · sigmoid(w_g·λ + b_g) + w_s·λ)

    The weights are, in order, kernel, bias, w_g, b_g and w_s.

    Args:
        filters: The number of output channels.
        kernel_size: The height and width of the kernel.
        activation: Applied after the gate and shift.
        gate_initializer: Starts w_g, b_g and w_s.
        **kwargs: Any other argument of `keras.layers.Conv2D`.

    Example:
        >>> layer = mixcal.layers.ConcatSquashConv2D(4, 3, padding="same")
        >>> tuple(layer([np.ones((2, 8, 8, 3)), np.array([0.6, 1.0])]).shape)
        (2, 8, 8, 4)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int | tuple[int, int],
        *,
        activation: Any = None,
        gate_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        kwargs.update(filters=filters, kernel_size=kernel_size)
        super().__init__(keras.layers.Conv2D, activation, gate_initializer, **kwargs)
