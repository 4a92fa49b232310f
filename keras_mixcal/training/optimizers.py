"""The optimisers and the schedule of the recipes."""

import math
from typing import Any

import keras
from keras import ops

from keras_mixcal.calibration.inputs import require_below_one, require_positive
from keras_mixcal.keras_internals import variable_index
from keras_mixcal.layers.conditioning import LambdaGate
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
        l2: The weight decay that enters the gradient, for every trainable weight.

    Examples:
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
        require_below_one(momentum, "momentum")
        require_positive(l2, "l2", or_zero=True)
        self.momentum = momentum
        self.nesterov = nesterov
        self.l2 = l2

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        gradient = ops.add(ops.cast(gradient, variable.dtype), ops.multiply(variable, self.l2))
        direction = self._with_momentum(gradient, variable, self.momentum)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * direction)

    def _with_momentum(self, gradient: Tensor, variable: Tensor, momentum: float) -> Tensor:
        """Update the variable's velocity, and return the direction of its step."""
        velocity = self.velocities[variable_index(self, variable)]
        direction = ops.multiply(velocity, momentum) + gradient
        self.assign(velocity, direction)
        return gradient + momentum * direction if self.nesterov else direction

    def get_config(self) -> dict[str, Any]:
        settings = {"momentum": self.momentum, "nesterov": self.nesterov, "l2": self.l2}
        return {**super().get_config(), **settings}


@keras.saving.register_keras_serializable(package="keras_mixcal")
class ConvMuon(CoupledSGD):
    """Muon for the kernels of convolutions, and `CoupledSGD` for all other weights.

    A kernel's momentum is read as a matrix of inputs × filters, and its singular values are brought
    near 1, so that rare directions are learned as fast as common ones. With that matrix O,
    w = w − rate·kernel_rate·(O + kernel_decay·w). `keras.optimizers.Muon` leaves convolutions to
    AdamW. The first three arguments are those of `CoupledSGD`.

    Args:
        l2: The weight decay that enters the gradient, for all but the kernels.
        kernel_rate: The kernels' learning rate, as a multiple of `learning_rate`.
        kernel_decay: The kernels' weight decay.
        kernel_momentum: The kernels' momentum, if it differs.
        renormalise: Before each step, scale a kernel so that its filters have a mean squared
            length of 1. That suits kernels which a norm follows.
        offset_rate: What the gradients of the norms' offsets, `beta`, are multiplied by.
        gate_rate: If given, each weight of a `LambdaGate` takes steps whose root mean square is
            this multiple of `learning_rate`, with no decay. Their gradients are so small that a
            strong `l2` would otherwise hold them at 0, and the network would ignore λ.
            Leave it out where λ is constant, as in 1-mixup: before a batch norm it would blow
            rounding errors up to full steps.
        dense_rate: What the gradients of the kernels of `Dense` layers are multiplied by.

    Examples:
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
        kernel_momentum: float | None = None,
        renormalise: bool = False,
        offset_rate: float = 1.0,
        gate_rate: float | None = None,
        dense_rate: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate, momentum, nesterov, l2, **kwargs)
        require_positive(kernel_rate, "kernel_rate")
        require_positive(kernel_decay, "kernel_decay", or_zero=True)
        require_below_one(kernel_momentum or 0, "kernel_momentum")
        require_positive(offset_rate, "offset_rate")
        require_positive(dense_rate, "dense_rate")
        if gate_rate is not None:
            require_positive(gate_rate, "gate_rate")
        self.kernel_rate = kernel_rate
        self.kernel_decay = kernel_decay
        self.kernel_momentum = momentum if kernel_momentum is None else kernel_momentum
        self.renormalise = renormalise
        self.offset_rate = offset_rate
        self.gate_rate = gate_rate
        self.dense_rate = dense_rate

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        gradient = ops.cast(gradient, variable.dtype)
        rate = ops.cast(learning_rate, variable.dtype)
        name = self._names[variable_index(self, variable)]
        shape = variable.shape
        # A convolution's kernel. A depthwise one ends in 1, and is no matrix.
        if len(shape) >= 3 and min(math.prod(shape[:-1]), shape[-1]) > 1:
            self._update_kernel(gradient, variable, rate * self.kernel_rate)
        elif self.gate_rate and name in LambdaGate.WEIGHT_NAMES:
            direction = self._with_momentum(gradient, variable, self.momentum)
            step = direction * ops.rsqrt(ops.mean(ops.square(direction)) + 1e-20)
            self.assign_sub(variable, rate * self.gate_rate * step)
        elif name == "kernel" and len(shape) == 2:
            super().update_step(gradient * self.dense_rate, variable, rate)
        else:
            gradient = gradient * self.offset_rate if name == "beta" else gradient
            super().update_step(gradient, variable, rate)

    def _update_kernel(self, gradient: Tensor, variable: Tensor, rate: Tensor) -> None:
        direction = self._with_momentum(gradient, variable, self.kernel_momentum)
        kernel = ops.convert_to_tensor(variable)
        if self.renormalise:
            kernel = kernel * ops.rsqrt(ops.sum(ops.square(kernel)) / kernel.shape[-1] + 1e-12)
        step = _orthogonalised(direction) + kernel * self.kernel_decay
        self.assign(variable, kernel - rate * step)

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            # A step may get the backend's own variables, which have other names.
            self._names = tuple(variable.name for variable in variables)
            super().build(variables)

    def get_config(self) -> dict[str, Any]:
        names = ["kernel_rate", "kernel_decay", "kernel_momentum", "renormalise"]
        names += ["offset_rate", "gate_rate", "dense_rate"]
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}


def _orthogonalised(kernel: Tensor) -> Tensor:
    """Newton–Schulz iterations on the smaller of the two Gram matrices."""
    shape = tuple(kernel.shape)
    matrix = ops.reshape(kernel, (-1, shape[-1]))
    is_wide = matrix.shape[0] < matrix.shape[1]
    matrix = ops.transpose(matrix) if is_wide else matrix
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12)
    # Muon's odd quintic, which brings singular values near 1 in few steps.
    linear, cubic, quintic = 3.4445, -4.7750, 2.0315
    for _ in range(3):
        gram = ops.matmul(ops.transpose(matrix), matrix)
        higher_terms = cubic * gram + quintic * ops.matmul(gram, gram)
        matrix = linear * matrix + ops.matmul(matrix, higher_terms)
    return ops.reshape(ops.transpose(matrix) if is_wide else matrix, shape)


@keras.saving.register_keras_serializable(package="keras_mixcal")
class TriangleSchedule(keras.optimizers.schedules.LearningRateSchedule):
    """Rises in a line to `peak` at the last of `warmup_steps`, and falls in one to 0 at `steps`."""

    def __init__(self, peak: float, warmup_steps: int, steps: int) -> None:
        self.peak = peak
        self.warmup_steps = warmup_steps
        self.steps = steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rising = (step + 1) / self.warmup_steps
        falling = (self.steps - step) / max(self.steps - self.warmup_steps, 1)
        return self.peak * ops.maximum(ops.minimum(rising, falling), 0.0)

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "warmup_steps": self.warmup_steps, "steps": self.steps}
