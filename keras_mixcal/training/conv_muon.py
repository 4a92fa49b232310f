import math
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Tensor
from keras_mixcal.training.coupled_sgd import CoupledSGD

# Muon's odd quintic, which brings singular values near 1 in few steps.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConvMuon(CoupledSGD):
    """Muon for the kernels of convolutions, and `CoupledSGD` for all other weights.

    A kernel's momentum is read as a matrix of inputs × filters, and its singular values are brought
    near 1, so that rare directions are learned as fast as common ones. With that matrix O,
    w = w − rate·kernel_rate·(O + kernel_decay·w). `keras.optimizers.Muon` leaves convolutions to
    AdamW.

    Args:
        learning_rate: A number or a schedule.
        momentum: From 0 to below 1.
        nesterov: Use Nesterov momentum.
        l2: The weight decay that enters the gradient, for all but the kernels.
        kernel_rate: The kernels' learning rate, as a multiple of `learning_rate`.
        kernel_decay: The kernels' weight decay.

    Example:
        >>> model = mixcal.MixupInferenceTraining(mixcal.models.small_resnet((32, 32, 3), 10))
        >>> model.compile(mixcal.training.ConvMuon(0.1, l2=5e-4))

    References:
        Jordan et al., "Muon: An optimizer for hidden layers in neural networks", 2024.
    """

    def __init__(
        self,
        learning_rate: Any = 0.1,
        momentum: float = 0.9,
        nesterov: bool = True,
        l2: float = 0.0,
        kernel_rate: float = 0.2,
        kernel_decay: float = 0.05,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, momentum, nesterov, l2, **kwargs)
        if not (kernel_rate > 0 and kernel_decay >= 0):
            raise InputError(
                "`kernel_rate` must be positive, and `kernel_decay` 0 or more. "
                f"Received: {kernel_rate=}, {kernel_decay=}"
            )
        self.kernel_rate = kernel_rate
        self.kernel_decay = kernel_decay

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not _is_kernel(variable.shape):
            super().update_step(gradient, variable, learning_rate)
            return
        direction = self._with_momentum(ops.cast(gradient, variable.dtype), variable)
        step = _orthogonalised(direction) + ops.multiply(variable, self.kernel_decay)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * self.kernel_rate * step)

    def get_config(self) -> dict[str, Any]:
        own = {"kernel_rate": self.kernel_rate, "kernel_decay": self.kernel_decay}
        return {**super().get_config(), **own}


def _is_kernel(shape: tuple[int, ...]) -> bool:
    """A depthwise kernel ends in 1, and is no matrix."""
    return len(shape) >= 3 and min(math.prod(shape[:-1]), shape[-1]) > 1


def _orthogonalised(kernel: Tensor) -> Tensor:
    """Newton–Schulz iterations on the smaller of the two Gram matrices."""
    shape = tuple(kernel.shape)
    matrix = ops.reshape(kernel, (-1, shape[-1]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    matrix = ops.transpose(matrix) if is_wide else matrix
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    linear, cubic, quintic = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        matrix = linear * matrix + ops.matmul(
            matrix, cubic * gram + quintic * ops.matmul(gram, gram)
        )
    return ops.reshape(ops.transpose(matrix) if is_wide else matrix, shape)
